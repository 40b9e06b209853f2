"""Runs a recurrent layer's actions for each of its steps."""

from numba_kernels.kernels.cursor import part_count, part_size
from numba_kernels.kernels.elementwise.loop import Stream
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.tile.strip import new_strip, start_strip
from numba_kernels.kernels.tile.tables import entry, list_line, put, set_line
from numba_kernels.runtime.compiler import Routine, helper
from numba_kernels.simd.bridge import invoke, on_stack, routine
from numba_kernels.simd.pointer import Pointer, SizedPointer
from shapes.matmul.recurrent import (
    AFTER,
    BEFORE,
    EXTRA,
    LIVE,
    MOST_STREAMS,
    PRODUCTS,
    PROJECTED,
    RecurrentJob,
    RecurrentOperands,
)

_new_streams, _new_memories = on_stack(Stream, MOST_STREAMS), on_stack(SizedPointer, LIVE + 1)


@helper
def _act(
    job: Pointer, operands: Pointer, action: Pointer, memories: Pointer, strip: Pointer, way: int
) -> None:
    streams, rows = _new_streams(), strip.row_count
    for i in range(len(action.places)):
        place = action.places[i]
        streams[i].start, streams[i].row_stride = (
            memories[place.memory] + place.offset,
            job.row_strides[place.memory],
        )
    if not action.passes:
        invoke(action.code, streams, rows, job.size, action.scalars)
        return
    for i in range(rows):
        put(strip.rows + i, entry(i * streams[1].row_stride, 0, 0, i * streams[0].row_stride))
    weights, strip.a = (
        operands.second_weights if action.is_second_product else operands.weights,
        streams[1].start,
    )
    for i in range(action.passes):
        strip.b = weights + (i * len(job.ways) + way) * job.size * job.columns
        strip.out = memories[PRODUCTS] + (action.places[0].offset + i * job.columns)
        invoke(action.code, strip)


def recurrent(job: RecurrentJob, operands: RecurrentOperands, tasks: Tasks) -> None:
    strip, memories, parts, ways = new_strip(), _new_memories(), part_count(job.batch), len(job.ways)
    start_strip(strip, job.epilogue)
    set_line(strip.depth, job.size, 1, job.columns)
    list_line(strip.depth, operands.depth, 1)
    strip.rows, strip.columns, strip.unsliced_rows = operands.rows, job.columns, job.batch.chunk
    batch, state = job.batch.size, job.row_strides[AFTER]
    for task in range(tasks.start, tasks.stop):
        way, row, strip.row_count = (
            task // parts,
            task % parts * job.batch.chunk,
            part_size(job.batch, task % parts),
        )
        memories[AFTER], memories[PRODUCTS] = operands.first + (way * batch + row) * state, operands.products
        memories[EXTRA], actions = operands.extra + way * job.extra_width, job.ways[way].actions
        for turn in range(job.steps):
            step = job.steps - 1 - turn if job.ways[way].is_backwards else turn
            memories[BEFORE], memories[AFTER] = (
                memories[AFTER],
                operands.out + ((step * ways + way) * batch + row) * state,
            )
            memories[PROJECTED] = operands.projected + ((step * batch + row) * ways + way) * job.width
            memories[LIVE] = operands.live + (step * batch + row)
            for i in range(len(actions)):
                _act(job, operands, actions[i], memories, strip, way)


def build() -> Routine:
    return routine(recurrent)
