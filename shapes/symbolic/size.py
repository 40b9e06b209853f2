"""A number that has a present value, and records what is done with it.

It is no subclass of `int`, whose value C code would read unseen. Arithmetic gives another size. A comparison
gives a bool, and narrows the range that the size is allowed. Any other use fixes it at its present value.
"""

import operator
import sys
from collections.abc import Callable
from math import inf, nextafter
from typing import Any

from shapes.symbolic.operations import ADD, DIVIDE, FLOOR_DIVIDE, LARGER, MODULO, MULTIPLY, POWER, SUBTRACT
from shapes.symbolic.polynomials import Polynomial

_NUMBERS = int, float, bool
_OURS = "shapes.", "numba_kernels."


def _is_no_number(other: Any) -> bool:
    """Or else an array that can take a size as it is."""
    return other is None or type(other) in (str, tuple, list) or hasattr(type(other), "takes_sizes")


def _arithmetic(operation: int, function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """Plain and reflected."""

    def apply(a: Any, b: Any, other: Any, size: "Size") -> Any:
        if type(other) is Size or type(other) in _NUMBERS:
            # Python floors and wraps floats in its own way.
            if operation not in (FLOOR_DIVIDE, MODULO) or type(present(a)) is type(present(b)) is int:
                return size.scope.apply(operation, a, b)
        elif _is_no_number(other) or (size.scope.on_ufunc and hasattr(other, "__array_ufunc__")):
            return NotImplemented
        return function(fixed(a), fixed(b))

    return lambda a, b: apply(a, b, b, a), lambda a, b: apply(b, a, b, a)


def _power(base: Any, exponent: Any, size: "Size") -> Any:
    """A whole size is fixed, so that a scale such as `depth ** -0.5` is a constant that can be fused."""
    if any(hasattr(type(own), "takes_sizes") for own in (base, exponent)):
        return NotImplemented
    base, exponent = (own if type(present(own)) is float else fixed(own) for own in (base, exponent))
    if all(type(present(own)) in _NUMBERS for own in (base, exponent)) and base > 0:
        return size.scope.apply(POWER, base, exponent)
    return fixed(base) ** fixed(exponent)


def _fixing(function: Any) -> Any:
    return lambda *operands: function(*map(fixed, operands))


def _both_fixing(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _fixing(function), lambda a, b: function(fixed(b), fixed(a))


def _comparison(function: Callable[[Any, Any], bool]) -> Any:
    def compare(size: "Size", other: Any) -> Any:
        if type(other) is not Size and type(other) not in _NUMBERS:
            return NotImplemented if _is_no_number(other) else function(fixed(size), other)
        a, b = size.scope.own(size), size.scope.own(other)
        if type(b) is Size:
            a, b = size.scope.apply(SUBTRACT, a, b), 0
        if type(a) is Size and b == b:
            a.keep_outcome(function, b)
        return function(present(a), b)

    return compare


class Size:
    """The result of `operation` on `operands`, which lies from `low` to `high`. It may be a float."""

    __slots__ = ("high", "is_guarded", "low", "number", "operands", "operation", "scope", "terms", "value")
    scope: Any
    """The `Scope` that made it."""
    number: int
    operation: int
    operands: tuple[Any, ...]
    value: Any
    low: Any
    high: Any
    is_guarded: bool
    """Whether its range is a condition, and does not just follow from those of its operands."""
    terms: Polynomial | None

    def narrow(self, low: Any, high: Any) -> None:
        if low > self.low or high < self.high:
            self.low, self.high, self.is_guarded = max(low, self.low), min(high, self.high), True

    def keep_outcome(self, comparison: Callable[[Any, Any], bool], bound: Any) -> None:
        """Allow only values that compare with the bound as the present one does."""
        if not self.low <= bound <= self.high or abs(bound) == inf:
            return
        if self.terms is None:
            below, above = nextafter(bound, -inf), nextafter(bound, inf)
        else:
            below, above = -int(-bound // 1) - 1, int(bound // 1) + 1
        outcome = comparison(self.value, bound)
        alike = [comparison(value, bound) == outcome for value in (below, bound, above)]
        if alike == [True, False, True] and self.low < bound < self.high:
            distance = abs(self - bound)
            return distance.keep_outcome(operator.gt, 0) if type(distance) is Size else None
        if self.value < bound:
            self.narrow(-inf, (bound if self.terms is None else above - 1) if alike[1] else below)
        elif self.value > bound:
            self.narrow((bound if self.terms is None else below + 1) if alike[1] else above, inf)
        else:
            self.narrow(-inf if alike[0] else self.value, inf if alike[2] else self.value)

    __add__, __radd__ = _arithmetic(ADD, operator.add)
    __sub__, __rsub__ = _arithmetic(SUBTRACT, operator.sub)
    __mul__, __rmul__ = _arithmetic(MULTIPLY, operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(DIVIDE, operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(FLOOR_DIVIDE, operator.floordiv)
    __mod__, __rmod__ = _arithmetic(MODULO, operator.mod)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = map(_comparison, (operator.eq, operator.ne))

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self if self.low >= 0 else self.scope.apply(LARGER, self, -self)

    def __bool__(self) -> bool:
        return self != 0

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __floor__(self) -> Any:
        return self.scope.apply(FLOOR_DIVIDE, self, 1)

    def __ceil__(self) -> Any:
        return -self.scope.apply(FLOOR_DIVIDE, -self, 1)

    def __trunc__(self) -> Any:
        return self.__floor__() if self >= 0 else self.__ceil__()

    def __pow__(self, exponent: Any) -> Any:
        return self * self if type(exponent) is int and exponent == 2 else _power(self, exponent, self)

    def __rpow__(self, base: Any) -> Any:
        return _power(base, self, self)

    __and__, __rand__ = _both_fixing(operator.and_)
    __or__, __ror__ = _both_fixing(operator.or_)
    __xor__, __rxor__ = _both_fixing(operator.xor)
    __lshift__, __rlshift__ = _both_fixing(operator.lshift)
    __rshift__, __rrshift__ = _both_fixing(operator.rshift)
    __index__, __int__, __float__, __complex__ = map(_fixing, (operator.index, int, float, complex))
    __hash__, __round__, __invert__ = map(_fixing, (hash, round, operator.invert))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.value), (fixed(self),)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` takes it for the number that it stands for."""
        return type(self.value)

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)
        return getattr(fixed(self), name)

    def _shown(self) -> Any:
        """Our own texts are reasons and errors, which decide nothing. A user's might."""
        ours = sys._getframe(2).f_globals.get("__name__", "").startswith(_OURS)
        return self.value if ours else fixed(self)

    def __repr__(self) -> str:
        return repr(self._shown())

    def __format__(self, form: str) -> str:
        return format(self._shown(), form)

    # NumPy's three ways in. It gets the Python number, which is weak.
    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return sys.modules["numpy"].array(fixed(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(hasattr(type(other), "takes_sizes") for other in inputs):
            return NotImplemented
        if self.scope.on_ufunc and type(self.value) is float and varies(self) and not options:
            return self.scope.on_ufunc(ufunc, method, inputs, options)
        return getattr(ufunc, method)(*all_fixed(inputs), **all_fixed(options))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if any(hasattr(kind, "takes_sizes") for kind in types):
            return NotImplemented
        return function(*all_fixed(args), **all_fixed(options))


def present(number: Any) -> Any:
    """Its value now, with no guard. Whatever is decided by it must be right for every other value too."""
    return number.value if type(number) is Size else number


def fixed(number: Any) -> Any:
    """Its value, which it must then always have."""
    if type(number) is not Size:
        return number
    if number.scope.is_open:
        number.narrow(number.value, number.value)
    return number.value


def varies(number: Any) -> bool:
    return type(number) is Size and number.low != number.high


def passes_over_best(number: Any) -> bool:
    """Whether it varies. If so the caller takes a way that suits every value, and may not be the best."""
    if varies(number):
        number.scope.is_exact = False
    return varies(number)


def all_fixed(held: Any) -> Any:
    """`fixed`, through tuples, lists and dicts."""
    if type(held) is dict:
        return {name: all_fixed(item) for name, item in held.items()}
    return type(held)(map(all_fixed, held)) if type(held) in (tuple, list) else fixed(held)
