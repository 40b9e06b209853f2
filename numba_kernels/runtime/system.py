"""The functions of CPython and of the operating system that compiled code calls."""

import ctypes
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class System:
    """The address of each function. The last three need no GIL."""

    release_gil: int
    take_gil: int
    make_int: int
    check_signals: int
    holds_gil: int
    read_clock: int
    """It takes a place for the nanoseconds, and a null."""
    yield_core: int


def address_in(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


_CLOCK = "PyTime_PerfCounterRaw" if sys.version_info >= (3, 13) else "_PyTime_GetPerfCounterWithInfo"
_PYTHONS = (
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
    "PyLong_FromSsize_t",
    "PyErr_CheckSignals",
    "PyGILState_Check",
    _CLOCK,
)
if sys.platform == "win32":
    _YIELD = address_in(ctypes.CDLL("kernel32"), "SwitchToThread")
else:
    _YIELD = address_in(ctypes.CDLL(None), "sched_yield")

SYSTEM = System(*(address_in(ctypes.pythonapi, name) for name in _PYTHONS), yield_core=_YIELD)  # type: ignore[misc]
