"""Comparisons that hold a result to the contract's class, shape and type as well as its values."""

from contextlib import contextmanager

import numpy as np

import numba_kernels as nk
from shapes.layout.reorder import LAYOUTS
from tests.support.memory import any_view, blank, guarded


@contextmanager
def noting(**drawn):
    """Puts the seed and the drawn options into any failure, not only a failed comparison."""
    try:
        yield
    except Exception as error:
        raise AssertionError(f"{drawn}\n{type(error).__name__}: {error}") from error


def _comparable(actual, expected):
    expected = np.asarray(expected)
    assert type(actual) is np.ndarray, f"got a {type(actual)}"
    assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
    assert actual.dtype == expected.dtype, f"type {actual.dtype}, expected {expected.dtype}"
    if expected.dtype.kind in "biu":
        return actual, expected
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return actual.astype(np.float64), expected.astype(np.float64)


def assert_same(actual, expected):
    np.testing.assert_array_equal(*_comparable(actual, expected))


def assert_close(actual, expected, tolerance, *, at_least=0):
    """Errors are measured against the largest finite value; NaN and infinity must match."""
    actual, expected = _comparable(actual, expected)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=at_least)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)


def assert_each_close(actual, expected, *, rtol, atol=0.0):
    np.testing.assert_allclose(*_comparable(actual, expected), rtol=rtol, atol=atol)


def run_into(rng, like, function, *arguments, **options):
    """Calls `function`, most often with a guarded `out` of any strides that is shaped as `like`."""
    if rng.random() < 0.25:
        return function(*arguments, **options)
    out = any_view(rng, blank(np.asarray(like)))
    assert function(*arguments, **options, out=out) is out, "out was not returned"
    return out


def guarded_blocked(values, *, at_start=False):
    return nk.Blocked._wrap(
        guarded(nk.to_blocked(values, layout=LAYOUTS[values.ndim - 2][0])._data, at_start=at_start),
        values.shape[1],
    )


def unblocked(blocked):
    """The NCHW values of a `Blocked`, read from its storage, whose spare lanes must be zero."""
    assert isinstance(blocked, nk.Blocked), f"got a {type(blocked)}"
    batch, blocks, *pixels, lanes = blocked._data.shape
    planes = np.moveaxis(blocked._data, -1, 2).reshape(batch, blocks * lanes, *pixels)
    assert not planes[:, blocked.shape[1] :].astype(np.float64).any(), "spare lanes are not zero"
    return planes[:, : blocked.shape[1]]


IMAGE_FORMS = ("NCHW", "NHWC", "CHW", "HWC", "Blocked")


def in_form(values, form):
    """NCHW values with their axes in the order of `form`. Forms without N keep the first image."""
    values = values.transpose(0, 2, 3, 1) if form.endswith("HWC") else values
    return values[0] if len(form) == 3 else values


def layout_of(form):
    return "NHWC" if form.endswith("HWC") else "NCHW"


def run_in_form(rng, form, like, function, x, *arguments, **options):
    """Calls `function` on the NCHW array `x` put into `form`, and gives its result as an ndarray."""
    if form != "Blocked":
        x = any_view(rng, in_form(x, form))
        return run_into(rng, in_form(like, form), function, x, *arguments, **options)
    x = guarded_blocked(x, at_start=rng.random() < 0.5)
    out = guarded_blocked(blank(like)) if rng.random() < 0.75 else None
    result = function(x, *arguments, **options, out=out)
    assert out is None or result is out, "out was not returned"
    return unblocked(result)
