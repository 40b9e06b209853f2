"""Winograd's one-dimensional transforms, for 3 taps and 4 or 2 outputs, and for 5 taps and 2 outputs.

F(4, 3) and F(2, 5) evaluate at 0, +-A, +-B and infinity. The textbook's 1 and 2 take as many instructions as
these, but lose about four times as much to rounding.
"""

from collections.abc import Sequence
from functools import reduce

from numba_kernels.simd.vector import Vector, fma

A, B = 0.625, 1.5


def transform_input(d: Sequence[Vector]) -> list[Vector]:
    if len(d) == 4:
        return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]]
    first, last = (fma(d[i], A * A * B * B, fma(d[i + 2], -(A * A + B * B), d[i + 4])) for i in (0, 1))
    middle = []
    for point, other in ((A, B), (B, A)):
        even, odd = fma(d[2], -other * other, d[4]), fma(d[1], -other * other, d[3])
        middle += [fma(odd, point, even), fma(odd, -point, even)]
    return [first, *middle, last]


def transform_weight(g: Sequence[Vector], side: int) -> list[Vector]:
    if side + len(g) - 1 == 4:
        return [g[0], (g[0] + g[2] + g[1]) * 0.5, (g[0] + g[2] - g[1]) * 0.5, g[2]]
    middle = []
    for point, other in ((A, B), (B, A)):
        even, odd = (_polynomial(g[first::2], point * point) for first in (0, 1))
        scale = 1 / (2 * point * point * (point * point - other * other))
        middle += [fma(odd, point, even) * scale, fma(odd, -point, even) * scale]
    return [g[0] * (1 / (A * A * B * B)), *middle, g[-1]]


def _polynomial(coefficients: Sequence[Vector], at: float) -> Vector:
    return reduce(lambda total, own: fma(total, at, own), reversed(coefficients))


def transform_output(m: Sequence[Vector], side: int) -> list[Vector]:
    if len(m) == 4:
        return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]
    a_even, a_odd, b_even, b_odd = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    if side == 2:
        return [m[0] + a_even + b_even, fma(a_odd, A, fma(b_odd, B, m[5]))]
    return [
        m[0] + a_even + b_even,
        fma(a_odd, A, b_odd * B),
        fma(a_even, A**2, b_even * B**2),
        fma(a_odd, A**3, fma(b_odd, B**3, m[5])),
    ]


def transform_gradient(g: Sequence[Vector]) -> list[Vector]:
    """The transpose of `transform_output`, for 4 outputs."""
    middle = []
    for point in (A, B):
        even, odd = fma(g[2], point**2, g[0]), fma(g[3], point**2, g[1])
        middle += [fma(odd, point, even), fma(odd, -point, even)]
    return [g[0], *middle, g[3]]


def gather_weight(m: Sequence[Vector]) -> list[Vector]:
    """The transpose of `transform_weight`, for 4 outputs."""
    a_scale, b_scale = (1 / (2 * own**2 * (own**2 - other**2)) for own, other in ((A, B), (B, A)))
    a_even, b_even = (m[1] + m[2]) * a_scale, (m[3] + m[4]) * b_scale
    return [
        fma(m[0], 1 / (A * A * B * B), a_even + b_even),
        fma(m[1] - m[2], A * a_scale, (m[3] - m[4]) * (B * b_scale)),
        fma(a_even, A**2, fma(b_even, B**2, m[5])),
    ]
