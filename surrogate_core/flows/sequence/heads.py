"""The conditional distribution of one decision. `hidden` is the trunk's output, with shape (units, rows)."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from surrogate_core.flows import spline_formulas
from surrogate_core.flows.categorical import MASKED_LOGIT, select_class
from surrogate_core.flows.kernels.operations import (
    MIN_EVENTS,
    Kernel,
    evaluate_perceptron,
    evaluate_pointwise,
    supports_kernels,
)
from surrogate_core.flows.network import Network
from surrogate_core.flows.rows import Rows
from surrogate_core.flows.sequence.config import HeadConfig
from surrogate_core.flows.spline import count_spline_parameters, spline
from surrogate_core.flows.standardiser import Standardiser

LOGISTIC_SCALE = math.sqrt(3) / math.pi
"""Gives the logistic distribution unit variance."""
MAX_LOG_SCALE = 7.0
MIN_UNIFORM = 2.0**-25
"""Half the spacing of `torch.rand`'s values, which include 0."""


class Head(nn.Module):
    def __init__(self, config: HeadConfig, trunk_width: int, output_count: int) -> None:
        super().__init__()
        self.config = config
        self.standardiser = Standardiser(config.context, self)
        self.network = Network(trunk_width + config.context, output_count, config.hidden, config.layers)

    def is_used(self, value: Tensor) -> Tensor:
        """Which rows of a training table make this decision."""
        raise NotImplementedError

    def fit_statistics(self, value: Tensor, context: Tensor) -> None:
        """Initialise from rows that make this decision."""
        if self.config.context:
            self.standardiser.fit(context)

    def log_prob(self, hidden: Tensor, value: Tensor, context: Tensor | None, allowed: Tensor | None) -> Tensor:
        raise NotImplementedError

    @torch.no_grad()
    def sample(
        self,
        hidden: Tensor,
        context: Tensor | None = None,
        allowed: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """One value a row. `context` is (rows, inputs), and `allowed` is a boolean (rows, classes)."""
        row_count = hidden.shape[1]
        if 0 < row_count < MIN_EVENTS:  # repeated up to the kernels' width, which is far faster than plain PyTorch
            rows = torch.arange(MIN_EVENTS, device=hidden.device) % row_count
            context, allowed = (
                None if tensor is None else tensor.index_select(0, rows) for tensor in (context, allowed)
            )
            hidden = hidden.index_select(1, rows)
        return self._sample(hidden, context, allowed, generator)[:row_count]

    def _sample(
        self, hidden: Tensor, context: Tensor | None, allowed: Tensor | None, generator: torch.Generator | None
    ) -> Tensor:
        raise NotImplementedError

    def compute_outputs(self, hidden: Tensor, context: Tensor | None) -> Tensor:
        assert context is not None or not self.config.context, f"The head '{self.config.name}' needs a context."
        raw, standardiser = hidden[:0] if context is None else context.T, self.standardiser
        return evaluate_perceptron(hidden, raw, standardiser.mean, standardiser.std, self.network.weights(), False)


class CategoricalHead(Head):
    """Values are class indices. −1 marks an unused row in training, and a row with no allowed class in sampling."""

    log_prior: Tensor

    def __init__(self, config: HeadConfig, trunk_width: int) -> None:
        super().__init__(config, trunk_width, config.bins)
        self.register_buffer("log_prior", torch.zeros(config.bins, 1))

    def is_used(self, value: Tensor) -> Tensor:
        return value >= 0

    def fit_statistics(self, value: Tensor, context: Tensor) -> None:
        super().fit_statistics(value, context)
        counts = torch.bincount(value, minlength=self.config.bins) + 0.1
        self.log_prior.copy_((counts / counts.sum()).log()[:, None])

    def compute_logits(self, hidden: Tensor, context: Tensor | None = None, allowed: Tensor | None = None) -> Tensor:
        """(classes, rows)."""
        logits = self.compute_outputs(hidden, context) + self.log_prior
        return logits if allowed is None else logits.masked_fill_(~allowed.T, MASKED_LOGIT)

    def log_prob(self, hidden: Tensor, value: Tensor, context: Tensor | None, allowed: Tensor | None) -> Tensor:
        return self.compute_logits(hidden, context, allowed).log_softmax(0).gather(0, value[None])[0]

    def _sample(
        self, hidden: Tensor, context: Tensor | None, allowed: Tensor | None, generator: torch.Generator | None
    ) -> Tensor:
        logits = self.compute_outputs(hidden, context).add_(self.log_prior)
        # torch converts bytes to floats several times faster than booleans.
        mask = torch.ones_like(logits) if allowed is None else allowed.T.view(torch.uint8).float()
        return select_class(_sample_uniform(hidden, generator), logits, mask)


class ContinuousHead(Head):
    """An affine map and a spline over the base distribution. Values are unbounded, and NaN marks an unused row."""

    def __init__(self, config: HeadConfig, trunk_width: int) -> None:
        super().__init__(config, trunk_width, count_spline_parameters(config.bins) + 2)
        self.value_standardiser = Standardiser(1, self)

    def is_used(self, value: Tensor) -> Tensor:
        return ~value.isnan()

    def fit_statistics(self, value: Tensor, context: Tensor) -> None:
        super().fit_statistics(value, context)
        self.value_standardiser.fit(value[:, None])

    def log_prob(self, hidden: Tensor, value: Tensor, context: Tensor | None, allowed: Tensor | None) -> Tensor:
        outputs = self.compute_outputs(hidden, context)
        shift, log_scale, raw = outputs.split([1, 1, len(outputs) - 2])
        shift, log_scale = shift[0], log_scale[0].clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE)
        latent, log_slope = spline((self.value_standardiser(value) - shift) * (-log_scale).exp(), raw)
        if self.config.distribution == "normal":
            base = -0.5 * latent**2 - 0.5 * math.log(2 * math.pi)
        else:
            scaled = latent / LOGISTIC_SCALE
            base = scaled - 2 * softplus(scaled) - math.log(LOGISTIC_SCALE)
        return base + log_slope - log_scale - self.value_standardiser.std.log()

    def _sample(
        self, hidden: Tensor, context: Tensor | None, allowed: Tensor | None, generator: torch.Generator | None
    ) -> Tensor:
        outputs = self.compute_outputs(hidden, context)
        if self.config.distribution == "normal":
            latent = torch.randn(hidden.shape[1], generator=generator).to(hidden.device)
            standardised = _evaluate_formula(_transform_latent, latent, outputs)
        else:
            standardised = _evaluate_formula(_transform_uniform, _sample_uniform(hidden, generator), outputs)
        return self.value_standardiser.inverse(standardised)


def _evaluate_formula(formula: Kernel, *inputs: Tensor) -> Tensor:
    return (evaluate_pointwise(formula, *inputs) if supports_kernels(inputs[0]) else formula(*inputs))[0]


def _transform_latent(latent: Tensor, outputs: Rows) -> tuple[Tensor]:
    scale = outputs[1].clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE).exp()
    return (spline_formulas.inverse(latent, outputs[2:])[0] * scale + outputs[0],)


def _transform_uniform(uniform: Tensor, outputs: Rows) -> tuple[Tensor]:
    """Through the logistic distribution's quantile function."""
    odds = uniform.clamp(MIN_UNIFORM, 1) / (1 - uniform).clamp(MIN_UNIFORM, 1)
    return _transform_latent(odds.log() * LOGISTIC_SCALE, outputs)


def _sample_uniform(hidden: Tensor, generator: torch.Generator | None) -> Tensor:
    """One number in (0, 1) a row."""
    return torch.rand(hidden.shape[1], generator=generator).clamp_min_(MIN_UNIFORM).to(hidden.device)
