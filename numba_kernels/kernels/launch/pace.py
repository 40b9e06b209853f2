"""Keeps short calls off the thread pool while its threads cost more than they save.

A parallel loop ends only when every thread has passed its barrier. A thread that shares its core with
another process, or with NumPy's spinning BLAS threads, gets there a scheduler tick late. So each launch pays
the time that it saved or lost into an account, and short calls run serially while that is in debt.
"""

from dataclasses import dataclass

from numba_kernels.runtime.compiler import helper

_MILLISECOND = 1_000_000
_MOST_CREDIT_NS = 32 * _MILLISECOND
"""Threads that have been saving time outlast a few stalls in a row, as an idle virtual machine has."""
_MOST_UNEARNED_NS = 10 * _MILLISECOND
"""What time alone brings the account up to: a lone stall changes nothing."""
_INCOME = 32
"""The account earns this fraction of all time, which is what finding out that stalls go on may cost."""
_MOST_DEBT_NS = 16 * _MILLISECOND
_FRESH_CREDIT_NS = _MILLISECOND // 2
_SHORT_CALL_LOSSES = 8
"""A call that takes this many times the last loss can afford another."""
_LEAST_STALL_NS = _MILLISECOND // 4
_LATE_NS = 2 * _MILLISECOND
_NEIGHBOURS_LOSS_NS = 4 * _MILLISECOND
"""A launch that ends late has shared its cores. Its threads spin on, and cost the other user a tick too."""
_SPARED = 4
"""After a stall, one thread in this many first rests, which is enough if only a few cores are taken."""


@dataclass
class Pace:
    """It starts as zeros."""

    credit_ns: int
    credited_at: int
    shortest_ns: int
    """Calls that take less on one thread stay there."""
    spares_until: int


@helper
def revised(estimate_ns: int, reading_ns: int) -> int:
    """A call's time on one thread. A stall inside a task stretches a reading, so it rises slowly."""
    if not estimate_ns:
        return reading_ns
    return min(max(reading_ns, estimate_ns // 2), estimate_ns + estimate_ns // 16)


@helper
def allowed_workers(pace: Pace, now: int, serial_ns: int, workers: int) -> int:
    """For a call that would take `serial_ns` on one thread."""
    with_income = min(pace.credit_ns + (now - pace.credited_at) // _INCOME, _MOST_UNEARNED_NS)
    pace.credit_ns = max(pace.credit_ns, with_income)
    pace.credited_at = now
    if pace.credit_ns >= _FRESH_CREDIT_NS:
        pace.shortest_ns = 0
    if serial_ns < pace.shortest_ns:
        return 1
    return workers - workers // _SPARED if now < pace.spares_until else workers


@helper
def account(pace: Pace, now: int, serial_ns: int, taken_ns: int, workers: int) -> None:
    """Record a launch on `workers` threads. A loss is a negative saving."""
    saved_ns = serial_ns - taken_ns
    if taken_ns - serial_ns // workers >= _LATE_NS:
        saved_ns -= _NEIGHBOURS_LOSS_NS
    pace.credit_ns = max(min(pace.credit_ns + saved_ns, _MOST_CREDIT_NS), -_MOST_DEBT_NS)
    if pace.credit_ns >= 0 or saved_ns >= 0:
        return
    if -saved_ns >= _LEAST_STALL_NS:
        could_spare = workers >= _SPARED and now >= pace.spares_until
        pace.spares_until = now + 2 * _MOST_DEBT_NS * _INCOME
        if could_spare:
            pace.credit_ns = _FRESH_CREDIT_NS
            return
    pace.shortest_ns = max(pace.shortest_ns, -saved_ns * _SHORT_CALL_LOSSES)
