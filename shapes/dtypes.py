"""Element types, by their NumPy names, and the rules that combine them."""

from functools import cache, lru_cache, reduce
from math import inf

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
ITEM_BYTES = {
    "bool": 1,
    **dict(zip(SIGNED, (1, 2, 4, 8), strict=True)),
    **dict(zip(UNSIGNED, (1, 2, 4, 8), strict=True)),
    **dict(zip(FLOATS, (2, 2, 4, 8), strict=True)),
}


def _promote_pair(a: str, b: str) -> str:
    if a == b or b == "bool":
        return a
    if a == "bool":
        return b
    if a in FLOATS or b in FLOATS:
        # A float holds every integer of half its width.
        width = max(ITEM_BYTES[t] if t in FLOATS else min(2 * ITEM_BYTES[t], 8) for t in (a, b))
        if width == 2 and not (a in FLOATS and b in FLOATS):
            return a if a in FLOATS else b
        return "float64" if width == 8 else "float32"
    if (a in SIGNED) == (b in SIGNED):
        return max(a, b, key=ITEM_BYTES.__getitem__)
    width = max(ITEM_BYTES[t] * (1 if t in SIGNED else 2) for t in (a, b))
    return "float64" if width > 8 else f"int{8 * width}"


@lru_cache(maxsize=1024)
def promote(*dtypes: str) -> str:
    """The type that NumPy's arithmetic gives to arrays of these types."""
    return reduce(_promote_pair, sorted(dtypes, key=lambda dtype: dtype not in FLOATS))


def promote_weak(dtype: str, scalar: bool | int | float) -> str:
    """The type of an array combined with a Python scalar, which counts only by its kind."""
    if isinstance(scalar, float):
        return dtype if dtype in FLOATS else "float64"
    return "int64" if dtype == "bool" and not isinstance(scalar, bool) else dtype


def floating(dtype: str) -> str:
    """The result type of an operation that has no integer form."""
    return dtype if dtype in FLOATS else "float32"


def holding_float(dtype: str) -> str:
    """A float type that holds every value of `dtype`, or comes nearest to it."""
    return dtype if dtype in FLOATS else promote(dtype, "float32")


def working(dtype: str) -> str:
    """The type that arithmetic on `dtype` is done in."""
    return "float32" if dtype in HALVES else dtype


def integer_range(dtype: str) -> tuple[int, int]:
    if dtype == "bool":
        return 0, 1
    bits = 8 * ITEM_BYTES[dtype]
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if dtype in SIGNED else (0, (1 << bits) - 1)


@cache
def largest_magnitude(dtype: str) -> int:
    return max(map(abs, integer_range(dtype)))


def extremes(dtype: str) -> tuple[float, float]:
    """The lowest and the highest value, which for a float are infinite."""
    return (-inf, inf) if dtype in FLOATS else integer_range(dtype)


def bit_pattern(dtype: str) -> str:
    """The type that moves `dtype` unchanged, so that types of one width share their copy loops."""
    return f"uint{8 * ITEM_BYTES[dtype]}"
