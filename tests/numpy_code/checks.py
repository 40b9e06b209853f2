"""Holds a compiled function to the plain one: its results, their types, and what it does to its arguments."""

import warnings

import numpy as np

import numba_kernels as nk
from numba_kernels.graph.nesting import flattened, mapped
from tests.support.checks import assert_close


def _twin(held):
    """With the same strides."""
    if not isinstance(held, np.ndarray) or not held.size:
        return held
    low, high = np.lib.array_utils.byte_bounds(held)
    twin = np.ndarray(
        held.shape, held.dtype, np.zeros(high - low, np.uint8), held.ctypes.data - low, held.strides
    )
    twin[...] = held
    return twin


def plainly(function, arguments):
    """The result and the arguments afterwards. Those that are given stay as they are."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return function(*(arguments := mapped(_twin, arguments))), arguments


def assert_like_numpy(function, *arguments, tolerance=None, fast=None):
    """By default a float may be off by a few units in the last place of the largest."""
    expected = plainly(function, arguments)
    arguments = mapped(_twin, arguments)
    found = (fast or nk.compile(function))(*arguments), arguments
    ours, theirs = [], []
    assert flattened(found, ours) == flattened(expected, theirs)
    for own, wanted in zip(ours, theirs, strict=True):
        assert own is wanted or type(own) is (np.ndarray if isinstance(wanted, np.generic) else type(wanted))
        if not isinstance(wanted, np.ndarray | np.generic):
            assert own == wanted
        elif wanted.dtype.kind == "f":
            assert_close(
                np.asarray(own), wanted, 8 * np.finfo(wanted.dtype).eps if tolerance is None else tolerance
            )
        else:
            np.testing.assert_array_equal(own, wanted, strict=True)


def kernels_of(function, *arguments):
    """The operators of the nodes that run something."""
    return [node.op for node in nk.compile(function).graph(*arguments).nodes if node.operator]
