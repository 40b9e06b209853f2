"""Arrays placed so that a stray read or write shows."""

import ctypes
import mmap

import numpy as np

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_NO_ACCESS = 0


def guarded(values, *, at_start=False):
    """A C-contiguous copy that ends (or starts) at a page that faults when touched."""
    values = np.asarray(values)
    page = mmap.PAGESIZE
    room = max(1, -(-values.nbytes // page)) * page
    raw = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    raw[:] = 0xFF  # NaN in every float type, so a read past the unguarded end shows too
    for offset in (0, page + room):
        if _mprotect(raw.ctypes.data + offset, page, _NO_ACCESS):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    offset = page if at_start else page + room - values.nbytes
    array = np.ndarray(values.shape, values.dtype, buffer=raw, offset=offset)
    array[...] = values
    return array


def blank(like):
    """Guarded room for a result, filled with what no kernel should leave there."""
    if like.dtype.kind in "biu":
        return guarded(~like)
    return guarded(np.full(like.shape, np.nan, like.dtype))


def transposed(values):
    return guarded(values.T).T


def backwards(values):
    flip = (slice(None, None, -1),) * values.ndim + (...,)
    return guarded(values[flip], at_start=True)[flip]


def spaced(values):
    """Every second element of a buffer whose gaps hold ones in every bit."""
    pairs = guarded(np.empty((*values.shape, 2), values.dtype))
    pairs.view(np.uint8)[...] = 0xFF
    pairs[..., 1] = values
    return pairs[..., 1]


def cropped(values):
    """Contiguous rows with a gap between them."""
    if values.ndim == 0:
        return guarded(values)
    wide = guarded(np.ones((*values.shape[:-1], values.shape[-1] + 3), values.dtype))
    wide[..., 3:] = values
    return wide[..., 3:]


def unaligned(values):
    raw = guarded(np.zeros(values.nbytes + 1, np.uint8), at_start=True)
    array = np.ndarray(values.shape, values.dtype, buffer=raw, offset=1)
    array[...] = values
    return array


def byte_swapped(values):
    return values.astype(values.dtype.newbyteorder())


def read_only(values):
    array = guarded(values)
    array.flags.writeable = False
    return array


def after_guard(values):
    return guarded(values, at_start=True)


DENSE_VIEWS = (guarded, after_guard)
STRIDED_VIEWS = (transposed, backwards, spaced, cropped)


def any_view(rng, values):
    """The same values beside a guard page, contiguous half of the time."""
    if values is None:
        return None
    views = DENSE_VIEWS * 2 + STRIDED_VIEWS
    return views[rng.integers(len(views))](values)
