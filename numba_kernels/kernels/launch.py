"""A phase as compiled code sees it, and how workers share its tasks.

Cores are seldom equally fast: one is smaller, or has a busy sibling thread. So a worker takes pieces from the
front of a contiguous share, whose data tends to be in its cache, and then from the back of the others.
"""

from dataclasses import dataclass
from typing import Any

from numba_kernels.runtime.compiler import helper
from numba_kernels.simd.bridge import cast_to, invoke, on_stack, pointer_at, traced
from numba_kernels.simd.pointer import Pointer
from shapes.plan import LINE_BYTES, Spec

_PIECES = 3
"""A piece is this fraction of what is left of a share, so there are few, and the last are small."""
_MOST_HELPED = 7


@dataclass
class Memo:
    """What a body left in its worker's scratch, for its next call in the same phase. It starts as zeros.

    `listed` identifies its table of rows, and `copied` the operand that it packed or transformed; neither is
    0 once set. Each has a size to go with it.
    """

    listed: int
    listed_count: int
    copied: int
    copied_count: int


@dataclass
class Operands:
    """What a body reads and writes. Absent operands are null, and `scratch` is the worker's own."""

    x: Pointer
    y: Pointer
    bias: Pointer
    residual: Pointer
    out: Pointer
    shared: Pointer
    scratch: Pointer
    claims: Pointer
    memo: Memo


@dataclass(frozen=True)
class Place:
    buffer: int = -1
    offset_bytes: int = 0


@dataclass(frozen=True)
class Launch:
    body: Spec
    job: Pointer
    tasks: int
    kernel: int
    """The address of the family's parallel kernel, or 0 to run serially."""
    balances: bool
    worker_bytes: int
    places: tuple[Place, ...]


new_operands = on_stack(Operands)
_as_operands, _as_launch = cast_to(Operands), cast_to(Launch)
# A share's cache line counts the tasks that were asked for, and those granted from its back.
_ASKED, _FROM_BACK = range(2)


@traced
def forget(memo: Any) -> None:
    memo.listed = memo.listed_count = memo.copied = memo.copied_count = 0


def _counter(claims: Any, share: Any, which: int) -> Any:
    return (claims + share * LINE_BYTES).cast("int64") + which


@traced
def clear_claims(claims: Any, share: Any) -> None:
    for which in (_ASKED, _FROM_BACK):
        _counter(claims, share, which)[0] = 0


_ask = traced(lambda claims, share, count: _counter(claims, share, _ASKED).fetch_add(count))
_take_from_back = traced(lambda claims, share, count: _counter(claims, share, _FROM_BACK).fetch_add(count))


@helper
def run_share(launch_address: int, operands_address: int, tasks: int, workers: int, worker: int) -> None:
    """One worker's part in a phase. Parallel loops can pass only integers."""
    launch, operands = _as_launch(pointer_at(launch_address)), new_operands()
    operands[0] = _as_operands(pointer_at(operands_address))
    operands.scratch += worker * launch.worker_bytes
    if not launch.balances:
        invoke(launch.body, launch.job, operands, tasks * worker // workers, tasks * (worker + 1) // workers)
        return
    for helped in range(min(workers, _MOST_HELPED + 1)):
        share = (worker + helped) % workers
        front, end = tasks * share // workers, tasks * (share + 1) // workers
        left = size = end - front
        while left > 0:
            # A helper does not know at first how much is left, so it starts small.
            wanted = 1 if helped and left == size else (left + _PIECES - 1) // _PIECES
            left = size - _ask(operands.claims, share, wanted)
            count, start = min(wanted, left), front
            if count > 0:
                if helped:
                    start = end - count - _take_from_back(operands.claims, share, count)
                invoke(launch.body, launch.job, operands, start, start + count)
                front, left = front + count, left - count
