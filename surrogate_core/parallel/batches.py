"""Pass events through a model in batches that fit the cache, one batch on each core, gradients included."""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from surrogate_core.parallel.threads import is_transformed, run_on_threads

CACHED_BATCH = 2400
GPU_BATCH = 2**18


def apply_in_batches(
    function: Callable[..., Tensor],
    *columns: Tensor,
    parameters: Iterable[Tensor] = (),
    max_size: int = CACHED_BATCH,
    min_size: int | None = None,
) -> Tensor:
    """`function(*columns)`, where that treats each row by itself and draws no random numbers.

    `parameters` must hold every other tensor that needs a gradient. Where none does, the number of threads changes no
    digit of the result.
    """
    tensors = [*columns, *parameters]
    differentiate = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    thread_count = torch.get_num_threads() if differentiate else 2
    size = choose_batch_size(len(columns[0]), thread_count, max_size, min_size) if columns[0].is_cpu else GPU_BATCH
    if len(columns[0]) <= size:
        return function(*columns).contiguous()
    if not columns[0].is_cpu or is_transformed(*tensors):
        return torch.cat([function(*batch) for batch in _split(columns, size)])
    if differentiate:
        return _Differentiable.apply(function, size, len(columns), *tensors)
    return torch.cat(run_on_threads(torch.inference_mode()(function), _split(columns, size)))


def choose_batch_size(rows: int, thread_count: int, max_size: int = CACHED_BATCH, min_size: int | None = None) -> int:
    """The size of equal batches of `min_size` to `max_size` rows, whose number is a multiple of `thread_count`."""
    # On smaller batches, threads would only wait for the interpreter.
    thread_count = min(thread_count, rows // (min_size or max_size // 3))
    if thread_count <= 1 and rows <= max_size:
        return rows
    size = math.ceil(rows / (thread_count * math.ceil(rows / (thread_count * max_size))))
    # An odd multiple of 16: a matrix's rows start on cache lines, but do not all compete for the same ones.
    return 16 * (math.ceil(size / 16) | 1)


def _split(columns: Iterable[Tensor], size: int) -> list[tuple[Tensor, ...]]:
    return list(zip(*(column.split(size) for column in columns), strict=True))


class _Differentiable(torch.autograd.Function):
    """Autograd walks a graph on one thread, so each batch gets a graph of its own."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Tensor], size: int, count: int, *tensors: Tensor) -> Tensor:
        needs_grad = ctx.needs_input_grad[3:]

        @torch.enable_grad()
        def record(*batch: Tensor) -> list[Tensor]:
            leaves = [column.detach().requires_grad_(needed) for column, needed in zip(batch, needs_grad, strict=False)]
            return [function(*leaves), *leaves]

        graphs = run_on_threads(record, _split(tensors[:count], size))
        ctx.function, ctx.size, ctx.count, ctx.tensors = function, size, count, tensors
        ctx.save_for_backward(*(tensor for graph in graphs for tensor in graph))
        return torch.cat([graph[0] for graph in graphs])

    @staticmethod
    def backward(ctx: Any, grad_result: Tensor) -> tuple[Tensor | None, ...]:
        needs_grad, saved, stride = ctx.needs_input_grad[3:], ctx.saved_tensors, ctx.count + 1
        if torch.is_grad_enabled():  # create_graph: a higher derivative needs one graph that starts at the inputs
            columns = [column.view_as(column) for column in ctx.tensors[: ctx.count]]
            inputs = list(compress([*columns, *ctx.tensors[ctx.count :]], needs_grad))
            result = ctx.function(*columns)
            grads = iter(torch.autograd.grad(result, inputs, grad_result, create_graph=True, materialize_grads=True))
            return None, None, None, *(next(grads) if needed else None for needed in needs_grad)

        def differentiate(grad_batch: Tensor, result: Tensor, *leaves: Tensor) -> tuple[Tensor, ...]:
            inputs = list(compress([*leaves, *ctx.tensors[ctx.count :]], needs_grad))
            # The graph is freed when autograd releases the saved tensors, so the caller's retain_graph decides.
            return torch.autograd.grad(result, inputs, grad_batch, retain_graph=True, materialize_grads=True)

        batches = [(grad, *saved[k * stride : (k + 1) * stride]) for k, grad in enumerate(grad_result.split(ctx.size))]
        grad_input = zip(*run_on_threads(differentiate, batches), strict=True)
        columns = [torch.cat(next(grad_input)) if needed else None for needed in needs_grad[: ctx.count]]
        parameters = [reduce(torch.add, next(grad_input)) if needed else None for needed in needs_grad[ctx.count :]]
        return None, None, None, *columns, *parameters
