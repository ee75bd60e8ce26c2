"""4-Mom (ELSA Eq. 3.1): all 4n components, so generated events break the mass shell and the pT balance."""

from torch import Tensor

from surrogate_core.parametrizations.base import Parametrization


class FourMomenta(Parametrization):
    on_shell = balanced = False

    @property
    def labels(self) -> list[str]:
        return [f"{part}({label})" for label in self.process.labels for part in ("E", "px", "py", "pz")]

    def encode(self, momenta: Tensor) -> Tensor:
        return momenta.flatten(1)

    def decode(self, features: Tensor) -> Tensor:
        return features.unflatten(1, (-1, 4))
