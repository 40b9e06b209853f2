"""A pytest plugin that puts our filters in `scipy.ndimage`, and tallies the tests that reach them."""

import json
import os
from functools import wraps
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy._lib._array_api import xp_capabilities_table

from numba_kernels import ndimage as ours

_kinds = set()
_tally = {"passed": [], "failed": [], "complex": []}


def _noting(function):
    @wraps(function)
    def noted(*args, **kwargs):
        given = (*args, *kwargs.values())
        _kinds.add(
            "complex"
            if any(
                isinstance(own, complex) or getattr(own, "dtype", np.dtype(int)).kind == "c"
                for own in given
                if not isinstance(own, type)
            )
            else "real"
        )
        return function(*args, **kwargs)

    return noted


for _name in ours.__all__:
    _swapped = _noting(getattr(ours, _name))
    xp_capabilities_table[_swapped] = xp_capabilities_table[getattr(ndimage, _name)]
    setattr(ndimage, _name, _swapped)


def pytest_runtest_logreport(report):
    if report.when == "call" and _kinds and not report.skipped:
        _tally["complex" if "complex" in _kinds else report.outcome].append(report.nodeid.split("::", 1)[1])
    _kinds.clear()


def pytest_sessionfinish():
    Path(os.environ["TALLY"]).write_text(json.dumps(_tally))
