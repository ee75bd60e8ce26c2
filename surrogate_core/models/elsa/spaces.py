"""The data spaces of ELSA's models. Data are tensors with one row an event. A parametrization is given by name."""

from typing import Any, Self

import numpy as np
import torch
from pydantic import BaseModel, PrivateAttr
from torch import Tensor

from surrogate_core import parametrizations
from surrogate_core.errors import SurrogateError, check_known_name
from surrogate_core.events import Events, Metadata
from surrogate_core.models.chunks import Points
from surrogate_core.models.elsa.final_state import get_final_state
from surrogate_core.parametrizations.base import Parametrization, Process
from surrogate_core.physics.cuts import Cuts, find_cuts
from surrogate_core.physics.kinematics import mass_squared, transverse_momentum


class Plane:
    """The space of the toys. Networks take the points as they are, and there are no cuts."""

    def encode(self, data: Tensor, parametrization: str | None, for_classifier: bool = False) -> Tensor:
        return data

    def decode(self, features: Tensor, parametrization: str | None) -> Tensor:
        return features

    def contains(self, data: Tensor) -> Tensor:
        return data.isfinite().all(1)

    def export(self, data: Tensor, _: Any = None, columns: dict | None = None, metadata: Any = None) -> Points:
        x, y = data.T.contiguous().cpu().numpy()
        return {"x": x, "y": y} | (columns or {})


class PhaseSpace(BaseModel):
    """One collider process. Data are float64 momenta of shape (events, particles, 4), by falling pT in a kind."""

    process: Process
    cuts: Cuts
    _parametrizations: dict[tuple[str | None, bool], Parametrization] = PrivateAttr(default_factory=dict)

    @classmethod
    def from_events(cls, events: Events, s_hat_min: float | None = None) -> Self:
        state, cuts = get_final_state(events), find_cuts(events)
        total = state.momenta.sum(1)
        min_sqrt_s = float((total[:, 0] + np.abs(total[:, 3])).max())
        beams = events.metadata.beams()[1]
        process = Process(
            kinds=state.kinds,
            masses=tuple(round(mass, 4) for mass in np.median(state.masses, axis=0).tolist()),
            pt_cuts=tuple(map(cuts.min_pt, state.kinds)),
            # Mahambo only needs an energy that holds every event, so unknown beams are no obstacle.
            sqrt_s=max(2 * max(beams), min_sqrt_s) if beams else 2 * min_sqrt_s,
            s_hat_min=s_hat_min,
        )
        if s_hat_min is not None and s_hat_min > (lowest := mass_squared(total).min()):
            raise SurrogateError(f"s_hat_min would cut off events, which reach down to {lowest:.5g} GeV². Lower it.")
        return cls(process=process, cuts=cuts)

    def get_parametrization(self, name: str | None, for_classifier: bool = False) -> Parametrization:
        if (name, for_classifier) not in self._parametrizations:
            check_known_name("parametrization", str(name), parametrizations.PARAMETRIZATIONS)
            parametrization = parametrizations.parametrization(str(name), self.process)
            if for_classifier:
                parametrization = parametrization.for_classifier()
            self._parametrizations[name, for_classifier] = parametrization
        return self._parametrizations[name, for_classifier]

    def encode(self, data: Tensor, parametrization: str | None, for_classifier: bool = False) -> Tensor:
        return self.get_parametrization(parametrization, for_classifier).encode(data)

    def decode(self, features: Tensor, parametrization: str | None) -> Tensor:
        """Sorts each kind by pT again. A flow does not keep that order, and a classifier would learn the difference."""
        momenta, kinds = self.get_parametrization(parametrization).decode(features.double()), self.process.kinds
        kind_index = momenta.new_tensor([kinds.index(kind) for kind in kinds])
        order = (kind_index + 1 / (2 + transverse_momentum(momenta.detach()))).argsort(1)
        return momenta.gather(1, order[..., None].expand_as(momenta))

    def contains(self, data: Tensor) -> Tensor:
        """Within the cuts, with positive energies that the beams can supply."""
        total = data.sum(1)
        possible = (data[..., 0] > 0).all(1) & (total[:, 0] + total[:, 3].abs() < self.process.sqrt_s)
        return possible & self.cuts.passes(self.process.kinds, data)

    def export(self, data: Tensor, parametrization: str | None, columns: dict, metadata: Metadata) -> Events:
        """A parametrization that leaves the mass shell writes the generated masses."""
        mass = self.process.masses if self.get_parametrization(parametrization).on_shell else None
        momenta = data.to("cpu", torch.float64 if mass is None else torch.float32).numpy()
        return Events.from_momenta(self.process.kinds, momenta, mass, columns=columns, metadata=metadata)
