"""The tile's way through the depth for the kind "matrices": 16 rows at a time, by four bursts.

The rows of a may lie anywhere, so each matrix of them is gathered first. b lies in the order of the bursts.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba_kernels.simd.bridge import pointer_at
from numba_kernels.simd.flow import Variable, repeat, when
from numba_kernels.simd.lanes import join
from numba_kernels.simd.matrices import MatrixSums, matrix_registers
from numba_kernels.simd.pointer import BYTE, Pointer, pick, stack
from numba_kernels.simd.vector import Vector, at_most, where
from shapes.target import BLOCK
from shapes.tile.kind import MATRIX_DEPTH, MATRIX_ROWS, TileKind

_BURSTS = MATRIX_DEPTH // BLOCK
_WIDEST = 4 * BLOCK
_STAGES, _LEAD = 4, 2
"""A matrix is gathered so many turns before it is loaded, since that load waits for stores in flight."""


class _Tiles:
    def __init__(self, kind: TileKind, strip: Pointer) -> None:
        self._kind, self._strip, depth = kind, strip, strip.depth
        # An entry of the table is two 8-byte offsets.
        self._bursts = (depth.lines.as_integer() - depth.bursts.as_integer()) >> 4
        self._whole, self._turns = self._bursts // _BURSTS, (self._bursts + _BURSTS - 1) // _BURSTS
        self._width = depth.b_stride
        self._stages, self._last_b = (
            stack(BYTE, _STAGES * MATRIX_ROWS * MATRIX_DEPTH),
            stack(BYTE, MATRIX_DEPTH * _WIDEST),
        )
        with when(self._turns > self._whole):
            self._pad_last_b()

    def _b(self, turn: Vector) -> Pointer:
        return self._strip.b.cast(BYTE) + turn * self._width * MATRIX_DEPTH

    def _pad_last_b(self) -> None:
        """With zeros, so that a's last burst can be repeated in place of those that are missing."""
        source, vectors = self._b(self._whole), self._bursts % _BURSTS * (self._width // _BURSTS)
        for i in repeat(self._width):
            own = (source + at_most(i, vectors - 1) * MATRIX_DEPTH).load(MATRIX_DEPTH)
            (self._last_b + i * MATRIX_DEPTH).store(where(i < vectors, own, 0))

    def _stage(self, turn: Vector) -> Pointer:
        return self._stages + (turn & _STAGES - 1) * (MATRIX_ROWS * MATRIX_DEPTH)

    def _gather(self, rows: Pointer, height: Vector, turn: Vector) -> None:
        strip, stage = self._strip, self._stage(turn)
        bursts = (strip.depth.bursts[at_most(turn * _BURSTS + i, self._bursts - 1)] for i in range(_BURSTS))
        starts = [strip.a.cast(BYTE) + burst.a for burst in bursts]
        for r in repeat(height):
            offset = rows[r].a
            parts = [(start + offset).cast("int32").load(BLOCK // 4) for start in starts]
            (stage + r * MATRIX_DEPTH).cast("int32").store(join(parts))

    def run(self, first: Vector, height: Vector, done: Pointer, ahead: Variable) -> None:
        """Leaves the sums of so many rows in `done`, or in the strip's partial sums if more are to come."""
        strip, vectors = self._strip, self._kind.shape.vectors
        rows, sums = strip.rows + first, MatrixSums(done, vectors)
        for later in repeat(self._turns + _LEAD):
            with when(later < self._turns):
                self._gather(rows, height, later)
            with when(later >= _LEAD):
                turn = later - _LEAD
                sums.add(
                    self._stage(turn), pick(turn < self._whole, self._b(turn), self._last_b), self._width
                )
                for _ in range(_BURSTS * vectors):
                    pointer_at(ahead.value).prefetch(level=2)
                    ahead.value += strip.ahead_stride_bytes
        sums.store()
        held = strip.partial.cast("int32") + first * self._kind.columns
        with when(strip.resumes):
            for i in repeat(height * vectors):
                (done + i * BLOCK).store((done + i * BLOCK).load(BLOCK) + (held + i * BLOCK).load(BLOCK))
        with when(strip.finishes.equals(0)):
            for i in repeat(height * vectors):
                (held + i * BLOCK).store((done + i * BLOCK).load(BLOCK))


@contextmanager
def matrix_tiles(kind: TileKind, strip: Pointer) -> Iterator[Callable[..., None]]:
    with matrix_registers():
        yield _Tiles(kind, strip).run
