"""The operations that have kernels, each beside its plain form, and the one self-check between the two.

On a GPU only `evaluate_pointwise` has one, and the products go to cuBLAS.
None of them has a gradient. Which form runs depends on the arguments alone, so a seed gives one result.
"""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from itertools import batched, pairwise
from threading import Lock
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from surrogate_core.flows.standardiser import MAX_DEVIATION

MIN_EVENTS = 64
"""The widest vector of any kernel."""
MAX_DEPTH = 2048
"""A product packs that many vectors on the stack."""
EXAMPLE_EVENTS = 2 * MIN_EVENTS + 3

type Kernel = Callable[..., Any]
_compiler_lock = Lock()


def supports_kernels(x: Tensor) -> bool:
    """Whether to use these operations on `x`, which has the events on its last axis. Ask once for a series of them."""
    is_recorded = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return not is_recorded and os.environ.get("SURROGATE_COMPILE") != "0" and _are_readable(x)


def _are_readable(*tensors: Tensor) -> bool:
    first, device = tensors[0], tensors[0].device
    for tensor in tensors:
        if tensor.device != device or tensor.dtype is not torch.float32 or tensor.ndim > 2 or not tensor.numel():
            return False
    return (first.is_cpu or first.is_cuda) and first.shape[-1] >= MIN_EVENTS


def evaluate_pointwise(formula: Kernel, *inputs: Tensor) -> Sequence[Tensor]:
    """`formula(*inputs)`, where each input and each result has shape (points,) or (rows, points)."""
    shapes = [tensor.shape for tensor in inputs]
    if _are_readable(*inputs) and all(shape[-1] == shapes[0][-1] for shape in shapes):
        return _load_pointwise(formula, inputs[0].device, *(shape[:-1] for shape in shapes))(*inputs)
    return formula(*inputs)


def multiply(epilogue: Kernel, left: Tensor, right: Tensor, operand: Tensor) -> Tensor:
    """`epilogue(left @ right, operand)`. The operand has the product's shape, or is a vector with one value a row."""
    (row_count, depth), right_shape, per_row = left.shape, right.shape, operand.ndim == 1
    operand_shape = (row_count,) if per_row else (row_count, right_shape[-1])
    fits = depth == right_shape[0] <= MAX_DEPTH and operand.shape == operand_shape
    if fits and right.is_cpu and _are_readable(right, left, operand):
        return _load_product(epilogue, per_row)(left, right, operand)
    return _multiply(epilogue, left, right, operand)


def multiply_transposed(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`, both with the events on their last axis."""
    if left.shape[1] == right.shape[1] and left.is_cpu and _are_readable(left, right):
        return _load_outer_product()(left, right)
    return _multiply_transposed(left, right)


def evaluate_perceptron(
    direct: Tensor, raw: Tensor, mean: Tensor, std: Tensor, weights: Sequence[Tensor], activate_output: bool
) -> Tensor:
    """A SiLU network on the rows of `direct` and then those of `raw`, which are standardised and clamped first.

    Both are (rows, events), and either may have no rows. `weights` has each layer's matrix and bias in turn. Unlike
    the other operations, it has a gradient: where one is recorded, it takes its plain form.
    """
    inputs, present = (direct, raw, mean, std, *weights), [tensor for tensor in (direct, raw) if tensor.shape[0]]
    widths = [direct.shape[0] + raw.shape[0], *(bias.shape[0] for bias in weights[1::2])]
    shapes = _list_perceptron_shapes(direct.shape[0], widths, raw.shape[1])
    fits = [tensor.shape for tensor in inputs] == shapes and max(widths) <= MAX_DEPTH // 2
    is_plain = torch.is_grad_enabled() or not (raw.is_cpu and supports_kernels(present[0]))
    if fits and not is_plain and _are_readable(*(tensor for tensor in inputs if tensor.shape[0])):
        return _load_perceptron(direct.shape[0] > 0, raw.shape[0] > 0, len(widths) - 1, activate_output)(*inputs)
    return _evaluate_perceptron(activate_output, *inputs)


def _evaluate_perceptron(
    activate_output: bool, direct: Tensor, raw: Tensor, mean: Tensor, std: Tensor, *weights: Tensor
) -> Tensor:
    x = direct
    if len(raw):
        standardised = ((raw.T - mean) / std).nan_to_num_().clamp_(-MAX_DEVIATION, MAX_DEVIATION)
        x = torch.cat([direct, standardised.T]) if len(direct) else standardised.T
    for depth, (weight, bias) in enumerate(batched(weights, 2)):
        x = torch.addmm(bias[:, None], weight, silu(x) if depth else x)
    return silu(x) if activate_output else x


def _list_perceptron_shapes(direct_count: int, widths: Sequence[int], event_count: int) -> list[tuple[int, ...]]:
    raw_count = widths[0] - direct_count
    layers = [shape for depth, row_count in pairwise(widths) for shape in ((row_count, depth), (row_count,))]
    return [(direct_count, event_count), (raw_count, event_count), (raw_count,), (raw_count,), *layers]


def _multiply(epilogue: Kernel, left: Tensor, right: Tensor, operand: Tensor) -> Tensor:
    return epilogue(left @ right, operand[:, None] if operand.dim() == 1 else operand)


def _multiply_transposed(left: Tensor, right: Tensor) -> Tensor:
    return left @ right.T


@cache
def _load_pointwise(formula: Kernel, device: torch.device, *row_shapes: torch.Size) -> Kernel:
    examples = [tensor.to(device) for tensor in _make_examples(*((*rows, EXAMPLE_EVENTS) for rows in row_shapes))]
    return _compile_checked(formula, examples, "compile_pointwise", formula, examples)


@cache
def _load_product(epilogue: Kernel, per_row: bool) -> Kernel:
    examples = _make_examples((7, 5), (5, EXAMPLE_EVENTS), (7,) if per_row else (7, EXAMPLE_EVENTS))
    return _compile_checked(partial(_multiply, epilogue), examples, "compile_product", epilogue, per_row)


@cache
def _load_perceptron(has_direct: bool, has_raw: bool, layer_count: int, activate_output: bool) -> Kernel:
    shapes = _list_perceptron_shapes(3 * has_direct, [3 * has_direct + 2 * has_raw, *[7] * layer_count], EXAMPLE_EVENTS)
    arguments = has_direct, has_raw, layer_count, activate_output, MAX_DEVIATION
    plain = partial(_evaluate_perceptron, activate_output)
    return _compile_checked(plain, _make_examples(*shapes), "compile_perceptron", *arguments)


@cache
def _load_outer_product() -> Kernel:
    examples = _make_examples((7, EXAMPLE_EVENTS), (5, EXAMPLE_EVENTS))
    return _compile_checked(_multiply_transposed, examples, "compile_outer_product")


def _make_examples(*shapes: tuple[int, ...]) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu") for shape in shapes]


def _compile_checked(plain: Kernel, examples: Sequence[Tensor], compiler: str, *arguments: Any) -> Kernel:
    """The kernel, if it compiles and agrees with `plain` in float64 on `examples`; otherwise `plain`."""
    # Once glibc has freed a block this large, it keeps a batch's memory instead of faulting it in at every step.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    try:
        with _compiler_lock:
            kernel = getattr(import_module("surrogate_core.flows.kernels.builders"), compiler)(*arguments)
        for actual, expected in zip(kernel(*examples), plain(*(tensor.double() for tensor in examples)), strict=True):
            if not (actual - expected).norm() <= 1e-4 * expected.norm():
                raise ArithmeticError("its result differs from PyTorch's")
    except Exception as error:  # whatever the cause, the plain form gives the right result
        warnings.warn(f"A kernel runs as plain PyTorch, which is slower, because of {error!r}.", stacklevel=1)
        return plain
    return kernel
