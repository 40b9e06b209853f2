"""Chooses how an elementwise formula walks its operands.

Every pattern ends in one loop, over rows whose operands are each contiguous or a single value. An operand
that is neither is first staged, a few thousand bytes at a time, in a buffer that stays in L1.
"""

from dataclasses import dataclass, replace

from shapes import dtypes
from shapes.activation import Parameters
from shapes.axes import Axis, Split, merged, turns
from shapes.elementwise.pieces import PIECE_LANES, Pieces, cut_pieces, run_offsets
from shapes.integers import even_chunk
from shapes.plan import Spec, spec
from shapes.reorder import MatrixSteps, matrix_copy
from shapes.target import BLOCK
from shapes.view import View

DIRECT, PIECES, MATRIX = range(3)
STAGE_ELEMENTS = 2048
MAX_OPERANDS = 3
_LONG_FORMULAS = {"exp", "erf", "tanh", "sigmoid", "gelu", "gelu_tanh", "silu", "mish"}

# Zen 3. Rows of LONG_ROW are never worth staging, and an array below _SMALL_ARRAY is not worth a table.
LONG_ROW = 512
_SMALL_ARRAY = 256
_RUN_ELEMENTS = 1024
_TASK_ELEMENTS = 8192
_TRANSPOSED_ROWS = 32
_BLOCK_CYCLES = 50
_ROW_CYCLES = 3.5
_PIECE_CYCLES = 2.7
_MATRIX_CYCLES = 0.5
_COSTLY_STAGING = 0.4


@dataclass(frozen=True)
class Access:
    """How the loop reaches one operand."""

    mode: int
    item_bytes: int
    row_step: int
    """Of what the loop sees, which is the stage unless the mode is DIRECT."""
    moves: int
    """1 if the loop moves along a row, 0 if the row is one value."""
    stager: Spec | None = None
    steps: MatrixSteps = MatrixSteps()
    pieces: Pieces = Pieces()
    last_pieces: Pieces = Pieces()


@dataclass(frozen=True)
class MapJob:
    """Axis number `row_axis` counts chunks of `rows`, and the next one chunks of `run`."""

    axes: tuple[Axis, ...]
    row_axis: int
    streams: bool
    rows: Split
    run: Split
    sources: tuple[Access, ...]
    out: Access
    parameters: Parameters
    loop: Spec


@dataclass(frozen=True)
class Walk:
    kernel: str
    reason: str
    axes: tuple[Axis, ...]
    rows: Split
    run: Split
    accesses: dict[str, Access]
    cycles: float
    """Of walking and staging, for each output."""
    axes_after_run: int = 0


@dataclass(frozen=True)
class LoopKind:
    """Applies `formula` in `dtype`, then `activation`, and rounds once to `stored`."""

    formula: str
    sources: tuple[str, ...]
    moves: tuple[int, ...]
    """For each source, 1 if it is contiguous along a row, and 0 if a row is one value."""
    dtype: str
    activation: str
    stored: str
    streams: bool = False
    """Store past the caches, which a result this large would only flush."""

    @property
    def is_long(self) -> bool:
        """Whether it is a long chain of instructions, each of which waits for the last."""
        return bool(_LONG_FORMULAS & {self.formula, self.activation})

    @property
    def spec(self) -> Spec:
        if self.formula == self.activation == "identity" and self.sources == (self.stored,):
            bits = dtypes.bit_pattern(self.stored)
            return spec("map_loop", replace(self, sources=(bits,), dtype=bits, stored=bits))
        return spec("map_loop", self)


def _is_direct(role: str, inner: Axis) -> bool:
    return getattr(inner, role) in ((1,) if role == "out" else (0, 1))


def _by_rows(axes: list[Axis], views: dict[str, View], kernel: str, reason: str, most_rows: int = 0) -> Walk:
    """Walk the last two axes as matrices, copying those of an operand whose rows the loop cannot take."""
    *outer, rows, inner = [Axis(), Axis(), *axes][-max(len(axes), 2) :]
    staged = [role for role in views if not _is_direct(role, inner)]
    budget = STAGE_ELEMENTS if staged else _TASK_ELEMENTS
    run = min(even_chunk(inner.size, budget // max(min(most_rows, rows.size), 1), BLOCK), inner.size)
    height = even_chunk(rows.size, budget // run, 8 if most_rows and budget // run >= 8 else 1)
    accesses = {}
    for role, view in views.items():
        row_step, step = getattr(rows, role), getattr(inner, role)
        if role in staged:
            steps = MatrixSteps(run, 1, row_step, step) if role == "out" else MatrixSteps(row_step, step, run)
            accesses[role] = Access(
                MATRIX, view.item_bytes, run, 1, matrix_copy(view.dtype, view.dtype), steps
            )
        else:
            accesses[role] = Access(DIRECT, view.item_bytes, row_step, step)
    chunks = (*outer, rows.chunked(height), inner.chunked(run))
    cycles = (_BLOCK_CYCLES / height + _ROW_CYCLES * (2 if run % BLOCK else 1)) / run + _MATRIX_CYCLES * len(
        staged
    )
    return Walk(kernel, reason, chunks, Split(rows.size, height), Split(inner.size, run), accesses, cycles)


def _run_access(view: View, axes: list[tuple[int, int]], last_turns: int) -> Access | None:
    """None if the operand's elements lie too far apart for permutes to pay."""
    steps = [axis.x for axis in merged(Axis(size, x=step) for size, step in axes)]
    if steps in ([], [0], [1]):
        return Access(DIRECT, view.item_bytes, 0, sum(steps))
    # Eight-byte items move as pairs of four-byte lanes, which every CPU can permute.
    words = max(view.item_bytes // 4, 1)
    offsets = run_offsets([*((size, step * words) for size, step in axes), (words, 1)])
    if max(map(abs, offsets)) >= 2**31 - PIECE_LANES:
        return None
    pieces = cut_pieces(offsets)
    if 2 * pieces.count * words > len(offsets) + 2:
        return None
    last = (
        pieces if last_turns == axes[0][0] else cut_pieces(offsets[: len(offsets) // axes[0][0] * last_turns])
    )
    stager = spec("gather_pieces", f"uint{8 * view.item_bytes // words}")
    return Access(PIECES, view.item_bytes, 0, 1, stager, pieces=pieces, last_pieces=last)


def _by_runs(axes: list[Axis], views: dict[str, View], longest: int) -> Walk | None:
    """Join the inner axes into runs over which the result is contiguous."""
    if axes[-1].out != 1:
        return None
    first, unit = len(axes) - 1, 1
    while first and unit * axes[first].size <= longest // 2:
        if axes[first - 1].out != unit * axes[first].size:
            break
        unit *= axes[first].size
        first -= 1
    cut = axes[first]
    whole_vectors = BLOCK if unit * BLOCK <= longest else 1
    chunk = min(even_chunk(cut.size, longest // unit, whole_vectors), cut.size)
    if chunk * unit < 2 * BLOCK:
        return None
    run_axes = [replace(cut, size=chunk), *axes[first + 1 :]]
    accesses = {}
    for role, view in views.items():
        moves = [(axis.size, getattr(axis, role)) for axis in run_axes]
        access = _run_access(view, moves, cut.size % chunk or chunk)
        if access is None:
            return None
        accesses[role] = access
    staged = " and ".join(role for role, access in accesses.items() if access.mode == PIECES)
    reason = f"runs of {chunk * unit} outputs, with {staged or 'nothing'} staged in L1 by vector permutes"
    chunks = [*axes[:first], Axis(), cut.chunked(chunk)]

    def staging_cycles(fastest: Axis) -> float:
        """An operand is staged again only when it has moved."""
        counts = [
            a.pieces.count / (1 if getattr(fastest, role) else fastest.size) for role, a in accesses.items()
        ]
        return _PIECE_CYCLES * sum(counts)

    natural = chunks[-1] if chunks[-1].size > 1 or not first else chunks[first - 1]
    best = min(range(first), key=lambda index: staging_cycles(axes[index]), default=None)
    if moved := best is not None and staging_cycles(axes[best]) < 0.8 * staging_cycles(natural):
        natural = chunks.pop(best or 0)
        chunks.append(natural)
    cycles = (_BLOCK_CYCLES + staging_cycles(natural)) / (chunk * unit)
    run = Split(cut.size * unit, chunk * unit)
    return Walk("staged", reason, tuple(chunks), Split(1, 1), run, accesses, cycles, int(moved))


def _best_runs(axes: list[Axis], views: dict[str, View]) -> Walk | None:
    """Where much is staged again and again, a run of another length may end where a pattern repeats."""
    usual = _by_runs(axes, views, _RUN_ELEMENTS)
    if usual is None or usual.cycles < _COSTLY_STAGING or turns(axes) < _TASK_ELEMENTS * 8:
        return usual
    others = (_by_runs(axes, views, longest) for longest in (STAGE_ELEMENTS, _RUN_ELEMENTS // 2))
    return min([usual, *filter(None, others)], key=lambda walk: walk.cycles)


def _transposed_axis(axes: list[Axis], views: dict[str, View]) -> int | None:
    """An outer axis along which an operand is contiguous, though it is not along the inner one."""
    for role in views:
        if not _is_direct(role, axes[-1]) and axes[-1].size >= 8:
            for index, axis in enumerate(axes[:-1]):
                if getattr(axis, role) == 1 and axis.size >= 8:
                    return index
    return None


def choose_walk(axes: list[Axis], views: dict[str, View], wants_long_runs: bool) -> Walk:
    inner = axes[-1]
    direct = all(_is_direct(role, inner) for role in views)
    if direct and len(axes) == 1:
        if all(getattr(inner, role) for role in views):
            return _by_rows(axes, views, "contiguous", "every operand is one contiguous run")
        return _by_rows(axes, views, "scalar", "one contiguous run, against a single value")
    rows = f"rows of {inner.size}, in each of which an operand is contiguous or one value"
    if (index := _transposed_axis(axes, views)) is not None:
        reordered = [*axes[:index], *axes[index + 1 : -1], axes[index], inner]
        reason = "an operand is transposed, and is staged in L1 by 8 x 8 register transposes"
        return _by_rows(reordered, views, "transposed", reason, _TRANSPOSED_ROWS)
    walks = [_by_rows(axes, views, "rows", rows)] if direct else []
    if (
        turns(axes) > _SMALL_ARRAY
        and not (direct and inner.size >= LONG_ROW)
        and (walk := _best_runs(axes, views))
    ):
        walks = [walk] if wants_long_runs else [*walks, walk]
    if walks:
        return min(walks, key=lambda walk: walk.cycles)
    if inner.size < 8:
        # Element by element, a short row is all overhead: walk the longest axis instead.
        longest = max(range(len(axes)), key=lambda index: axes[index].size)
        axes = [*axes[:longest], *axes[longest + 1 :], axes[longest]]
    return _by_rows(axes, views, "strided", "scattered elements are staged in L1 one by one", 8)
