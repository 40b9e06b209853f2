"""How a body reports a fault in its data, such as an index that is out of range.

The call runs on to its end, so the body must stay within its arrays. Python then raises the phase's `Fault`.
"""

from dataclasses import dataclass

from numba_kernels.runtime.compiler import helper
from numba_kernels.simd.atomic import compare_exchange, spin_hint, store_release
from numba_kernels.simd.bridge import cast_to
from numba_kernels.simd.pointer import Pointer


@dataclass
class Status:
    """Of several faults the earliest counts, by phase and then by position, however threads met them."""

    lock: int
    has_fault: bool
    phase: int
    position: int
    value: int
    limit: int


_as_words = cast_to("int64")


@helper
def report(tasks: Pointer, position: int, value: int, limit: int) -> None:
    status, phase = tasks.status, tasks.phase
    while compare_exchange(_as_words(status), 0, 1):
        spin_hint()
    if not status.has_fault or phase < status.phase or (phase == status.phase and position < status.position):
        status.has_fault, status.phase, status.position = 1, phase, position
        status.value, status.limit = value, limit
    store_release(_as_words(status), 0)
