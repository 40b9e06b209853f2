"""Formulas as a user would write them for NumPy, JAX or PyTorch, whose module is `xp`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Formula(NamedTuple):
    function: Callable[..., Any]
    dtype: str
    shapes: tuple[tuple[int, ...], ...]
    numexpr: str = ""
    """In the variables a, b, c and d, if numexpr can take it as one expression."""

    def arrays(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [rng.uniform(-1, 1, shape).astype(self.dtype) for shape in self.shapes]


def polynomial(xp: Any, a: Any, b: Any) -> Any:
    return 2 * a + 3 * b - a * b


def bell(xp: Any, a: Any, b: Any, c: Any) -> Any:
    return a * b + xp.exp(-(c**2))


def haversine(xp: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    square = xp.sin((c - a) / 2) ** 2 + xp.cos(a) * xp.cos(c) * xp.sin((d - b) / 2) ** 2
    return 12742 * xp.arcsin(xp.sqrt(square))


def z_score(xp: Any, a: Any) -> Any:
    spread = a.std(0, correction=0) if xp.__name__ == "torch" else a.std(0)
    return (a - a.mean(0)) / spread


def distances(xp: Any, a: Any, b: Any) -> Any:
    return xp.sqrt(((a[:, None] - b) ** 2).sum(2))


def log_sum_exp(xp: Any, a: Any) -> Any:
    return xp.log(xp.exp(a).sum(1))


def heat(xp: Any, a: Any) -> Any:
    inner = a[1:-1, 1:-1]
    return inner + 0.1 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2] - 4 * inner)


def rms_norm(xp: Any, a: Any, b: Any) -> Any:
    return a / xp.sqrt((a * a).mean(1)[:, None] + 1e-6) * b


def nearest(xp: Any, a: Any, b: Any) -> Any:
    return ((a[:, None] - b) ** 2).sum(2).argmin(1)


def gravity(xp: Any, a: Any) -> Any:
    gaps = a[None] - a[:, None]
    return (gaps * ((gaps**2).sum(2) + 0.01)[:, :, None] ** -1.5).sum(1)


def cross_entropy(xp: Any, a: Any, b: Any) -> Any:
    return (xp.log1p(xp.exp(a)) - a * (b > 0)).mean()


def cosine(xp: Any, a: Any, b: Any) -> Any:
    return (a * b).sum(1) / xp.sqrt((a * a).sum(1) * (b * b).sum(1))


def polar(xp: Any, a: Any, b: Any) -> Any:
    return xp.where(a > b, xp.arctan2(b, a), xp.tanh(a) * xp.abs(b) ** 1.7)


def grey(xp: Any, a: Any, b: Any) -> Any:
    return xp.clip((a * b).sum(2), 0, 1) ** (1 / 2.2)


_MILLION, _FOUR_MILLION = (1_000_000,), (4_000_000,)
_HAVERSINE = "12742 * arcsin(sqrt(sin((c - a) / 2)**2 + cos(a) * cos(c) * sin((d - b) / 2)**2))"
SUITES = {
    "formula": {
        "polynomial": Formula(polynomial, "float64", (_FOUR_MILLION,) * 2, "2*a + 3*b - a*b"),
        "small polynomial": Formula(polynomial, "float32", ((10_000,),) * 2, "2*a + 3*b - a*b"),
        "bell": Formula(bell, "float32", (_FOUR_MILLION,) * 3, "a*b + exp(-c**2)"),
        "haversine": Formula(haversine, "float64", (_MILLION,) * 4, _HAVERSINE),
        "z_score": Formula(z_score, "float32", ((20_000, 100),)),
        "distances": Formula(distances, "float64", ((1500, 3),) * 2),
        "log_sum_exp": Formula(log_sum_exp, "float32", ((4000, 1000),)),
        "heat": Formula(heat, "float64", ((1024, 1024),)),
        "rms_norm": Formula(rms_norm, "float32", ((2048, 768), (768,))),
    },
    "other_formulas": {
        "nearest": Formula(nearest, "float32", ((4000, 32), (256, 32))),
        "gravity": Formula(gravity, "float64", ((1000, 3),)),
        "cross_entropy": Formula(cross_entropy, "float32", (_MILLION,) * 2),
        "cosine": Formula(cosine, "float32", ((10_000, 384),) * 2),
        "polar": Formula(
            polar, "float64", (_MILLION,) * 2, "where(a > b, arctan2(b, a), tanh(a) * abs(b)**1.7)"
        ),
        "grey": Formula(grey, "float32", ((1080, 1920, 3), (3,))),
    },
}
