"""A phase as compiled code sees it, and the operands that its body is given."""

from dataclasses import dataclass
from typing import Any

from numba_kernels.runtime.compiler import helper
from numba_kernels.simd.bridge import cast_to, on_stack, pointer_at, traced
from numba_kernels.simd.pointer import Pointer
from shapes.plan import PLACES, Spec

# Where CPython keeps a tuple's items, and NumPy an array's data pointer: both follow the object's head.
TUPLE_ITEMS_BYTES = tuple.__basicsize__
ARRAY_DATA_BYTES = object.__basicsize__
_PLACE_COUNT = len(PLACES)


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
    memo: Memo


@dataclass(frozen=True)
class Place:
    buffer: int = -1
    offset_bytes: int = 0


@dataclass(frozen=True)
class Launch:
    """The `tasks` from `first_task` on of one phase."""

    body: Spec
    job: Pointer
    tasks: int
    most_workers: int
    balances: bool
    worker_bytes: int
    places: tuple[Place, ...]
    cycles: int
    first_task: int = 0


@dataclass
class Buffers:
    """A call's memory: a tuple of arrays, or else a table of addresses."""

    table: Pointer
    in_tuple: bool
    worker_scratch: Pointer


new_operands, new_buffers = on_stack(Operands), on_stack(Buffers)
_as_pointers = cast_to(Pointer)


@traced
def forget(memo: Any) -> None:
    memo.listed = memo.listed_count = memo.copied = memo.copied_count = 0


@traced
def array_data(array: Any) -> Any:
    return (array + ARRAY_DATA_BYTES).cast(Pointer)[0]


@helper
def buffer_at(buffers: Buffers, index: int) -> Any:
    if buffers.in_tuple:
        return array_data(_as_pointers(buffers.table + TUPLE_ITEMS_BYTES)[index])
    return _as_pointers(buffers.table)[index]


@helper
def find_operands(operands: Operands, launch: Launch, buffers: Buffers, worker: int) -> None:
    for role in range(_PLACE_COUNT):
        place = launch.places[role]
        start = buffer_at(buffers, place.buffer) if place.buffer >= 0 else pointer_at(0)
        _as_pointers(operands)[role] = start + place.offset_bytes
    operands.scratch = buffers.worker_scratch + worker * launch.worker_bytes
    forget(operands.memo)
