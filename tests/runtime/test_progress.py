"""A long compilation shows on a terminal and in a notebook, and nowhere else."""

import io
import sys
from itertools import count

import pytest

from numba_kernels.runtime import progress

STREAMS = {
    "terminal": type("Terminal", (io.StringIO,), {"isatty": lambda self: True}),
    "notebook": type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"}),
    "log": io.StringIO,
}


@pytest.mark.parametrize("place", STREAMS)
@pytest.mark.parametrize("kernels", [2, 6])
def test_only_a_long_wait_is_shown_and_then_erased(place, kernels, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := STREAMS[place]())
    monkeypatch.setattr(progress, "monotonic", count().__next__)
    shown = progress.Progress()
    for _ in range(kernels):
        with shown.compiling(is_silent=False):
            pass
    if place == "log" or kernels == 2:
        assert not stream.getvalue()
    else:
        assert "compiling kernel 6, 5 s so far" in stream.getvalue()
        assert stream.getvalue().endswith(" \r")
