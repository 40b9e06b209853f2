"""Scalars and vectors of generated code. Their operators emit instructions.

LLVM splits a vector into as many registers as the CPU needs, so any number of lanes runs anywhere.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from llvmlite import ir

from numba_kernels.simd.emit import I32, builder, call, suffix
from shapes.dtypes import ITEM_BYTES, SIGNED

_REALS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
Numeric: TypeAlias = "Vector | int | float"


def ir_type(dtype: str, lanes: int = 0) -> ir.Type:
    """A "mask" is one bit. Half floats are held as their bits, and a bool as a byte."""
    element = _REALS.get(dtype) or ir.IntType(1 if dtype == "mask" else 8 * ITEM_BYTES[dtype])
    return ir.VectorType(element, lanes) if lanes else element


def _arithmetic(real: str, signed: str, unsigned: str = "", boolean: str = "") -> Callable[..., "Vector"]:
    def apply(a: "Vector", b: Numeric) -> "Vector":
        a, b = alike(a, b)
        whole = signed if a.dtype in SIGNED else (a.dtype == "bool" and boolean) or unsigned or signed
        return a.like(getattr(builder(), real if a.is_real else whole)(a.ir, b.ir))

    return apply


def _reflected(apply: Callable[..., "Vector"]) -> Callable[..., "Vector"]:
    return lambda a, b: apply(*reversed(alike(a, b)))


def _comparison(symbol: str) -> Callable[..., "Vector"]:
    def compare(a: "Vector", b: Numeric) -> "Vector":
        a, b = alike(a, b)
        if a.is_real:
            emit = builder().fcmp_unordered if symbol == "!=" else builder().fcmp_ordered
        else:
            emit = builder().icmp_signed if a.dtype in SIGNED else builder().icmp_unsigned
        return Vector(emit(symbol, a.ir, b.ir), "mask", a.lanes)

    return compare


@dataclass(frozen=True, eq=False)
class Vector:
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
        raise TypeError("a vector is not known while code is generated: branch on it with when() or where()")

    def __neg__(self) -> "Vector":
        return self.like(builder().fneg(self.ir)) if self.is_real else 0 - self

    def __abs__(self) -> "Vector":
        return self.intrinsic("fabs")

    def __getitem__(self, lane: "int | Vector") -> "Vector":
        index = lane.ir if isinstance(lane, Vector) else I32(lane)
        return Vector(builder().extract_element(self.ir, index), self.dtype)

    @property
    def is_real(self) -> bool:
        return self.dtype in _REALS

    def is_nan(self) -> "Vector":
        return self.differs(self)

    def like(self, result: Any) -> "Vector":
        return Vector(result, self.dtype, self.lanes)

    def intrinsic(self, name: str, *others: Numeric) -> "Vector":
        first, *rest = alike(self, *others)
        arguments = [value.ir for value in (first, *rest)]
        return first.like(call(f"llvm.{name}.{suffix(first.ir.type)}", first.ir.type, arguments))

    def bits_as(self, dtype: str) -> "Vector":
        return Vector(builder().bitcast(self.ir, ir_type(dtype, self.lanes)), dtype, self.lanes)

    def spread(self, lanes: int) -> "Vector":
        if self.lanes == lanes:
            return self
        return from_scalars([self]).shuffled([0] * lanes)

    def shuffled(self, order: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """Lanes picked by number. Those of `other` are numbered after this vector's."""
        second = self.ir.type(ir.Undefined) if other is None else other.ir
        picked = builder().shuffle_vector(self.ir, second, ir.VectorType(I32, len(order))(list(order)))
        return Vector(picked, self.dtype, len(order))


def constant(number: int | float, dtype: str, lanes: int = 0) -> Vector:
    element = ir_type(dtype)(float(number) if dtype in _REALS else int(number))
    return Vector(ir_type(dtype, lanes)([element] * lanes) if lanes else element, dtype, lanes)


def index(number: "Vector | int") -> Vector:
    return number if isinstance(number, Vector) else constant(number, "int64")


def alike(*operands: Numeric) -> list[Vector]:
    """The operands with one type and one number of lanes."""
    values = [operand for operand in operands if isinstance(operand, Vector)]
    (dtype,) = {value.dtype for value in values}
    lanes = max(value.lanes for value in values)
    return [v.spread(lanes) if isinstance(v, Vector) else constant(v, dtype, lanes) for v in operands]


def from_scalars(scalars: Sequence[Vector]) -> Vector:
    vector = ir_type(scalars[0].dtype, len(scalars))(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = builder().insert_element(vector, scalar.ir, I32(lane))
    return Vector(vector, scalars[0].dtype, len(scalars))


def where(mask: Vector, chosen: Numeric, otherwise: Numeric) -> Vector:
    a, b = alike(chosen, otherwise)
    lanes = max(a.lanes, mask.lanes)
    return Vector(builder().select(mask.ir, a.spread(lanes).ir, b.spread(lanes).ir), a.dtype, lanes)


def fma(a: Numeric, b: Numeric, c: Numeric) -> Vector:
    """a * b + c, in one instruction where the CPU has it."""
    first, second, third = alike(a, b, c)
    return first.intrinsic("fmuladd", second, third) if first.is_real else first * second + third


def at_least(value: Vector, low: Numeric) -> Vector:
    """Keeps a NaN in `value`, and is one instruction."""
    return where(value < low, low, value)


def at_most(value: Vector, high: Numeric) -> Vector:
    return where(value > high, high, value)


def maximum(a: Vector, b: Vector) -> Vector:
    """Keeps a NaN on either side."""
    return where(b.is_nan(), b, at_least(a, b)) if a.is_real else at_least(a, b)


def running_maximum(so_far: Vector, value: Vector) -> Vector:
    """`maximum` without its blend: a NaN comes out with all its bits set."""
    if not value.is_real:
        return at_least(so_far, value)
    bits = f"int{8 * ITEM_BYTES[value.dtype]}"
    poison = Vector(builder().sext(value.is_nan().ir, ir_type(bits, value.lanes)), bits, value.lanes)
    return (at_least(so_far, value).bits_as(bits) | poison).bits_as(value.dtype)


def minimum(a: Vector, b: Vector) -> Vector:
    return where(b.is_nan(), b, at_most(a, b)) if a.is_real else at_most(a, b)
