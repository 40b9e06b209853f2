"""A phase as compiled code sees it, and one worker's share of it: all that its body is called with."""

from dataclasses import dataclass
from typing import Annotated

from numba_kernels.kernels.launch.status import Status
from numba_kernels.simd.bridge import codegen, invoke, on_stack, pointer_at
from numba_kernels.simd.flow import Variable, either, repeat, when
from numba_kernels.simd.pointer import Pointer, SizedPointer
from numba_kernels.simd.vector import Vector, where
from shapes.operands import MOST_OPERANDS, WORKER
from shapes.plan import Spec
from shapes.view import View

# Where CPython keeps a tuple's items, and NumPy an array's data pointer: both follow the object's head.
TUPLE_ITEMS_BYTES = tuple.__basicsize__
ARRAY_DATA_BYTES = object.__basicsize__
NOWHERE = WORKER - 1
"""The buffer that starts at address 0."""


@dataclass(frozen=True)
class Place:
    """Where an operand is. An absent one is a null pointer, which stays null when it is added to."""

    buffer: int = NOWHERE
    offset_bytes: int = 0
    item_bytes: int = 0


@dataclass(frozen=True)
class Launch:
    """The `tasks` from `first_task` on of phase `number`. The other fields are those of its `Phase`."""

    number: int
    body: Spec
    job: Pointer
    places: tuple[Place, ...]
    tasks: int
    cycles: int
    worker_bytes: int
    most_workers: int
    balances: bool
    first_task: int = 0


@dataclass
class Buffers:
    """A call's memory. `table` is a tuple of arrays, or else a table of addresses."""

    table: Pointer
    in_tuple: bool
    worker_scratch: Pointer
    status: tuple[Status, ...]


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
class Tasks:
    """Every body is `body(job, operands, tasks)`, and runs those from `start` up to `stop`."""

    start: int
    stop: int
    memo: Memo
    phase: int
    status: tuple[Status, ...]


@dataclass
class Share:
    body: Pointer
    job: Pointer
    tasks: Tasks
    operands: Annotated[tuple[View, ...], MOST_OPERANDS]


new_share, new_tasks, new_buffers = on_stack(Share), on_stack(Tasks), on_stack(Buffers)


@codegen
def forget(memo: Pointer) -> None:
    memo.listed = memo.listed_count = memo.copied = memo.copied_count = 0


@codegen
def tuple_item(arrays: Pointer, number: Vector) -> Pointer:
    """The data of one of the arrays in a Python tuple."""
    array = (arrays + TUPLE_ITEMS_BYTES).cast(Pointer)[number]
    return (array + ARRAY_DATA_BYTES).cast(Pointer)[0]


@codegen
def buffer_at(buffers: Pointer, number: Vector) -> Pointer:
    start = Variable(0)
    with either(buffers.in_tuple) as (in_tuple, in_table):
        with in_tuple:
            start.value = tuple_item(buffers.table, number).as_integer()
        with in_table:
            start.value = buffers.table.cast("int64")[number]
    return pointer_at(start.value)


@codegen
def find_operands(operands: Pointer, launch: Pointer, buffers: Pointer, worker: Vector) -> None:
    own = (buffers.worker_scratch + worker * launch.worker_bytes).as_integer()
    for i in repeat(launch.places.table_length()):
        place = launch.places[i]
        start = Variable(where(place.buffer.equals(WORKER), own, 0))
        with when(place.buffer >= 0):
            start.value = buffer_at(buffers, place.buffer).as_integer()
        operands[i] = SizedPointer(pointer_at(start.value + place.offset_bytes), place.item_bytes)


@codegen
def start_phase(share: Pointer, launch: Pointer, buffers: Pointer) -> None:
    """All but the operands. The share's tasks are the whole launch."""
    tasks = share.tasks
    share.body, share.job, tasks.phase, tasks.status = launch.body, launch.job, launch.number, buffers.status
    tasks.start, tasks.stop = launch.first_task, launch.first_task + launch.tasks
    forget(tasks.memo)


@codegen
def run_tasks(share: Pointer) -> None:
    invoke(share.body, share.job, share.operands, share.tasks)
