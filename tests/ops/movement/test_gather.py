"""Gather reports an index that is out of range through its phase's status."""

import numpy as np
import pytest

from numba_kernels.ops.targets import current_target, using
from tests.onnx.models import int64, load, node, ops, port
from tests.support.checks import assert_same
from tests.support.tasks import scatter_tasks
from tests.support.unlisted import entry

TABLE = np.arange(40, dtype=np.float32).reshape(5, 8)


@pytest.mark.parametrize("index", [5, -6, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("scattered", [False, True])
def test_the_first_bad_index_is_named_and_the_next_call_is_clean(index, scattered, monkeypatch):
    good = np.random.default_rng(0).integers(-5, 5, 100_000)
    bad = good.copy()
    bad[41_000], bad[41_001::7] = index, 99
    if scattered:
        scatter_tasks(monkeypatch)
    with using(current_target()):
        with pytest.raises(
            IndexError, match=rf"^\{{0\}}: index {index} is out of range for an axis of size 5"
        ):
            entry("gather", TABLE, bad, axis=0, label="{0}")
        assert_same(entry("gather", TABLE, good, axis=0, label="{0}"), TABLE[good])


@pytest.mark.parametrize(("shape", "axis"), [((5, 0), 0), ((0, 5), 1), ((0, 5, 3), 1)])
def test_indices_are_checked_for_an_empty_result(shape, axis):
    x = np.zeros(shape, np.float32)
    model = load([node("Gather", "x,i", axis=axis)], [port("x", shape), port("i", (2,), np.int64)])
    assert_same(model(x, int64(4, -5)), np.take(x, [4, -5], axis))
    with pytest.raises(ValueError, match="index 7 is out of range"):
        model(x, int64(0, 7))


def test_twins_run_once():
    nodes = [node("Gather", "x,i", "a"), node("Gather", "x,i", "b"), node("Add", "a,b")]
    model = load(nodes, [port("x", TABLE.shape), port("i", (2,), np.int64)])
    assert ops(model, TABLE, int64(1, 3)) == ["gather", "add"]
    assert_same(model(TABLE, int64(1, 3)), 2 * TABLE[[1, 3]])
