"""Error bounds of the vector functions, against extended precision."""

import math

import numpy as np
import pytest

from numba_kernels.ops import unexported  # noqa: F401  Its operators join the table.
from numba_kernels.ops.dispatch import OPERATORS

WIDE = np.longdouble
_PI = 4 * np.arctan(WIDE(1))


def _extended(function, slope_sign):
    """libm's float64 function, corrected to first order for the rounding of its argument."""

    def extended(z):
        near = z.astype(np.float64)
        slope = slope_sign * 2 / np.sqrt(_PI) * np.exp(-z * z)
        return np.array([*map(function, near.tolist())], WIDE) + slope * (z - near)

    return extended


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


# In units in the last place, for float32 and float64.
NUMPYS = {
    **dict.fromkeys(("log", "log10", "log1p", "cbrt"), (1, 1)),
    **dict.fromkeys(("exp2", "log2", "sin", "cos", "arccos", "arctan", "cosh", "arcsinh"), (2, 2)),
    **dict.fromkeys(("arcsin", "sinh", "arccosh", "arctanh"), (3, 3)),
    "tan": (1, 4),
    "expm1": (4, 4),
}
EXACT = {
    **{name: getattr(np, name) for name in NUMPYS},
    "exp": np.exp,
    "erfc": _extended(math.erfc, -1),
    "ndtr": lambda x: _extended(math.erfc, -1)(-x / np.sqrt(WIDE(2))) / 2,
    "erf": _extended(math.erf, 1),
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "hard_sigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "gelu": lambda x: x / 2 * _extended(math.erfc, -1)(-x / np.sqrt(WIDE(2))),
    "gelu_tanh": lambda x: x * _sigmoid(2 * np.sqrt(2 / _PI) * (x + WIDE("0.044715") * x**3)),
}
BOUNDS = {
    **NUMPYS,
    "erfc": (1, 20),
    "ndtr": (1, 20),
    "exp": (1.5, 2),
    "erf": (4, 4),
    "tanh": (2, 2),
    "sigmoid": (3, 3),
    "silu": (4, 4),
    "mish": (5, 5),
    "hard_sigmoid": (2, 2),
    "hard_swish": (3, 3),
    "gelu": (8, 45),
    "gelu_tanh": (4, 4),
}
# Below -1 these fall so steeply that one rounding of x moves them by many ulps: there the ulp is that of 1.
STEEP = ("gelu", "gelu_tanh")
FLUSHING = ("sigmoid", "silu", "mish", *STEEP, "hard_swish")


def sweep(dtype, count):
    """Dense where the functions bend and where exp has its range, and every magnitude elsewhere."""
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    magnitudes = 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1, count // 8)
    even = [rng.uniform(-reach, reach, count) for reach in (1, 8, 1.05 * math.log(info.max))]
    near_one, quarter_turns = (
        1 + rng.normal(size=count // 8) * 2 ** rng.uniform(-30, 0, count // 8),
        np.arange(count // 8) * (np.pi / 2),
    )
    return np.concatenate([*even, magnitudes, -magnitudes, near_one, quarter_turns, [0]]).astype(dtype)


@np.errstate(all="ignore")
def errors_in_ulps(name, x, *others):
    exact = (EXACT.get(name) or getattr(np, name.replace("remainder", "fmod")))(
        *(own.astype(WIDE) for own in (x, *others))
    )
    info, actual, rounded = np.finfo(x.dtype), OPERATORS[name]((x, *others), None), exact.astype(x.dtype)
    ulp = np.where(
        (x < -1) & (name in STEEP), info.eps, np.spacing(np.minimum(abs(rounded), info.max * 0.75))
    )
    # In these an exponential that would be subnormal is 0, which they would have multiplied by x.
    flushed = (actual == 0) & (abs(exact) < 1.002 * info.smallest_normal * np.maximum(abs(x.astype(WIDE)), 1))
    is_same = (actual == rounded) & np.isinf(rounded) | np.isnan(actual) & np.isnan(rounded)
    return np.where(flushed & (name in FLUSHING) | is_same, 0, abs(actual - exact) / ulp)


@pytest.mark.parametrize("count", [50_000, pytest.param(2_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", EXACT)
def test_error_bound(name, dtype, count):
    if np.finfo(WIDE).nmant <= np.finfo(dtype).nmant:
        pytest.skip("long double is no wider than float64 here")
    x = sweep(dtype, count)
    errors = errors_in_ulps(name, x)
    assert errors.max() <= BOUNDS[name][dtype == "float64"], f"at {x[errors.argmax()]!r}"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "expected"), [("exp", [0, 1, np.inf, np.nan]), ("erf", [-1, 0, 1, np.nan])], ids=["exp", "erf"]
)
def test_special_values(name, expected, dtype):
    x = np.array([-np.inf, 0, np.inf, np.nan], dtype)
    np.testing.assert_array_equal(OPERATORS[name]((x,), None), expected)


@pytest.mark.parametrize("count", [20_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "bound"), [("power", 1.5), ("arctan2", 2.5), ("hypot", 1.5), ("remainder", 0)]
)
def test_error_bound_of_two_operands(name, bound, dtype, count):
    if np.finfo(WIDE).nmant <= np.finfo(dtype).nmant:
        pytest.skip("long double is no wider than float64 here")
    x = sweep(dtype, count)
    x, y = np.tile(x, 2), np.concatenate([np.roll(x, 1), np.random.default_rng(1).permutation(x)])
    errors = errors_in_ulps(name, x, y)
    assert errors.max() <= bound * 1.001, f"at {x[errors.argmax()]!r}, {y[errors.argmax()]!r}"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_what_can_be_exact_is(dtype):
    bases, exponents = np.meshgrid(np.arange(-11, 12, dtype=dtype), np.arange(7, dtype=dtype))
    np.testing.assert_array_equal(
        OPERATORS["power"]((bases, exponents), None), bases.astype(int) ** exponents.astype(int)
    )
    whole = np.arange(11, dtype=dtype)
    for name, x in (("log10", 10**whole), ("log2", 2**whole), ("cbrt", whole**3)):
        np.testing.assert_array_equal(OPERATORS[name]((x,), None), whole)
