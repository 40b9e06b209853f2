"""Copies a block from any strides to any strides. Where it leaves the array, it follows the border's mode."""

from dataclasses import dataclass

from numba_kernels.kernels.borders import Stretch, find_stretch
from numba_kernels.kernels.filter.block import MOST_AXES, Block, extent
from numba_kernels.kernels.layout.matrix import copy_matrix
from numba_kernels.runtime.compiler import Routine, helper
from numba_kernels.simd.bridge import cast_to, on_stack, routine
from numba_kernels.simd.pointer import Pointer
from shapes.borders import CONSTANT
from shapes.filter.job import UNMAPPED, Copy, Step
from shapes.layout.matrix import MatrixCopy


@dataclass
class Loop:
    count: int
    source: int
    destination: int


_as_copy, _new_matrix = cast_to(Copy), on_stack(MatrixCopy)
_new_loops, _new_stretches = on_stack(Loop, MOST_AXES + 2), on_stack(Stretch, MOST_AXES)
_new_counters = on_stack("int64", MOST_AXES)


@helper
def _copy_loops(
    matrix: Pointer, loops: Pointer, count: int, block: Pointer, source: Pointer, destination: Pointer
) -> None:
    """The last loop is a matrix's columns. Its rows are a loop that is contiguous, or else the longest."""
    last, best, turns = loops[count - 1], 0, 1
    for i in range(count - 1):
        if loops[i].count >= loops[best].count and (loops[best].source != 1 or loops[best].count < 8):
            best = i
        turns *= loops[i].count
    rows, columns = loops[best], last
    if rows.destination == 1 or (columns.count < 4 < rows.count and columns.destination != 1):
        rows, columns = columns, rows
    matrix.source_row, matrix.destination_row = rows.source, rows.destination
    matrix.source_column, matrix.destination_column = columns.source, columns.destination
    for turn in range(turns // loops[best].count):
        left, source_offset, destination_offset = turn, 0, 0
        for i in range(count - 2, -1, -1):
            if left and i != best:
                own, left = left % loops[i].count, left // loops[i].count
                source_offset += own * loops[i].source
                destination_offset += own * loops[i].destination
        first, place = (
            source + source_offset * block.source_bytes,
            destination + destination_offset * block.destination_bytes,
        )
        copy_matrix(matrix, first, place, rows.count, columns.count)


@helper
def _copy_stretches(step: Pointer, block: Pointer, stretches: Pointer, done: Pointer) -> None:
    """One of each axis."""
    options, matrix, loops = _as_copy(step.options), _new_matrix(), _new_loops()
    is_inside, is_constant = True, False
    for i in range(len(step.axes)):
        if not stretches[i].is_inside:
            is_inside, is_constant = False, is_constant or step.axes[i].border == CONSTANT
    if is_inside and options.only_pads:
        return
    for i in range(2):
        loops[i].count, loops[i].source, loops[i].destination = 1, 0, 0
    count, source, destination = 1, 0, 0
    for i in range(len(step.axes)):
        axis, stretch = step.axes[i], stretches[i]
        source += (stretch.source - block.axes[i].start + axis.before) * axis.source
        destination += done[i] * axis.destination
        if stretch.count > 1:
            stride, outer = 0 if is_constant else stretch.slope * axis.source, loops[count - 1]
            joins = (
                count > 1
                and outer.source == stride * stretch.count
                and outer.destination == axis.destination * stretch.count
            )
            count += not joins
            loop = loops[count - 1]
            loop.count = stretch.count * (loop.count if joins else 1)
            loop.source, loop.destination = stride, axis.destination
    matrix.code, matrix.row_unit = options.filler if is_constant else options.copier, 1
    first = block.outside if is_constant else block.source + source * block.source_bytes
    _copy_loops(
        matrix, loops, max(count, 2), block, first, block.destination + destination * block.destination_bytes
    )


def copy(step: Step, block: Block) -> None:
    stretches, done, axes = _new_stretches(), _new_counters(), len(step.axes)
    for i in range(axes):
        done[i] = 0
    changed = -1 if block.is_setup else 0
    while changed >= 0:
        for i in range(changed, axes):
            axis, stretch, left = step.axes[i], stretches[i], extent(step, block, i) - done[i]
            position = block.axes[i].start - axis.before + done[i]
            if axis.border == UNMAPPED:
                stretch.source, stretch.slope, stretch.count, stretch.is_inside = position, 1, left, True
            else:
                find_stretch(stretch, axis.border, block.axes[i].size, position, left)
        _copy_stretches(step, block, stretches, done)
        changed = axes - 1
        while changed >= 0:
            done[changed] += stretches[changed].count
            if done[changed] < extent(step, block, changed):
                break
            done[changed] = 0
            changed -= 1


def build() -> Routine:
    return routine(copy)
