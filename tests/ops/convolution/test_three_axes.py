"""The planner and the direct kernel treat each axis alike, so they take volumes too."""

from itertools import product

import numpy as np

from numba_kernels.ops.targets import using
from numba_kernels.ops.weights import Weights
from shapes.conv.rules import plan_conv, plan_pool
from tests.support.checks import assert_same, noting
from tests.support.targets import every_target, sweeps
from tests.support.unlisted import planned


def taps(x, kernel, stride, dilation, padding, filler=0.0):
    """For each tap, what it meets at every output."""
    padded = np.pad(x.astype(np.float64), ((0, 0), (0, 0), *padding), constant_values=filler)
    room = np.array(padded.shape[2:]) - (np.array(kernel) - 1) * dilation
    for tap in product(*map(range, kernel)):
        first = np.array(tap) * dilation
        yield tap, padded[:, :, *map(slice, first, first + room, stride)]


@sweeps(6, 200)
@every_target
def test_volumes(seeds, target):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        kernel, stride, dilation = (tuple(rng.integers(1, top, 3).tolist()) for top in (4, 3, 3))
        padding = tuple(map(tuple, rng.integers(0, 3, (3, 2)).tolist()))
        window = {"stride": stride, "dilation": dilation, "padding": padding}
        channels, filters = [(3, 16), (40, 16), (16, 64)][seed % 3]
        x = rng.integers(-3, 4, (2, channels, *rng.integers(5, 9, 3))).astype(np.float32)
        weight = rng.integers(-3, 4, (filters, channels, *kernel)).astype(np.float32)
        sums = sum(
            np.einsum("nc...,fc->nf...", met, weight[:, :, *tap]) for tap, met in taps(x, kernel, **window)
        )
        peaks = np.max([met for _, met in taps(x, kernel, **window, filler=-np.inf)], 0)
        with using(target), noting(seed=seed):
            given = Weights(weight) if seed % 2 else weight
            assert_same(
                planned(plan_conv, x, given, axes=3, layout="NCDHW", **window),
                sums.astype(np.float32, order="C"),
            )
            pooling = {"pooling": "max", "kernel_size": kernel, "any_padding": True}
            assert_same(
                planned(plan_pool, x, axes=3, layout="NCDHW", **pooling, **window),
                peaks.astype(np.float32, order="C"),
            )
