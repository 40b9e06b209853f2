"""What the values of weights say about how they may be used."""

import numpy as np

_SAMPLE = 32
# So few are summed sooner by Python than by NumPy.
_FEW = 128
_SCANNED_AT_ONCE = 2**16
# A weight this near the subnormals gives them in its products, and in Winograd's transform of it.
_NEARLY_SUBNORMAL = 2.0**14
_RANGES = {"bfloat16": "float32", "float32": "float32", "float64": "float64"}
"""The type that has each one's exponents. A subnormal float16 is normal once it is widened."""


def _is_whole(array: np.ndarray) -> bool:
    return array.dtype.kind in "biu" or bool((np.trunc(array) == array).all())


def starts_with_a_fraction(array: np.ndarray) -> bool:
    return array.size > 0 and array.item(0) % 1 != 0


def counts_or_averages(array: np.ndarray) -> bool:
    """Whether all are of one sign, or all whole. The first few of a trained layer show that they are not."""
    if starts_with_a_fraction(array):
        first = array.item(0)
        for i in range(1, min(array.size, _SAMPLE)):
            if array.item(i) * first < 0:
                return False
    with np.errstate(invalid="ignore"):
        # The first filter next, since a pruned layer may start with zeros.
        return all(
            part.min(initial=0) >= 0 or part.max(initial=0) <= 0 or _is_whole(part)
            for part in (array[:1] if array.ndim else array, array)
        )


def whole_gain(array: np.ndarray) -> float | None:
    """The largest sum of one filter's magnitudes, or None unless all the weights are whole numbers."""
    if starts_with_a_fraction(array) or not _is_whole(array):
        return None
    if 0 < array.size <= _FEW and array.ndim:
        gain = max(sum(map(abs, weights)) for weights in array.reshape(len(array), -1).tolist())
    else:
        with np.errstate(over="ignore"):
            gain = float(np.abs(array.astype(np.float64)).sum(tuple(range(1, array.ndim))).max(initial=0))
    return gain if gain < np.inf else None


def _has_nonzero_below(bits: np.ndarray, limit: int) -> bool:
    """Doubling drops the sign, and subtracting 1 then makes a zero the largest of all."""
    for start in range(0, bits.size, _SCANNED_AT_ONCE):
        doubled = bits[start : start + _SCANNED_AT_ONCE] * 2
        doubled -= 1
        if int(doubled.min()) < 2 * limit - 1:
            return True
    return False


def without_subnormals(array: np.ndarray) -> np.ndarray:
    """A contiguous array itself, or a copy with zeros for the tiny weights that are nothing beside the rest.

    It compares bit patterns, since arithmetic on subnormals is what is slow.
    """
    if array.dtype.name not in _RANGES:
        return array
    info, bits = np.finfo(_RANGES[array.dtype.name]), array.reshape(-1).view(f"u{array.itemsize}")

    def bits_of(number: float) -> int:
        with np.errstate(under="ignore"):
            return int(np.array(number).astype(array.dtype).view(bits.dtype))

    tiny = float(info.smallest_normal) * _NEARLY_SUBNORMAL
    if not _has_nonzero_below(bits, bits_of(tiny)):
        return array
    magnitudes = bits & (np.iinfo(bits.dtype).max >> 1)
    largest = float(magnitudes.max(where=magnitudes < bits_of(np.inf), initial=0).view(array.dtype))
    limit = bits_of(min(tiny, largest * float(info.eps) ** 2))
    if not _has_nonzero_below(bits, limit):
        return array
    return (bits * (magnitudes >= limit)).view(array.dtype).reshape(array.shape)
