"""The record that tells a tile what to do: a strip of rows, the loops of its depth, and where results go."""

from dataclasses import dataclass
from typing import Any

from numba_kernels.runtime.compiler import helper
from numba_kernels.simd.bridge import cast_to, on_stack, traced
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.value import where
from shapes.plan import LINE_BYTES
from shapes.target import BLOCK
from shapes.tiling import Epilogue


@dataclass
class Row:
    """Where one output pixel, or one row of a matrix, lies in each operand."""

    a: int
    bias: int
    residual: int
    out: int


@dataclass
class Loop:
    count: int
    a_step: int
    b_step: int


@dataclass
class Strip:
    rows: tuple[Row, ...]
    row_count: int
    block_rows: int
    """At least `row_count`, and the same however the block was sliced. It fixes the order of the sums."""
    a: Pointer
    b: Pointer
    bias: Pointer
    residual: Pointer
    out: Pointer
    outer: Loop
    middle: Loop
    bursts: Loop
    """Each is 16 unrolled steps along adjacent elements of a. In b they are `steps.b_step` apart."""
    steps: Loop
    """Single steps, which follow the bursts in each turn of `middle`."""
    dot_tail: int
    """Lanes of the depth that are left after all the loops of a dot product."""
    dot_column: int
    resumes: bool
    """Add the sums that an earlier chunk of the depth left in `partial`."""
    finishes: bool
    """Run the epilogue, rather than leave the sums in `partial`."""
    partial: Pointer
    columns: int
    spare: int
    """Lanes after `columns` that must be cleared."""
    ahead: Pointer
    """The next panel of b, which is prefetched a little at each step of this one."""
    ahead_step_bytes: int
    epilogue: Epilogue


new_strip, as_rows = on_stack(Strip), cast_to(Row)


@traced
def set_loop(loop: Any, count: Any, a_step: Any, b_step: Any) -> None:
    loop.count, loop.a_step, loop.b_step = count, a_step, b_step


@traced
def set_line(strip: Any, depth: Any, a_step: Any, b_step: Any) -> None:
    """A depth that is one evenly spaced line: in bursts if a's elements are adjacent."""
    bursts = where(a_step.equals(1), depth // BLOCK, 0)
    set_loop(strip.bursts, bursts, BLOCK, b_step * BLOCK)
    set_loop(strip.steps, depth - bursts * BLOCK, a_step, b_step)


@traced
def start_strip(strip: Any, epilogue: Any) -> None:
    """One chunk of depth, with no outer loops, no spare lanes and no prefetch."""
    for loop in (strip.outer, strip.middle):
        set_loop(loop, 1, 0, 0)
    set_loop(strip.bursts, 0, 0, 0)
    strip.resumes = strip.spare = strip.dot_tail = strip.ahead_step_bytes = 0
    strip.finishes = 1
    strip.ahead = strip
    strip.epilogue = epilogue


@traced
def set_row(row: Any, a: Any, bias: Any, residual: Any, out: Any) -> None:
    row.a, row.bias, row.residual, row.out = a, bias, residual, out


@traced
def aim(strip: Any, operands: Any, offsets: Any, column: Any) -> None:
    """Point the epilogue's operands at a column, from the given offsets."""
    for role in ("bias", "residual", "out"):
        steps = getattr(strip.epilogue, role)
        offset = getattr(offsets, role) + column // BLOCK * steps.block_step + column % BLOCK * steps.moves
        setattr(strip, role, getattr(operands, role) + offset * strip.epilogue.item_bytes)


@helper
def prefetch_step(rows: int, tile_rows: int) -> int:
    """Spreads a panel's prefetches, one for every four steps of a vector, over the tiles that use a panel."""
    tiles = (rows + tile_rows - 1) // tile_rows
    return min((4 * LINE_BYTES + tiles - 1) // tiles, LINE_BYTES)
