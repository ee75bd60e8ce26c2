"""An autoregressive flow of one layer: each coordinate has a network that sees the features that precede it.

One layer is enough because the features are physical, and makes sampling as cheap as a pass of the likelihood.
"""

from collections.abc import Sequence

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.functional import silu

from surrogate_core.flows.elementwise import affine, inverse_affine, standard_normal_log_prob
from surrogate_core.flows.network import evaluate_network
from surrogate_core.flows.spline import count_spline_parameters, inverse_spline, spline
from surrogate_core.flows.standardiser import Standardiser

SPLINE_COUNT = 2
PARAMETER_SIZES = [2] + [count_spline_parameters()] * SPLINE_COUNT


class Step(BaseModel, frozen=True):
    name: str
    context_size: int
    """The number of features that precede this coordinate."""
    options: int = 0
    """Positive for a discrete choice."""


class StepDensity(nn.Module):
    """The networks of all `steps`, stacked so that they train in one batched product. Choices come last."""

    input_mask: Tensor
    option_mask: Tensor

    def __init__(self, steps: Sequence[Step], hidden: int, layers: int) -> None:
        super().__init__()
        self.steps, features = steps, max(step.context_size for step in steps)
        self.continuous = sum(step.options == 0 for step in steps)
        context_size, options = torch.tensor([[step.context_size, step.options] for step in steps]).T[..., None, None]
        self.standardiser = Standardiser(features, self)
        self.register_buffer("input_mask", (torch.arange(features) < context_size).float(), persistent=False)
        option_index = torch.arange(int(options.max()))[:, None]
        self.register_buffer("option_mask", option_index >= options[self.continuous :], persistent=False)

        first = torch.randn(len(steps), hidden, features) * self.input_mask / context_size.sqrt()
        inner = [torch.randn(len(steps), hidden, hidden) / hidden**0.5 for _ in range(layers - 1)]
        self.weights = nn.ParameterList([first, *inner, torch.zeros(len(steps), sum(PARAMETER_SIZES), hidden)])
        self.biases = nn.ParameterList([torch.zeros(len(steps), weight.shape[1], 1) for weight in self.weights])

    def loss(self, features: Tensor, values: Tensor) -> Tensor:
        """−log p of each event, from its scaled (events, features) and its (events, steps) values."""
        first = (self.weights[0] * self.input_mask).flatten(0, 1)
        x = torch.addmm(self.biases[0].flatten(0, 1), first, features.T).view(len(self.steps), -1, len(features))
        for layer in range(1, len(self.weights)):
            x = torch.baddbmm(self.biases[layer], self.weights[layer], silu(x))
        raw, logits = x.split([self.continuous, len(self.steps) - self.continuous])
        z, chosen = values.T.contiguous().split([len(raw), len(logits)])
        scaling, *splines = raw.transpose(0, 1).split(PARAMETER_SIZES)
        z, log_slope = affine(z, scaling)
        for parameters in splines:
            z, log_derivative = spline(z, parameters)
            log_slope = log_slope + log_derivative
        loss = (-standard_normal_log_prob(z) - log_slope).sum(0)
        if len(logits):
            log_prob = logits[:, : self.option_mask.shape[1]].masked_fill(self.option_mask, -torch.inf).log_softmax(1)
            loss = loss - log_prob.gather(1, chosen.long()[:, None]).sum((0, 1))
        return loss

    def generate(self, index: int, features: Tensor, z: Tensor) -> Tensor:
        """The value of step `index` at the latent points `z`, given the scaled (features, events) so far."""
        step = self.steps[index]
        first, *rest = (stack[index] for layer in zip(self.weights, self.biases, strict=True) for stack in layer)
        x = evaluate_network(features[: step.context_size], [first[:, : step.context_size], *rest], "silu")
        if step.options:
            return (x[: step.options].softmax(0).cumsum(0)[:-1] < torch.special.ndtr(z)).sum(0)
        scaling, *splines = x.split(PARAMETER_SIZES)
        for parameters in reversed(splines):
            z = inverse_spline(z, parameters)
        return inverse_affine(z, scaling)
