"""A SIMD vector that stands in for a tensor, so that calling a PyTorch formula on it emits the formula as LLVM code.

It uses PyTorch's documented `__torch_function__` protocol, and has only the operations that the formulas need.
Comparisons give 0 or 1 in float32. Every operation propagates NaN as PyTorch's does.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Self

from llvmlite import ir

FLOAT, INT32 = ir.FloatType(), ir.IntType(32)
MANTISSA_BITS, EXPONENT_BIAS = 23, 127
SQRT_HALF_BITS = 0x3F3504F3
ROUNDING_OFFSET = 1.5 * 2**MANTISSA_BITS
"""Adding it rounds a float32 to an integer, which then stands in the low bits of the sum."""
LOG_2_HIGH = 355 / 512
"""log 2 to so few bits that its product with an exponent is exact."""
EXP2_COEFFICIENTS = (0.99999919, 0.69312192, 0.24024984, 0.05591746, 0.00956056)
"""A least-squares fit of 2ˣ for |x| ≤ ½."""

type Operand = Vector | float


def _arithmetic(instruction: str, reflected: bool = False) -> Callable[["Vector", Operand], "Vector"]:
    def apply(self: "Vector", other: Operand) -> "Vector":
        operands = [self.value, self._convert(other)][:: -1 if reflected else 1]
        return self._wrap(getattr(self.builder, instruction)(*operands, flags=["contract"]))

    return apply


def _comparison(operator: str) -> Callable[["Vector", Operand], "Vector"]:
    return lambda self, other: self._select(operator, other, 1.0, 0.0)


class Vector:
    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Sequence[Any], kwargs: Any = None) -> Any:
        return getattr(cls, function.__name__)(*args)

    __add__ = __radd__ = add = _arithmetic("fadd")
    __mul__ = __rmul__ = mul = _arithmetic("fmul")
    __sub__ = sub = _arithmetic("fsub")
    __rsub__ = _arithmetic("fsub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", reflected=True)
    __lt__, __gt__, le_ = _comparison("<"), _comparison(">"), _comparison("<=")

    def __neg__(self) -> "Vector":
        return self._wrap(self.builder.fneg(self.value))

    def __pow__(self, exponent: int) -> "Vector":
        return reduce(Vector.mul, [self] * exponent)

    def addcmul(self, left: "Vector", right: Operand) -> "Vector":
        return self + left * right

    def addcmul_(self, left: "Vector", right: Operand) -> Self:
        self.value = self.addcmul(left, right).value
        return self

    def where(self, if_true: Operand, if_false: Operand) -> "Vector":
        """As `torch.where`, whose first argument is the condition."""
        return self._select(">", 0.0, if_true, if_false)

    def maximum(self, other: Operand) -> "Vector":
        """A NaN in `other` is dropped, which is harmless for a bound or for the offset of a softmax."""
        return self._select("<", other, other, self)

    def clamp(self, low: float, high: float) -> "Vector":
        return self._select(">", high, high, self).maximum(low)

    def abs(self) -> "Vector":
        return self._call_intrinsic("fabs")

    def sqrt(self) -> "Vector":
        return self._call_intrinsic("sqrt")

    def exp(self) -> "Vector":
        """2ⁿ · eʳ with |r| ≤ log(2) / 2. The argument is clamped to the range of normal numbers."""
        x = self.clamp(-87.0, 88.0)
        shifted = x * (1 / math.log(2)) + ROUNDING_OFFSET
        exponent = shifted - ROUNDING_OFFSET
        remainder = x - exponent * LOG_2_HIGH - exponent * (math.log(2) - LOG_2_HIGH)
        biased = self.builder.add(shifted._get_bits(), self._make_integers(EXPONENT_BIAS))
        power = self._from_bits(self.builder.shl(biased, self._make_integers(MANTISSA_BITS)))
        return remainder._evaluate_polynomial([1 / math.factorial(order) for order in range(7)]) * power

    exp_ = exp

    def log(self) -> "Vector":
        """n · log 2 + log m with √½ ≤ m < √2. Anything but a positive, finite number gives NaN."""
        builder, bits, shift = self.builder, self._get_bits(), self._make_integers(MANTISSA_BITS)
        exponent = builder.ashr(builder.sub(bits, self._make_integers(SQRT_HALF_BITS)), shift)
        mantissa = self._from_bits(builder.sub(bits, builder.shl(exponent, shift)))
        result = self._wrap(builder.sitofp(exponent, self.value.type)) * math.log(2) + (mantissa - 1)._log1p()
        return self._select(">", 0.0, result + self * 0.0, math.nan)

    def relu(self) -> "Vector":
        return self.maximum(0.0)

    def leaky_relu(self) -> "Vector":
        return self.maximum(self * 0.01)

    def sigmoid(self) -> "Vector":
        return 1 / (1 + (-self).exp())

    def tanh(self) -> "Vector":
        """With float32's absolute precision, which near 0 is not its relative one."""
        return 2 * (2 * self).sigmoid() - 1

    def silu(self) -> "Vector":
        return self / (1 + (-self).exp())

    def approximate_silu(self) -> "Vector":
        """With a relative error below 4·10⁻⁶, in half the operations of `silu`."""
        exponent = (self * (-1 / math.log(2))).clamp(-120.0, 120.0)
        shifted = exponent + ROUNDING_OFFSET
        mantissa = (exponent - (shifted - ROUNDING_OFFSET))._evaluate_polynomial(EXP2_COEFFICIENTS)
        exponent_bits = self.builder.shl(shifted._get_bits(), self._make_integers(MANTISSA_BITS))
        return self / (1 + self._from_bits(self.builder.add(mantissa._get_bits(), exponent_bits)))

    def softplus(self) -> "Vector":
        return self.relu() + (-self.abs()).exp()._log1p()

    def _log1p(self) -> "Vector":
        """The series of 2 artanh(x / (2 + x)), which has float32's precision for −½ ≤ x ≤ 1."""
        ratio = self / (2 + self)
        return ratio * (ratio * ratio)._evaluate_polynomial([2 / order for order in range(1, 14, 2)])

    def _evaluate_polynomial(self, coefficients: Sequence[float]) -> "Vector":
        *lower, second, highest = coefficients
        return reduce(lambda result, coefficient: result * self + coefficient, lower[::-1], self * highest + second)

    def _select(self, operator: str, other: Operand, if_true: Operand, if_false: Operand) -> "Vector":
        condition = self.builder.fcmp_ordered(operator, self.value, self._convert(other))
        return self._wrap(self.builder.select(condition, self._convert(if_true), self._convert(if_false)))

    def _call_intrinsic(self, name: str) -> "Vector":
        kind = self.value.type
        intrinsic = self.builder.module.declare_intrinsic(
            f"llvm.{name}.v{kind.count}f32", fnty=ir.FunctionType(kind, [kind])
        )
        return self._wrap(self.builder.call(intrinsic, [self.value]))

    def _get_bits(self) -> ir.Value:
        return self.builder.bitcast(self.value, ir.VectorType(INT32, self.value.type.count))

    def _from_bits(self, bits: ir.Value) -> "Vector":
        return self._wrap(self.builder.bitcast(bits, self.value.type))

    def _make_integers(self, number: int) -> ir.Value:
        return make_constant(ir.Constant(INT32, number), self.value.type.count)

    def _convert(self, operand: Operand) -> ir.Value:
        if isinstance(operand, Vector):
            return operand.value
        return make_constant(ir.Constant(FLOAT, float(operand)), self.value.type.count)

    def _wrap(self, value: ir.Value) -> "Vector":
        return Vector(self.builder, value)


def make_constant(element: ir.Constant, width: int) -> ir.Value:
    return ir.Constant(ir.VectorType(element.type, width), [element] * width)
