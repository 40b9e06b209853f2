"""Chooses how a map walks its operands.

Every pattern ends in one loop, over rows whose operands are each contiguous or a single value. An operand
that is neither is staged, a piece at a time, in a buffer about the size of L1. So may the result be.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Self

from shapes.axes import Axis, CopyAxis, Split, merged, turns
from shapes.costs import Costs
from shapes.elementwise.pieces import PIECE_LANES, Pieces, ShortRun, cut_pieces
from shapes.integers import (
    clamped,
    even_chunk,
    last_chunk,
    smaller,
)
from shapes.layout.matrix import MatrixCopy, copier
from shapes.operands import LINE_BYTES, MOST_OPERANDS
from shapes.plan import Spec, spec
from shapes.symbolic.size import all_fixed, fixed, passes_over_best
from shapes.target import BLOCK
from shapes.view import Shape, View

DIRECT, PIECES, MATRIX = range(3)
"""An operand is used where it lies, or staged by vector permutes, or staged by the copy of a matrix."""
OUT = 0
"""The result's place among the operands."""
_STAGE_ELEMENTS, _FULL_STAGES = 2048, 4
ALL_STAGES_BYTES = (_FULL_STAGES * _STAGE_ELEMENTS + MOST_OPERANDS * BLOCK) * 8

# Zen 3. Rows of LONG_ROW are never worth staging, and an array below _SMALL_ARRAY is not worth a table.
LONG_ROW = 512
_SMALL_ARRAY = 256
_TASK_ELEMENTS = 8192
_TRANSPOSED_ROWS, _FAR_TRANSPOSED_ROWS, _FAR_ELEMENTS = 32, 64, 2**19
"""In a large array each row and column is on a page of its own, so a task takes as much of both as it can."""
_COSTLY_STAGING = 0.4


@dataclass(frozen=True)
class MapAxis(Axis):
    by_operand: tuple[int, ...] = ()

    @property
    def strides(self) -> Shape:
        return self.by_operand

    @classmethod
    def of(cls, size: int, strides: Iterable[int]) -> Self:
        return cls(size, tuple(strides))


@dataclass(frozen=True)
class Access:
    """How the loop reaches one operand."""

    mode: int
    row_stride: int
    """Of what the loop sees, which is the stage unless the mode is DIRECT."""
    moves: int
    """1 if the loop moves along a row, 0 if the row is one value."""
    copy: MatrixCopy = MatrixCopy()
    permute: Spec | None = None
    """The code that stages `pieces`, or as many as the `last` run needs."""
    pieces: Pieces = Pieces()
    last: ShortRun = ShortRun()


@dataclass(frozen=True)
class Walk:
    kernel: str
    reason: str
    axes: tuple[MapAxis, ...]
    rows: Split
    run: Split
    accesses: tuple[Access, ...]
    cycles: float
    """Of walking and staging, for each output."""
    stage_bytes: int
    """Of each operand that is staged."""
    axes_after_run: int = 0


def _is_direct(operand: int, inner: MapAxis) -> bool:
    return inner.strides[operand] in ((1,) if operand == OUT else (0, 1))


def _run_access(view: View, axes: list[tuple[int, int]], last_turns: int) -> Access | None:
    """For a run over axes of (size, stride). None if the elements lie too far apart for permutes to pay."""
    strides = [axis.x for axis in merged(CopyAxis(size, x=stride) for size, stride in axes)]
    if strides in ([], [0], [1]):
        return Access(DIRECT, row_stride=0, moves=sum(strides))
    if any(abs(stride) >= BLOCK and passes_over_best(stride) for _, stride in axes):
        return None
    # Eight-byte items move as pairs of four-byte lanes, which every CPU can permute.
    words = max(view.item_bytes // 4, 1)
    in_lanes = all_fixed((*((size, stride * words) for size, stride in axes), (words, 1)))
    if sum((size - 1) * abs(stride) for size, stride in in_lanes) >= 2**31 - PIECE_LANES:
        return None
    pieces, (sizes, steps) = cut_pieces(in_lanes), zip(*in_lanes, strict=True)
    if 2 * pieces.count * words > prod(sizes) + 2:
        return None
    last = View((last_turns, *sizes[1:]), steps, "uint8")
    permute = spec("elementwise.pieces", f"uint{8 * view.item_bytes // words}")
    return Access(
        PIECES, 0, 1, permute=permute, pieces=pieces, last=ShortRun(last.size, *last.extent_bytes())
    )


def _fits_a_table(axis: MapAxis) -> bool:
    """A table fixes the sizes inside a run. There are few below a block, so those may each have one."""
    return axis.size < BLOCK or not passes_over_best(axis.size)


class Walker:
    """For the views of the result, and then of each source."""

    def __init__(self, views: Sequence[View], costs: Costs) -> None:
        self._views, self._operands, self._costs = views, range(len(views)), costs
        self._still = MapAxis(1, (0,) * len(views))
        self._stage_elements = (
            _STAGE_ELEMENTS * _FULL_STAGES // max(len(views), _FULL_STAGES) // BLOCK * BLOCK
        )
        self._stage_bytes = (self._stage_elements + BLOCK) * 8

    def _staged(self, inner: MapAxis) -> list[int]:
        return [operand for operand in self._operands if not _is_direct(operand, inner)]

    def _largest_stages(self, staged: list[int]) -> tuple[int, int]:
        """The elements and bytes of each, when these operands have all the room."""
        stage_bytes = ALL_STAGES_BYTES // len(staged) // LINE_BYTES * LINE_BYTES
        return stage_bytes // max(self._views[i].item_bytes for i in staged) - BLOCK, stage_bytes

    def _by_rows(self, axes: list[MapAxis], kernel: str, reason: str, most_rows: int = 0) -> Walk:
        """Walk the last two axes as matrices, copying those of an operand whose rows the loop cannot take."""
        *outer, rows, inner = [self._still, *axes][-max(len(axes), 2) :]
        staged = self._staged(inner)
        budget, stage_bytes = self._stage_elements if staged else _TASK_ELEMENTS, self._stage_bytes
        if most_rows == _FAR_TRANSPOSED_ROWS:
            budget, stage_bytes = self._largest_stages(staged)
        run = smaller(
            even_chunk(inner.size, budget // clamped(rows.size, 1, most_rows or 1), BLOCK), inner.size
        )
        height = even_chunk(rows.size, budget // run, 8 if most_rows and budget // run >= 8 else 1)
        accesses = []
        for operand, view in enumerate(self._views):
            own, in_stage = (rows.strides[operand], inner.strides[operand]), (run, 1)
            if operand in staged:
                strides = in_stage + own if operand == OUT else own + in_stage
                accesses.append(
                    Access(MATRIX, *in_stage, MatrixCopy(copier(view.dtype, view.dtype), *strides))
                )
            else:
                accesses.append(Access(DIRECT, *own))
        costs = self._costs
        row_cycles = costs.map_task / height + costs.map_row * (1 + smaller(run % BLOCK, 1))
        return Walk(
            kernel,
            reason,
            axes=(*outer, rows.chunked(height), inner.chunked(run)),
            rows=Split(rows.size, height),
            run=Split(inner.size, run),
            accesses=tuple(accesses),
            cycles=row_cycles / run + costs.copied_element * len(staged),
            stage_bytes=stage_bytes,
        )

    def _by_runs(self, axes: list[MapAxis], longest: int) -> Walk | None:
        """Join the inner axes into runs over which the result is contiguous."""
        if axes[-1].strides[OUT] != 1:
            return None
        first, unit = len(axes) - 1, 1
        while first and unit * axes[first].size <= longest // 2:
            if axes[first - 1].strides[OUT] != unit * axes[first].size or not _fits_a_table(axes[first]):
                break
            unit *= fixed(axes[first].size)
            first -= 1
        cut = axes[first]
        whole_vectors = BLOCK if unit * BLOCK <= longest else 1
        if passes_over_best(cut.size):
            chunk = max(longest // unit // whole_vectors, 1) * whole_vectors
        else:
            chunk = fixed(min(even_chunk(cut.size, longest // unit, whole_vectors), cut.size))
        if (used := smaller(chunk, cut.size)) * unit < 2 * BLOCK:
            return None
        run_axes = [replace(cut, size=chunk), *axes[first + 1 :]]
        accesses: list[Access] = []
        for operand, view in enumerate(self._views):
            moves = [(axis.size, axis.strides[operand]) for axis in run_axes]
            if not (access := _run_access(view, moves, last_chunk(cut.size, chunk))):
                return None
            accesses.append(access)
        staged = " and ".join(f"operand {i}" for i, access in enumerate(accesses) if access.mode == PIECES)
        chunks = [*axes[:first], self._still, cut.chunked(chunk)]

        def staging_cycles(fastest: MapAxis) -> float:
            """An operand is staged again only when it has moved."""
            pairs = zip(accesses, fastest.strides, strict=True)
            count = sum(access.pieces.count / (1 if stride else fastest.size) for access, stride in pairs)
            return self._costs.permuted_piece * count

        natural = chunks[-1] if chunks[-1].size > 1 or not first else chunks[first - 1]
        best = min(range(first), key=lambda index: staging_cycles(axes[index]), default=None)
        if moved := best is not None and staging_cycles(axes[best]) < 0.8 * staging_cycles(natural):
            natural = chunks.pop(best or 0)
            chunks.append(natural)
        return Walk(
            "staged",
            f"runs of {chunk * unit} outputs, with {staged or 'nothing'} staged in L1 by vector permutes",
            axes=tuple(chunks),
            rows=Split(1, 1),
            run=Split(cut.size * unit, chunk * unit),
            accesses=tuple(accesses),
            cycles=(self._costs.map_task / used + staging_cycles(natural) / chunk) / unit,
            stage_bytes=self._stage_bytes,
            axes_after_run=int(moved),
        )

    def _best_runs(self, axes: list[MapAxis]) -> Walk | None:
        """Where much is staged again and again, a run of another length may end where a pattern repeats."""
        longest = self._stage_elements
        usual = self._by_runs(axes, longest // 2)
        if usual is None or usual.cycles < _COSTLY_STAGING or turns(axes) < _TASK_ELEMENTS * 8:
            return usual
        others = (self._by_runs(axes, length) for length in (longest, longest // 4))
        return min([usual, *filter(None, others)], key=lambda walk: walk.cycles)

    def _transposed_axis(self, axes: list[MapAxis]) -> int | None:
        """An outer axis along which an operand is contiguous, though it is not along the inner one."""
        for operand in (*self._operands[1:], OUT):
            if not _is_direct(operand, axes[-1]) and axes[-1].size >= 8:
                for index, axis in enumerate(axes[:-1]):
                    if axis.strides[operand] == 1 and axis.size >= 8:
                        return index
        return None

    def choose(self, axes: list[MapAxis], *, wants_long_runs: bool) -> Walk:
        inner = axes[-1]
        direct = not self._staged(inner)
        if direct and len(axes) == 1:
            if all(inner.strides):
                return self._by_rows(axes, "contiguous", "every operand is one contiguous run")
            return self._by_rows(axes, "scalar", "one contiguous run, against a single value")
        if (index := self._transposed_axis(axes)) is not None:
            reordered = [*axes[:index], *axes[index + 1 : -1], axes[index], inner]
            if inner.strides[OUT] == 1 and len(self._staged(axes[index])) < len(self._staged(inner)):
                # One transpose of the result serves for all the sources.
                reordered[-2:] = inner, axes[index]
            reason = "an operand is transposed, and is staged by 8 x 8 register transposes"
            rows = _FAR_TRANSPOSED_ROWS if axes[index].size * inner.size > _FAR_ELEMENTS else _TRANSPOSED_ROWS
            return self._by_rows(reordered, "transposed", reason, rows)
        reason = f"rows of {inner.size}, in each of which an operand is contiguous or one value"
        walks = [self._by_rows(axes, "rows", reason)] if direct else []
        may_stage = turns(axes) > _SMALL_ARRAY and not (
            direct and (inner.size >= LONG_ROW or not _fits_a_table(inner))
        )
        if may_stage and (walk := self._best_runs(axes)):
            walks = [walk] if wants_long_runs else [*walks, walk]
        if walks:
            return min(walks, key=lambda walk: walk.cycles)
        if inner.size < 8:
            # Element by element, a short row is all overhead: walk the longest axis instead.
            longest = max(range(len(axes)), key=lambda index: axes[index].size)
            axes = [*axes[:longest], *axes[longest + 1 :], axes[longest]]
        return self._by_rows(axes, "strided", "scattered elements are staged in L1 one by one", 8)
