"""The fully connected network inside every conditioner and classifier."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from surrogate_core.flows.kernels.operations import evaluate_perceptron, evaluate_pointwise, multiply, supports_kernels
from surrogate_core.parallel.threads import is_transformed

Activation = Literal["relu", "leaky_relu", "silu"]
_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "relu": functional.relu,
    "leaky_relu": functional.leaky_relu,
    "silu": functional.silu,
}
_EPILOGUES = {
    name: lambda product, bias, function=function: function(product + bias) for name, function in _ACTIVATIONS.items()
}


class Network(nn.Module):
    """`layers` hidden layers of `hidden` units. It starts at zero, so that a flow starts as the identity."""

    def __init__(self, inputs: int, outputs: int, hidden: int, layers: int, activation: Activation = "silu") -> None:
        super().__init__()
        self.hidden = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([inputs] + [hidden] * layers))
        self.last = nn.Linear(hidden, outputs)
        self.activation = activation
        for weight in self.hidden.parameters():
            if layers > 3 and weight.dim() == 2:  # torch's default scale lets the signal die out in a deep network
                nn.init.kaiming_uniform_(weight, nonlinearity="relu")
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)

    def forward(self, x: Tensor) -> Tensor:
        """(events, inputs) to (events, outputs)."""
        return self.columns(x.T).T

    def columns(self, x: Tensor) -> Tensor:
        """(inputs, events) to (outputs, events), the layout in which the spline vectorises across events."""
        return evaluate_network(x, self.weights(), self.activation)

    def weights(self) -> list[Tensor]:
        """Each layer's matrix and bias in turn."""
        layers: list[Any] = [*self.hidden, self.last]
        return [tensor for layer in layers for tensor in (layer.weight, layer.bias)]


def evaluate_network(x: Tensor, weights: Sequence[Tensor], activation: Activation) -> Tensor:
    """(inputs, events) through each matrix and bias in turn."""
    if not _is_intercepted(x, *weights) and supports_kernels(x):
        vectors = [weight.view(-1) if index % 2 else weight for index, weight in enumerate(weights)]
        if activation == "silu":
            return evaluate_perceptron(x, x[:0], x.new_empty(0), x.new_empty(0), vectors, activate_output=False)
        return evaluate_layers(x, vectors, activation)[-1]
    for depth, (weight, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        x = torch.addmm(bias.view(-1, 1), weight, _ACTIVATIONS[activation](x, inplace=True) if depth else x)
    return x


def evaluate_layers(x: Tensor, weights: Sequence[Tensor], activation: Activation) -> list[Tensor]:
    """The input of each layer and then the output, through kernels and without a gradient. Biases are vectors."""
    outputs = [x]
    for index in range(0, len(weights), 2):
        epilogue = _EPILOGUES[activation] if index + 2 < len(weights) else torch.add
        outputs.append(multiply(epilogue, weights[index], outputs[-1], weights[index + 1]))
    return outputs


def apply_silu(x: Tensor) -> Tensor:
    if not _is_intercepted(x) and supports_kernels(x):
        return evaluate_pointwise(_evaluate_silu, x.reshape(-1))[0].view(x.shape)
    return functional.silu(x)


def _evaluate_silu(x: Tensor) -> tuple[Tensor]:
    return (functional.silu(x),)


def _is_intercepted(*tensors: Tensor) -> bool:
    """Whether torch differentiates or recasts the operations on `tensors`, which it cannot do in a kernel."""
    return torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or is_transformed(*tensors)
