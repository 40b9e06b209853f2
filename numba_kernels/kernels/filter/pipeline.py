"""Walks a box along its rolling axis: fills the ring with what the next few slabs need, and makes those."""

from numba_kernels.kernels.cursor import part_count, part_size
from numba_kernels.kernels.filter.block import new_block
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import codegen, invoke, pointer_at, routine
from numba_kernels.simd.flow import Variable, repeat, when
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, index, where
from shapes.filter.job import ALWAYS, IF_SUSPECT, IN_OUT, IN_RING, IN_X, FilterJob, FilterOperands

_NEVER = 2**62


def _locate(operands: Pointer, step: Pointer, block: Pointer, side: str, slot: Vector) -> None:
    """Sets the block's source or its destination. A step that reads the ring finds the slot itself."""
    place = getattr(step, side)
    start, item_bytes = Variable(operands.stage.as_integer()), Variable(operands.stage.item_bytes)
    offset = Variable(place.offset + where(place.memory.equals(IN_RING), slot * getattr(step.axes, side), 0))
    for memory, array in ((IN_X, operands.x), (IN_OUT, operands.out)):
        with when(place.memory.equals(memory)):
            start.value, item_bytes.value = array.as_integer(), array.item_bytes
            for i in repeat(step.axes.table_length()):
                offset.value += (block.axes[i].start - step.axes[i].before) * getattr(step.axes[i], side)
    setattr(block, side, pointer_at(start.value + offset.value * item_bytes.value))
    setattr(block, f"{side}_bytes", item_bytes.value)


@codegen
def _run_steps(job: Pointer, operands: Pointer, block: Pointer, first: Vector, stop: Vector) -> None:
    slot = block.axes.start % job.ring_slabs
    for i in repeat(stop - first):
        step = job.steps[first + i]
        is_due = step.condition.equals(IF_SUSPECT).equals(block.is_suspect.differs(0))
        with when(step.condition.equals(ALWAYS) | is_due | block.is_setup.differs(0)):
            rolls = step.source.memory.equals(IN_RING) & (first > 0) & step.rows_axis.equals(0)
            block.first_row = where(rolls, slot * step.axes.source, 0)
            block.wrap = where(rolls, job.ring_slabs * step.axes.source, _NEVER)
            _locate(operands, step, block, "source", where(rolls, index(0), slot))
            _locate(operands, step, block, "destination", slot)
            invoke(step.code, step, block)


def pipeline(job: FilterJob, operands: FilterOperands, tasks: Tasks) -> None:
    block, memo, spans = new_block(), tasks.memo, part_count(job.splits[0])
    block.stage, block.tables, block.weights = operands.stage, operands.tables, operands.weights
    block.outside, rolling, halo = job.outside, block.axes[0], job.ring_slabs - job.slabs
    for task in range(tasks.start, tasks.stop):
        left = task
        for i in range(len(job.splits)):
            split, axis = job.splits[i], block.axes[i]
            part, left = left % part_count(split), left // part_count(split)
            axis.size, axis.start, axis.count = split.size, part * split.chunk, part_size(split, part)
        start, stop = rolling.start, rolling.start + rolling.count
        block.is_setup, block.is_suspect = not memo.listed, False
        if block.is_setup:
            _run_steps(job, operands, block, 0, len(job.steps))
        block.is_setup, block.is_fresh = False, memo.copied != task or task % spans == 0
        memo.listed, memo.copied = 1, task + 1
        made = start if block.is_fresh else start + halo
        while start < stop:
            count = min(job.slabs, stop - start)
            while made < start + count + halo:
                room = min(job.slabs, job.ring_slabs - made % job.ring_slabs)
                rolling.start, rolling.count = made, min(room, start + count + halo - made)
                _run_steps(job, operands, block, 0, job.producers)
                made += rolling.count
            rolling.start, rolling.count = start, count
            _run_steps(job, operands, block, job.producers, len(job.steps))
            start, block.is_fresh = start + count, False


def build() -> Routine:
    return routine(pipeline)
