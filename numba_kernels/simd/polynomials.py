"""Polynomials that are fitted when a kernel compiles, so that one text serves both float types."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from itertools import zip_longest

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from numba_kernels.simd.vector import Vector, fma

_SERIES_TERMS = 28


@cache
def coefficients(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """Interpolated at Chebyshev points. A second fit makes up for the rounding in the first."""

    def fit(wanted: Callable[[float], float]) -> list[float]:
        found = Chebyshev.interpolate(np.vectorize(wanted), degree, domain=(low, high))
        return list(map(float, found.convert(kind=Polynomial).coef))

    def missed(x: float) -> float:
        return float(
            Fraction(function(x)) - sum(Fraction(own) * Fraction(x) ** k for k, own in enumerate(rough))
        )

    rough = fit(function)
    return [own + more for own, more in zip_longest(rough, fit(missed), fillvalue=0.0)]


def polynomial(x: Vector, factors: Sequence[float]) -> Vector:
    *rest, second, first = factors
    total = fma(x, first, second)
    for factor in reversed(rest):
        total = fma(total, x, factor)
    return total


def approximate(
    function: Callable[[float], float], x: Vector, low: float, high: float, degrees: tuple[int, int]
) -> Vector:
    """`degrees` is for float32 and float64."""
    return polynomial(x, coefficients(function, low, high, degrees[x.dtype == "float64"]))


@cache
def _economised(term: Callable[[int], Fraction], high: float, degree: int) -> list[float]:
    """Each term above the degree is replaced by its nearest polynomial on (0, high), in exact arithmetic."""
    factors, scale = [term(k) for k in range(_SERIES_TERMS)], 2 / Fraction(high)
    shifted = [[Fraction(1)], [Fraction(-1), scale]]
    while len(shifted) < len(factors):
        last, before = shifted[-1], shifted[-2]
        columns = zip_longest([Fraction(0), *last], last, before, fillvalue=Fraction(0))
        shifted.append([2 * scale * a - 2 * b - c for a, b, c in columns])
    while len(factors) > degree + 1:
        chebyshev = shifted[len(factors) - 1]
        share = factors[-1] / chebyshev[-1]
        factors = [own - share * other for own, other in zip(factors[:-1], chebyshev, strict=False)]
    return list(map(float, factors))


def series(term: Callable[[int], Fraction], x: Vector, high: float, degrees: tuple[int, int]) -> Vector:
    """A power series, for x from 0 to `high`. No rounding enters its coefficients but the last."""
    return polynomial(x, _economised(term, high, degrees[x.dtype == "float64"]))
