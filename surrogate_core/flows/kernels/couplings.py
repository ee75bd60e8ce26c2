"""A stack of couplings with ReLU networks, either way, with a hand-derived gradient: one autograd node in all.

A table is (features and context, events). A block's network sees its rows `given`, and its map moves `moved`.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from surrogate_core.flows.formulas import Formulas
from surrogate_core.flows.kernels.operations import evaluate_pointwise, multiply, multiply_transposed
from surrogate_core.flows.network import evaluate_layers
from surrogate_core.flows.spline import refuse_higher_derivatives
from surrogate_core.parallel.batches import apply_in_batches, choose_batch_size
from surrogate_core.parallel.threads import run_on_threads

MIN_BATCH = 400


class Block(NamedTuple):
    """One coupling. `given` and `moved` are indices of the table's rows."""

    given: Tensor
    moved: Tensor
    weights: Sequence[Tensor]
    formulas: Formulas


def apply_fused(blocks: Sequence[Block], x: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
    """(events, features and context) to the same, and each event's log-determinant, which `inverse` leaves at 0."""
    blocks = blocks[::-1] if inverse else blocks
    weights = [weight for block in blocks for weight in block.weights]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *weights)):
        return _Differentiable.apply(blocks, inverse, x, *weights)

    def transform(batch: Tensor) -> Tensor:
        table, log_determinant = _forward(blocks, inverse, batch, None)
        return torch.cat([table, log_determinant[None]]).T

    both = apply_in_batches(transform, x)
    return both[:, :-1], both[:, -1]


def _copy_as_table(batch: Tensor) -> Tensor:
    return batch.T.clone(memory_format=torch.contiguous_format)


def _forward(
    blocks: Sequence[Block], inverse: bool, batch: Tensor, saved: list[Tensor] | None
) -> tuple[Tensor, Tensor]:
    """The last table and the log-determinants. What the gradient needs of each block is appended to `saved`."""
    table, event_count = _copy_as_table(batch), len(batch)
    log_slopes = [batch.new_zeros(event_count)] if inverse else []
    for given, moved, weights, formulas in blocks:
        points = table.index_select(0, moved).view(-1)
        *layer_inputs, raw = evaluate_layers(table.index_select(0, given), weights, "relu")
        raw = raw.view(-1, points.shape[0])
        mapped, *log_slope = evaluate_pointwise(formulas.inverse if inverse else formulas.forward, points, raw)
        table.index_copy_(0, moved, mapped.view(-1, event_count))
        log_slopes += log_slope
        if saved is not None:
            saved += mapped if inverse else points, raw, *layer_inputs
    return table, torch.cat(log_slopes).view(-1, event_count).sum(0)


def _backward(ctx: Any, saved: Sequence[Tensor], grad_y: Tensor, grad_log_determinant: Tensor) -> list[Tensor]:
    """The gradients with respect to one batch, and then to every weight if any needs one."""
    grad_table, event_count, end = _copy_as_table(grad_y), len(grad_y), len(saved)
    grad_log_slopes, needs_weights = grad_log_determinant.repeat(len(grad_table)), any(ctx.needs_input_grad[3:])
    grad_weights: list[Tensor] = []
    for given, moved, weights, formulas in reversed(ctx.blocks):
        start = end - 2 - len(weights) // 2
        (points, raw, *layer_inputs), end = saved[start:end], start
        inputs = points, raw, grad_table.index_select(0, moved).view(-1)
        if ctx.inverse:
            grad_points, grad_raw = evaluate_pointwise(formulas.backpropagate_inverse, *inputs)
        else:
            grad_points, grad_raw = evaluate_pointwise(formulas.backward, *inputs, grad_log_slopes[: points.shape[0]])
        grad_table.index_copy_(0, moved, grad_points.view(-1, event_count))
        gradient = grad_raw.view(-1, event_count)
        for depth in reversed(range(len(layer_inputs))):
            if needs_weights:
                grad_weights[:0] = multiply_transposed(gradient, layer_inputs[depth]), gradient.sum(1)
            if depth:
                gradient = multiply(_backpropagate_relu, weights[2 * depth].T, gradient, layer_inputs[depth])
        grad_table.index_copy_(0, given, multiply(torch.add, weights[0].T, gradient, grad_table.index_select(0, given)))
    return [grad_table.T, *grad_weights]


def _backpropagate_relu(gradient: Tensor, output: Tensor) -> Tensor:
    return torch.where(output > 0, gradient, 0.0)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, blocks: Sequence[Block], inverse: bool, x: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
        ctx.blocks, ctx.inverse = blocks, inverse
        ctx.size = choose_batch_size(len(x), torch.get_num_threads(), min_size=MIN_BATCH) if x.is_cpu else len(x)
        jobs: list[Any] = [(blocks, inverse, batch, []) for batch in x.split(ctx.size)]
        tables, log_determinants = zip(*run_on_threads(_forward, jobs), strict=True)
        ctx.saved_count = len(jobs[0][-1])
        # The weights too, so that autograd notices if one changes before the backward pass.
        ctx.save_for_backward(*chain.from_iterable(job[-1] for job in jobs), *weights)
        return torch.cat([table.T for table in tables]), torch.cat(log_determinants)

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor, grad_log_determinant: Tensor) -> tuple[Tensor | None, ...]:
        refuse_higher_derivatives()
        saved, count = ctx.saved_tensors, ctx.saved_count
        batches = zip(grad_y.split(ctx.size), grad_log_determinant.split(ctx.size), strict=True)
        jobs = [(ctx, saved[k * count : (k + 1) * count], *gradients) for k, gradients in enumerate(batches)]
        first, *others = results = run_on_threads(_backward, jobs)
        grad_x = torch.cat([result[0] for result in results])
        if len(first) == 1:
            return None, None, grad_x, *(None for _ in ctx.needs_input_grad[3:])
        for other in others:
            torch._foreach_add_(first[1:], other[1:])
        return None, None, grad_x, *first[1:]
