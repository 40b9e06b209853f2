"""Expand, depthwise, project blocks that run in strips, and squeeze-and-excite scales that join weights."""

from dataclasses import replace

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops.targets import current_target, using
from numba_kernels.runtime import memory
from shapes.target import AVX2, AVX512
from tests.support import data, reference
from tests.support.checks import assert_close, assert_same, guarded_blocked, noting
from tests.support.memory import guarded
from tests.support.targets import sweeps


def random_block(rng):
    """The function, on any `conv`, and its channels."""
    channels, kernel = data.pick(rng, (8, 16, 24)), data.pick(rng, ((3, 3), (3, 3), (5, 5), (3, 1), (2, 3)))
    wide, stride = channels * data.pick(rng, (2, 3, 6)), data.pick(rng, (1, 1, 2, (3, 1)))
    adds = stride == 1 and rng.random() < 0.7
    uneven = tuple(tuple(rng.integers(0, size + 2, 2).tolist()) for size in kernel)
    window = {"stride": stride, "dilation": data.pick(rng, (1, 1, 2)), "groups": wide}
    window["padding"] = "same" if adds else data.pick(rng, ("same", 0, uneven))
    shapes = (wide, channels, 1, 1), (wide, 1, *kernel), (channels, wide, 1, 1)
    expand, depthwise, project = (
        (data.normal(rng, shape) / 3, data.normal(rng, shape[:1]) if rng.random() < 0.8 else None)
        for shape in shapes
    )
    projects = adds or rng.random() < 0.7

    def block(x, conv=nk.conv2d):
        y = np.clip(conv(np.maximum(conv(x, *expand), 0), *depthwise, **window), 0, 6)
        y = conv(y, *project) if projects else y
        return y + x if adds else y

    return block, channels


def compiled(block):
    return nk.compile(lambda x: nk.to_blocked(block(nk.from_blocked(x))))


@pytest.mark.parametrize("tile", [AVX2, AVX512], ids=str)
@sweeps(8, 300)
def test_strips_give_the_bits_of_whole_layers(tile, seeds, monkeypatch):
    monkeypatch.setattr(memory, "borrow_scratch", lambda count: guarded(np.empty(count, np.uint8)))
    monkeypatch.setattr(memory, "give_back", lambda scratch: None)
    kernels = set()
    for seed in seeds:
        rng = np.random.default_rng(seed)
        block, channels = random_block(rng)
        fast, target = compiled(block), replace(tile, l2_bytes=data.pick(rng, (2**16, 2**18)))
        for _ in range(5):
            values = data.normal(rng, (data.pick(rng, (1, 1, 3)), channels, *rng.integers(9, 50, 2).tolist()))
            x = guarded_blocked(values, at_start=seed % 2)
            with noting(seed=seed, shape=values.shape):
                with using(target):
                    found = nk.from_blocked(fast(x))
                    kernels.update(row.kernel for row in fast.profile(x))
                with using(replace(target, cores=192)):
                    assert_same(found, nk.from_blocked(compiled(block)(x)))
                assert_close(found, block(values, reference.conv2d).astype(np.float32), 1e-5)
    assert "conv.block" in kernels


def test_a_block_runs_whole_on_more_cores_than_it_has_strips():
    block, channels = random_block(np.random.default_rng(0))
    x = nk.to_blocked(data.ones(1, channels, 56, 56))
    for cores, kernel in {2: "conv.block", 64: "conv.block_layers"}.items():
        with using(replace(current_target(), cores=cores)):
            assert [row.kernel for row in compiled(block).profile(x)] == [kernel]


def test_sizes_that_keep_changing_soon_share_one_trace_and_keep_their_bits():
    (block, channels), traces = random_block(np.random.default_rng(0)), []
    fast = compiled(lambda x: traces.append(None) or block(x))
    for side in range(30, 54, 2):
        x = nk.to_blocked(data.normal(np.random.default_rng(side), (1, channels, side, side + 4)))
        assert_same(nk.from_blocked(fast(x)), nk.from_blocked(compiled(block)(x)))
    assert len(traces) == 4


def test_a_method_too_shares_a_trace_among_sizes_that_keep_changing():
    (block, channels), traces = random_block(np.random.default_rng(0)), []

    class Network:
        @nk.compile
        def forward(self, x):
            traces.append(None)
            return block(x)

    network = Network()
    for side in range(30, 54, 2):
        network.forward(nk.to_blocked(data.ones(1, channels, side, side + 4)))
    assert len(traces) == 4


def test_a_wide_map_with_another_reader_is_stored():
    rng = np.random.default_rng(0)
    expand, depthwise = data.normal(rng, (32, 8, 1, 1)), data.normal(rng, (32, 1, 3, 3))

    def both(x):
        return (wide := nk.conv2d(x, expand)), nk.conv2d(wide, depthwise, groups=32)

    x = nk.to_blocked(data.normal(rng, (1, 8, 20, 20)))
    assert [node.op for node in nk.compile(both).graph(x).nodes] == ["conv2d", "conv2d"]


@pytest.mark.parametrize(
    ("shape", "gate", "folds"),
    [
        ((1, 48, 28, 28), (1, 48, 1, 1), True),
        ((1, 48, 28, 28), (48, 1, 1), True),
        ((2, 48, 28, 28), (2, 48, 1, 1), False),
        ((1, 48, 3, 3), (1, 48, 1, 1), False),
        ((1, 48, 28, 48), (48,), False),
        ((1, 48, 28, 28), (1, 1, 28, 28), False),
    ],
)
def test_a_scale_for_each_channel_joins_the_next_weights_if_they_are_the_fewer(shape, gate, folds):
    rng = np.random.default_rng(0)
    x, scale, weight, bias = (data.normal(rng, own) for own in (shape, gate, (16, 48, 1, 1), (16,)))
    fast = nk.compile(lambda x, scale: nk.conv2d(nk.tanh(scale) * x, weight, bias))
    assert (fast.graph(x, scale).nodes[-1].operands[1].constant is None) == folds
    assert_close(fast(x, scale), reference.conv2d(np.tanh(scale) * x, weight, bias).astype(np.float32), 1e-5)
