"""An invertible map of single points, as the three formulas that kernels are compiled from."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from surrogate_core.flows import elementwise, spline_formulas


class Formulas(NamedTuple):
    """Each takes flat points and their (parameters, points) `raw`, as in `spline_formulas`."""

    forward: Callable[..., tuple[Tensor, Tensor]]
    inverse: Callable[..., tuple[Tensor]]
    backward: Callable[..., tuple[Tensor, Tensor]]

    def backpropagate_inverse(self, x: Tensor, raw: Tensor, grad_x: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients with respect to y and `raw` of x = inverse(y), by the implicit function theorem."""
        grad_y = grad_x / self.forward(x, raw)[1].exp()
        return grad_y, self.backward(x, raw, -grad_y, 0 * grad_y)[1]


SPLINE = Formulas(spline_formulas.forward, spline_formulas.inverse, spline_formulas.backward)
AFFINE = Formulas(
    elementwise.affine, lambda y, raw: (elementwise.inverse_affine(y, raw),), elementwise.backpropagate_affine
)
