"""Pickles that users already have must keep opening."""

import pickle
from importlib.resources import files

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops import stored
from tests.support import reference
from tests.support.checks import assert_same, unblocked


def pattern(*shape):
    """What the stored arrays hold: small integers, whose sums are exact."""
    return (np.arange(np.prod(shape)) * 5 % 7 - 3).reshape(shape).astype(np.float32)


@pytest.fixture(params=range(1, stored.FORMAT + 1))
def load(request):
    folder = files("tests.fixtures")
    return lambda name: pickle.loads((folder / f"{name}_format_{request.param}.pickle").read_bytes())


def test_conv2d(load):
    x, options = pattern(1, 4, 7, 8), dict(stride=(2, 1), padding=((1, 0), (2, 1)), dilation=(1, 2), groups=2)
    sums = reference.conv2d(x, pattern(6, 2, 3, 2), pattern(6), **options)
    expected = np.clip(sums, -9, 20).astype(np.float32)
    assert_same(load("conv2d")(x.transpose(0, 2, 3, 1)), expected.transpose(0, 2, 3, 1))


def test_linear(load):
    sums = pattern(2, 5) @ pattern(3, 5).T + pattern(3)
    assert_same(load("linear")(pattern(2, 5)), np.where(sums > 0, sums, sums / 4))


def test_blocked(load):
    assert_same(unblocked(load("blocked")), pattern(1, 17, 2, 3))


@pytest.mark.parametrize(
    "make", [nk.Conv2d, lambda x: nk.Linear(x[0, 0]), nk.to_blocked], ids=["Conv2d", "Linear", "Blocked"]
)
def test_a_newer_format_is_refused(make, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr(stored, "FORMAT", stored.FORMAT + 1)
        newer = pickle.dumps(make(pattern(1, 1, 2, 2)))
    with pytest.raises(ValueError, match=rf"format {stored.FORMAT + 1}.*Upgrade"):
        pickle.loads(newer)
