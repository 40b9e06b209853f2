"""Scalars and vectors of traced code. Their operators emit instructions.

LLVM splits a vector into as many registers as the CPU needs, so any number of lanes runs anywhere.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from llvmlite import ir

from numba_kernels.simd.emit import I32, builder, call, suffix
from shapes.dtypes import ITEM_BYTES, SIGNED

_REALS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
Operand: TypeAlias = "Value | int | float"


def ir_type(dtype: str, lanes: int = 0) -> ir.Type:
    """A "mask" is one bit. Half floats are held as their bits, and a bool as a byte."""
    element = _REALS.get(dtype) or ir.IntType(1 if dtype == "mask" else 8 * ITEM_BYTES[dtype])
    return ir.VectorType(element, lanes) if lanes else element


def _arithmetic(real: str, signed: str, unsigned: str = "", boolean: str = "") -> Callable[..., "Value"]:
    def apply(a: "Value", b: Operand) -> "Value":
        a, b = alike(a, b)
        whole = signed if a.dtype in SIGNED else (a.dtype == "bool" and boolean) or unsigned or signed
        return a.like(getattr(builder(), real if a.is_real else whole)(a.ir, b.ir))

    return apply


def _reflected(apply: Callable[..., "Value"]) -> Callable[..., "Value"]:
    return lambda a, b: apply(*reversed(alike(a, b)))


def _comparison(symbol: str) -> Callable[..., "Value"]:
    def compare(a: "Value", b: Operand) -> "Value":
        a, b = alike(a, b)
        if a.is_real:
            emit = builder().fcmp_unordered if symbol == "!=" else builder().fcmp_ordered
        else:
            emit = builder().icmp_signed if a.dtype in SIGNED else builder().icmp_unsigned
        return Value(emit(symbol, a.ir, b.ir), "mask", a.lanes)

    return compare


@dataclass(frozen=True, eq=False)
class Value:
    """`lanes` is 0 for a scalar. Scalars and Python numbers spread to fit a vector."""

    ir: ir.Value
    dtype: str
    lanes: int = 0

    __add__ = __radd__ = _arithmetic("fadd", "add", boolean="or_")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _reflected(__sub__)
    __truediv__ = _arithmetic("fdiv", "")
    __rtruediv__ = _reflected(__truediv__)
    __floordiv__ = _arithmetic("", "udiv")  # Of counts, which are never negative.
    __mod__ = _arithmetic("", "urem")
    __and__ = _arithmetic("", "and_")
    __or__ = _arithmetic("", "or_")
    __xor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals, differs = _comparison("=="), _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known while tracing: branch on it with when() or where()")

    def __neg__(self) -> "Value":
        return self.like(builder().fneg(self.ir)) if self.is_real else 0 - self

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs")

    def __getitem__(self, lane: "int | Value") -> "Value":
        index = lane.ir if isinstance(lane, Value) else I32(lane)
        return Value(builder().extract_element(self.ir, index), self.dtype)

    @property
    def is_real(self) -> bool:
        return self.dtype in _REALS

    def is_nan(self) -> "Value":
        return self.differs(self)

    def like(self, result: Any) -> "Value":
        return Value(result, self.dtype, self.lanes)

    def intrinsic(self, name: str, *others: Operand) -> "Value":
        first, *rest = alike(self, *others)
        arguments = [value.ir for value in (first, *rest)]
        return first.like(call(f"llvm.{name}.{suffix(first.ir.type)}", first.ir.type, arguments))

    def bits_as(self, dtype: str) -> "Value":
        return Value(builder().bitcast(self.ir, ir_type(dtype, self.lanes)), dtype, self.lanes)

    def spread(self, lanes: int) -> "Value":
        if self.lanes == lanes:
            return self
        return gather([self]).shuffled([0] * lanes)

    def shuffled(self, order: Sequence[int], other: "Value | None" = None) -> "Value":
        """Lanes picked by number. Those of `other` are numbered after this vector's."""
        second = self.ir.type(ir.Undefined) if other is None else other.ir
        picked = builder().shuffle_vector(self.ir, second, ir.VectorType(I32, len(order))(list(order)))
        return Value(picked, self.dtype, len(order))


def constant(number: int | float, dtype: str, lanes: int = 0) -> Value:
    element = ir_type(dtype)(float(number) if dtype in _REALS else int(number))
    return Value(ir_type(dtype, lanes)([element] * lanes) if lanes else element, dtype, lanes)


def index(number: "Value | int") -> Value:
    return number if isinstance(number, Value) else constant(number, "int64")


def alike(*operands: Operand) -> list[Value]:
    """The operands with one type and one number of lanes."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    (dtype,) = {value.dtype for value in values}
    lanes = max(value.lanes for value in values)
    return [v.spread(lanes) if isinstance(v, Value) else constant(v, dtype, lanes) for v in operands]


def gather(scalars: Sequence[Value]) -> Value:
    vector = ir_type(scalars[0].dtype, len(scalars))(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = builder().insert_element(vector, scalar.ir, I32(lane))
    return Value(vector, scalars[0].dtype, len(scalars))


def where(mask: Value, chosen: Operand, otherwise: Operand) -> Value:
    a, b = alike(chosen, otherwise)
    lanes = max(a.lanes, mask.lanes)
    return Value(builder().select(mask.ir, a.spread(lanes).ir, b.spread(lanes).ir), a.dtype, lanes)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c, in one instruction where the CPU has it."""
    first, second, third = alike(a, b, c)
    return first.intrinsic("fmuladd", second, third) if first.is_real else first * second + third


def at_least(value: Value, low: Operand) -> Value:
    """Keeps a NaN in `value`, and is one instruction."""
    return where(value < low, low, value)


def at_most(value: Value, high: Operand) -> Value:
    return where(value > high, high, value)


def maximum(a: Value, b: Value) -> Value:
    """Keeps a NaN on either side."""
    return where(b.is_nan(), b, at_least(a, b)) if a.is_real else at_least(a, b)


def running_maximum(so_far: Value, value: Value) -> Value:
    """`maximum` without its blend: a NaN comes out with all its bits set."""
    if not value.is_real:
        return at_least(so_far, value)
    bits = f"int{8 * ITEM_BYTES[value.dtype]}"
    poison = Value(builder().sext(value.is_nan().ir, ir_type(bits, value.lanes)), bits, value.lanes)
    return (at_least(so_far, value).bits_as(bits) | poison).bits_as(value.dtype)


def minimum(a: Value, b: Value) -> Value:
    return where(b.is_nan(), b, at_most(a, b)) if a.is_real else at_most(a, b)
