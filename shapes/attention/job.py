"""What attention's planner is given, and the job and operands that its two kernels share."""

from dataclasses import dataclass
from typing import Literal

from shapes.axes import Axis, Split
from shapes.layout.matrix import MatrixCopy
from shapes.operands import Input, Operands, Result, Scratch
from shapes.plan import Spec
from shapes.tile.epilogue import TileEpilogue
from shapes.tile.tables import DepthTable, RowTable
from shapes.view import View


@dataclass(frozen=True)
class Problem:
    """Each view is (..., shared heads, group, rows, columns). k and v have a group of 1, and broadcast."""

    q: View
    k: View
    v: View
    mask: View | None
    out: View
    causal: bool
    scale: float
    blind: float
    zeroes_nans: bool


@dataclass(frozen=True)
class AttentionKind:
    dtype: str
    """Of k, v and all the sums."""
    mask: Literal["none", "added", "hiding"]


@dataclass(frozen=True)
class AttentionOperands(Operands):
    q: Input
    k: Input
    v: Input
    mask: Input
    out: Result
    queries: Scratch
    """The task's part of q, times the scale."""
    scores: Scratch
    """For one chunk of the keys, and then their exponentials."""
    staged_mask: Scratch
    peaks: Scratch
    """Each query's highest score so far. Its `totals` and `sums` are relative to that."""
    totals: Scratch
    sums: Scratch
    """The weighted values so far."""


@dataclass(frozen=True)
class TiledOperands(AttentionOperands):
    positions: Scratch
    """For each lane, how many more keys it sees than the task's first query."""
    key_rows: RowTable
    value_rows: RowTable
    key_depth: DepthTable
    value_depth: DepthTable


@dataclass(frozen=True)
class AttentionAxis(Axis):
    q: int = 0
    k: int = 0
    v: int = 0
    mask: int = 0
    out: int = 0


@dataclass(frozen=True)
class Staging:
    """The copies between one head's operands and the scratch."""

    q: MatrixCopy
    mask: MatrixCopy
    out: MatrixCopy


@dataclass(frozen=True)
class AttentionJob:
    """A task is a turn of `tasks`: (batch axes and shared heads, chunks of `heads`, chunks of `queries`)."""

    tasks: tuple[AttentionAxis, ...]
    heads: Split
    """Those that share one head of k and v."""
    queries: Split
    keys: Split
    head: AttentionAxis
    """This and the next two are the strides to the next head, query and key."""
    query: AttentionAxis
    key: AttentionAxis
    depth: int
    value_depth: int
    causal: bool
    scale: float
    blind: float
    """The result of a query that sees no key."""
    zeroes_nans: bool
    """Whether a query whose softmax is NaN takes weights of 0 instead. It is not for hidden keys."""
    by_rows: Staging
    """Gives each query a row of whole blocks in the scratch, and stages one query's row of the mask."""


@dataclass(frozen=True)
class Panel:
    """A task's queries side by side, one in each of the tile's `columns`."""

    columns: int
    tile: Spec
    staging: Staging


@dataclass(frozen=True)
class TiledJob(AttentionJob):
    panel: Panel
    last_panel: Panel
    """A narrower one, for what whole panels leave."""
    mask_by_key: bool
    """Whether all of a task's queries have the same mask, so that one row of it is staged."""
    epilogue: TileEpilogue
    """The tile reads one, though it leaves all its sums unfinished."""
    redo: Spec | None
    """The body that takes any task whose results are not all finite, where a NaN may need undoing."""
