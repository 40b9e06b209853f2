"""Convolution and pooling over any number of axes, in float64 NumPy, and ways to call ours in each form."""

from itertools import product

import numpy as np

import numba_kernels as nk
from shapes.layout.reorder import LAYOUTS
from tests.support import checks
from tests.support.data import pick
from tests.support.memory import any_view, blank

NUMPY_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def taps(x, kernel, stride, dilation, padding, mode="constant", **filler):
    """For each tap, what it meets at every output."""
    padded = np.pad(x.astype(np.float64), ((0, 0), (0, 0), *padding), mode, **filler)
    room = np.array(padded.shape[2:]) - (np.array(kernel) - 1) * dilation
    for tap in product(*map(range, kernel)):
        first = np.array(tap) * dilation
        yield tap, padded[:, :, *map(slice, first, first + room, stride)]


def conv(x, weight, *, groups, padding_mode, **window):
    by_group = weight.reshape(groups, -1, *weight.shape[1:])
    sums = sum(
        np.einsum("ngc...,gfc->ngf...", met.reshape(len(x), groups, -1, *met.shape[2:]), by_group[..., *tap])
        for tap, met in taps(x, weight.shape[2:], **window, mode=NUMPY_MODES[padding_mode])
    )
    return sums.reshape(len(x), -1, *sums.shape[3:])


def conv_transpose(x, weight, *, groups, stride, dilation, padding, output_padding):
    """Each input scatters the kernel."""
    sizes, kernel = np.array(x.shape[2:]), np.array(weight.shape[2:])
    full = (sizes - 1) * stride + (kernel - 1) * dilation + 1 + output_padding
    sums = np.zeros((len(x), groups, weight.shape[1], *full))
    inputs, by_group = x.reshape(len(x), groups, -1, *sizes), weight.reshape(groups, -1, *weight.shape[1:])
    for tap in product(*map(range, kernel)):
        first = np.array(tap) * dilation
        places = map(slice, first, first + (sizes - 1) * stride + 1, stride)
        sums[..., *places] += np.einsum("ngc...,gcf->ngf...", inputs.astype("f8"), by_group[..., *tap])
    kept = (slice(start, max(size - end, 0)) for (start, end), size in zip(padding, full, strict=True))
    return sums.reshape(len(x), -1, *full)[..., *kept]


def check_in_any_form(rng, make, x, expected, tolerance=0.0, residual=None):
    """`make(layout)` gives the function. All the arrays have their channels first."""
    form, (first, last) = pick(rng, ("first", "last", "blocked", "alone")), LAYOUTS[x.ndim - 2]

    def in_form(values):
        if form == "blocked":
            return checks.guarded_blocked(values)
        return any_view(rng, {"first": values, "last": np.moveaxis(values, 1, -1), "alone": values[0]}[form])

    out = in_form(blank(expected)) if rng.random() < 0.7 else None
    addend = {} if residual is None else {"residual": in_form(residual)}
    with checks.noting(form=form):
        result = make(last if form == "last" else first)(in_form(x), out=out, **addend)
        actual = checks.unblocked(result) if isinstance(result, nk.Blocked) else result
        checks.assert_close(actual, np.asarray(in_form(expected)), tolerance)
