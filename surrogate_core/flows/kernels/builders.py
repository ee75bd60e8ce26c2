"""Each function compiles one kernel, and returns it with the signature of its plain form in `operations`.

The kernels check nothing themselves: `operations` passes them only float32 tensors of matching, sufficient sizes.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from typing import Any

from torch import Tensor

from surrogate_core.flows.kernels.cuda import CudaFunction
from surrogate_core.flows.kernels.jit import REGISTER_WIDTH, Function, Index, Pointer
from surrogate_core.flows.kernels.vector import Vector

# The accumulators of a product fill 12 of AVX2's 16 registers, or 24 of AVX-512's 32.
BLOCK_ROWS, BLOCK_COLUMNS = 6, REGISTER_WIDTH**2 // 4
OUTER_BLOCK = (4, 3)


def compile_pointwise(formula: Callable[..., Any], examples: Sequence[Tensor]) -> Callable[..., Sequence[Tensor]]:
    """`formula` in one loop over the points. On a GPU it has one thread a point.

    It receives a (rows, points) tensor as a list of vectors.
    """
    input_rows, output_rows = ([tensor.shape[:-1] for tensor in side] for side in (examples, formula(*examples)))
    pointer_count, device = len(input_rows) + len(output_rows), examples[0].device
    function = (
        CudaFunction(pointer_count, device) if device.type == "cuda" else Function(pointer_count, 1, REGISTER_WIDTH)
    )
    (point_count,) = function.sizes
    with function.loop_over_vectors(point_count) as point:
        pointers = [pointer + point for pointer in function.pointers]
        arguments = [
            [pointer[point_count * row] for row in range(*rows)] if rows else pointer[0]
            for pointer, rows in zip(pointers, input_rows, strict=False)
        ]
        for pointer, result in zip(pointers[len(input_rows) :], formula(*arguments), strict=True):
            for row, vector in enumerate(result if isinstance(result, list) else [result]):
                pointer[point_count * row] = vector
    run = function.compile()

    def evaluate(*inputs: Tensor) -> Sequence[Tensor]:
        size, contiguous = inputs[0].shape[-1], [tensor.contiguous() for tensor in inputs]
        outputs = [inputs[0].new_empty((*rows, size)) for rows in output_rows]
        run(*map(Tensor.data_ptr, contiguous + outputs), size)
        return outputs

    return evaluate


def compile_product(epilogue: Callable[..., Any], per_row: bool) -> Callable[..., Tensor]:
    """`epilogue(left @ right, operand)`, where `operand` has one value a row if `per_row`, or else one an element."""
    function = Function(4, 5, BLOCK_COLUMNS)
    left, right, operand, output = function.pointers
    row_count, depth, column_count, row_stride, depth_stride = function.sizes
    packed = function.allocate(depth)
    with function.loop_over_vectors(column_count) as column:
        # Packed, these columns stay in the L1 cache whatever the distance between their rows.
        with function.loop(depth) as inner:
            packed[inner * BLOCK_COLUMNS] = right[inner * column_count + column]
        for row, total in _multiply_packed(function, left, (row_stride, depth_stride), row_count, packed, depth):
            offset = row * column_count + column
            output[offset] = epilogue(total, operand.broadcast(row) if per_row else operand[offset])
    run = function.compile()

    def multiply(left: Tensor, right: Tensor, operand: Tensor) -> Tensor:
        right, operand, (depth, column_count) = right.contiguous(), operand.contiguous(), right.shape
        output = right.new_empty(row_count := left.shape[0], column_count)
        addresses = left.data_ptr(), right.data_ptr(), operand.data_ptr(), output.data_ptr()
        run(*addresses, row_count, depth, column_count, *left.stride())
        return output

    return multiply


def compile_perceptron(
    has_direct: bool, has_raw: bool, layer_count: int, activate_output: bool, max_deviation: float
) -> Callable[..., Tensor]:
    """All layers on one block of columns at a time, so that the activations never leave the L1 cache."""
    function = Function(5 + 2 * layer_count, 4 + layer_count, BLOCK_COLUMNS)
    output, direct, raw, mean, std, *weights = function.pointers
    column_count, max_width, direct_count, *widths = function.sizes
    buffers = [function.allocate(max_width) for _ in range(2)]
    with function.loop_over_vectors(column_count) as column:
        if has_direct:
            with function.loop(direct_count) as row:
                buffers[0][row * BLOCK_COLUMNS] = direct[row * column_count + column]
        if has_raw:
            with function.loop(widths[0], start=direct_count) as row:
                index = row + direct_count * -1
                value = (raw[index * column_count + column] - mean.broadcast(index)) / std.broadcast(index)
                value = value.clamp(-max_deviation, max_deviation)
                buffers[0][row * BLOCK_COLUMNS] = (value < 2 * max_deviation).where(value, 0.0)  # NaN compares false
        for layer, (depth, row_count) in enumerate(pairwise(widths)):
            source, target, is_last = buffers[layer % 2], buffers[1 - layer % 2], layer + 1 == layer_count
            for row, total in _multiply_packed(function, weights[2 * layer], (depth, 1), row_count, source, depth):
                target[row * BLOCK_COLUMNS] = total + weights[2 * layer + 1].broadcast(row)
            with function.loop(row_count) as row:
                value = target[row * BLOCK_COLUMNS]
                if is_last:
                    output[row * column_count + column] = value.approximate_silu() if activate_output else value
                else:
                    target[row * BLOCK_COLUMNS] = value.approximate_silu()
    run = function.compile()

    def evaluate(*inputs: Tensor) -> Tensor:
        contiguous, (direct_count, column_count) = [tensor.contiguous() for tensor in inputs], inputs[0].shape
        widths = [inputs[4].shape[1], *(bias.shape[0] for bias in inputs[5::2])]
        output = inputs[0].new_empty(widths[-1], column_count)
        run(output.data_ptr(), *map(Tensor.data_ptr, contiguous), column_count, max(widths), direct_count, *widths)
        return output

    return evaluate


def compile_outer_product() -> Callable[[Tensor, Tensor], Tensor]:
    """`left @ right.T`, which sums over the events."""
    function = Function(3, 3, REGISTER_WIDTH)
    left, right, output = function.pointers
    left_count, right_count, depth = function.sizes
    sums = {pair: function.allocate() for pair in product(*map(range, OUTER_BLOCK))}
    mask, remainder = function.mask_remainder(depth), function.get_remainder(depth)
    with (
        function.loop(left_count, OUTER_BLOCK[0]) as first_row,
        function.loop(right_count, OUTER_BLOCK[1]) as first_column,
    ):
        rows, columns = (
            _get_block(first_row, OUTER_BLOCK[0], left_count),
            _get_block(first_column, OUTER_BLOCK[1], right_count),
        )
        left_rows, right_rows = [left + row * depth for row in rows], [right + column * depth for column in columns]
        for (i, j), total in sums.items():
            total[0] = mask.where(left_rows[i][0] * right_rows[j][0], 0.0)
        with function.loop(depth, REGISTER_WIDTH, start=remainder) as event:
            right_values = [row[event] for row in right_rows]
            for i, left_row in enumerate(left_rows):
                left_values = left_row[event]
                for j, values in enumerate(right_values):
                    sums[i, j][0] += left_values * values
        for (i, j), total in sums.items():
            output.store_sum(rows[i] * right_count + columns[j], total[0])
    run = function.compile()

    def multiply(left: Tensor, right: Tensor) -> Tensor:
        left, right = left.contiguous(), right.contiguous()
        output = left.new_empty((left.shape[0], right.shape[0]))
        run(left.data_ptr(), right.data_ptr(), output.data_ptr(), *output.shape, left.shape[1])
        return output

    return multiply


def _multiply_packed(
    function: Function,
    left: Pointer,
    strides: tuple[Index, Index | int],
    row_count: Index,
    packed: Pointer,
    depth: Index,
) -> Iterator[tuple[Index, Vector]]:
    """Each row of `left` times the packed columns. The caller's code for a row is emitted inside the loop over rows."""
    sums = [function.allocate() for _ in range(BLOCK_ROWS)]
    with function.loop(row_count, BLOCK_ROWS) as first_row:
        rows = _get_block(first_row, BLOCK_ROWS, row_count)
        left_rows = [left + row * strides[0] for row in rows]
        for total in sums:
            total[0] = function.make_zeros()
        with function.loop(depth) as inner:
            values, offset = packed[inner * BLOCK_COLUMNS], inner * strides[1]
            for total, left_row in zip(sums, left_rows, strict=True):
                total[0] += left_row.broadcast(offset) * values
        for total, row in zip(sums, rows, strict=True):
            yield row, total[0]


def _get_block(first: Index, size: int, count: Index) -> list[Index]:
    """A block that would pass `count` repeats the last index, so that no remainder needs code of its own."""
    return [(first + offset).minimum(count + -1) for offset in range(size)]
