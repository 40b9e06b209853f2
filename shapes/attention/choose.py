"""Picks attention's kernel: the tile with the queries in its lanes, or for a few queries their own rows."""

from dataclasses import replace
from math import prod

from shapes import dtypes
from shapes.attention.job import (
    AttentionAxis,
    AttentionJob,
    AttentionKind,
    AttentionOperands,
    Panel,
    Problem,
    Staging,
    TiledJob,
    TiledOperands,
)
from shapes.axes import Split, merged, turns
from shapes.elementwise.map import contiguous
from shapes.integers import even_chunk, round_up, smaller
from shapes.layout.matrix import MatrixCopy, copier
from shapes.operands import WorkerScratch
from shapes.plan import Draft, Spec, spec
from shapes.target import BLOCK, Target
from shapes.tile.epilogue import EpilogueTypes, TileEpilogue
from shapes.tile.kind import TileKind, outer_tile
from shapes.tile.tables import Offsets, Row
from shapes.view import Shape, View

_FEWEST_TILED_QUERIES = 6
"""That share their keys. With fewer, most of the tile's lanes would be idle."""
_ROW_KEYS = 64
"""A chunk of k and v this long stays in L1 for all of a task's queries."""
_MOST_TILED_KEYS = 192
_TASKS_PER_CORE = 4
_FEWEST_KEYS_TO_TRANSPOSE_A_MASK = 256


def beats_two_products(keys: int, mask: Shape) -> bool:
    """The tile needs the mask transposed. With few keys that costs more than storing the scores would."""
    return keys >= _FEWEST_KEYS_TO_TRANSPOSE_A_MASK or prod(mask[-2:-1]) < _FEWEST_TILED_QUERIES


def _with_whole_rows(draft: Draft, view: View, dtype: str) -> View:
    """Both kernels read k and v where they lie, if their rows are contiguous and of the type of the sums."""
    if view.dtype == dtype and (view.strides[-1] == 1 or view.shape[-1] <= 1):
        return view
    *outer, _, _ = view.without_repeats().shape
    return contiguous(draft, replace(view, shape=(*outer, *view.shape[-2:])), dtype)


def _copy(source: str, destination: str, reads: tuple[int, ...], writes: tuple[int, ...]) -> MatrixCopy:
    """With the strides to the next row and column on each side."""
    return MatrixCopy(copier(source, destination), *reads, *writes)


def _staging_by_rows(problem: Problem, dtype: str) -> Staging:
    q, mask, out = problem.q, problem.mask, problem.out
    q_row, sums_row = (round_up(view.shape[-1], BLOCK) for view in (q, out))
    return Staging(
        q=replace(_copy(q.dtype, dtype, q.strides[-2:], (q_row, 1)), row_unit=BLOCK),
        mask=_copy(mask.dtype, dtype, mask.strides[-2:], (0, 1)) if mask else MatrixCopy(),
        out=_copy(dtype, out.dtype, (sums_row, 1), out.strides[-2:]),
    )


def _panel(problem: Problem, kind: TileKind) -> Panel:
    q, mask, out, dtype, lanes = problem.q, problem.mask, problem.out, kind.sums, (kind.columns, 1)
    staging = Staging(
        q=_copy(q.dtype, dtype, q.swapped().strides[-2:], lanes),
        mask=_copy(mask.dtype, dtype, mask.swapped().strides[-2:], lanes) if mask else MatrixCopy(),
        out=_copy(dtype, out.dtype, lanes[::-1], out.strides[-2:]),
    )
    return Panel(kind.columns, kind.spec, staging)


def _job(problem: Problem, dtype: str, heads: Split, queries: Split, keys: Split) -> AttentionJob:
    q, k, v, mask, out = problem.q, problem.k, problem.v, problem.mask, problem.out

    def stacked(view: View) -> View:
        return view.restrided(view.shape[:-2], view.strides[:-2])

    views = {"q": q, "k": k, "v": v, "mask": mask, "out": out}
    *outer, head = AttentionAxis.over(out.shape[:-2], **{n: v and stacked(v) for n, v in views.items()})
    mask_row, mask_column = mask.strides[-2:] if mask else (0, 0)
    query = AttentionAxis(queries.size, q=q.strides[-2], mask=mask_row, out=out.strides[-2])
    return AttentionJob(
        tasks=(*merged(outer), head.chunked(heads.chunk), query.chunked(queries.chunk)),
        heads=heads,
        queries=queries,
        keys=keys,
        head=head,
        query=query,
        key=AttentionAxis(keys.size, k=k.strides[-2], v=v.strides[-2], mask=mask_column),
        depth=q.shape[-1],
        value_depth=v.shape[-1],
        causal=problem.causal,
        scale=problem.scale,
        blind=problem.blind,
        zeroes_nans=problem.zeroes_nans,
        by_rows=_staging_by_rows(problem, dtype),
    )


def _operands(
    problem: Problem, job: AttentionJob, scratch: WorkerScratch, dtype: str, *, queries: int, rows: int
) -> AttentionOperands:
    """For tasks of up to that many `queries`, of which `rows` have their scores at one time."""
    scores = rows * round_up(job.keys.chunk, BLOCK)
    return AttentionOperands(
        q=problem.q,
        k=problem.k,
        v=problem.v,
        mask=problem.mask,
        out=problem.out,
        queries=scratch.array(queries * round_up(job.depth, BLOCK), dtype),
        scores=scratch.array(scores, dtype),
        staged_mask=problem.mask and scratch.array(scores, dtype),
        peaks=scratch.array(queries, dtype),
        totals=scratch.array(queries, dtype),
        sums=scratch.array(queries * round_up(job.value_depth, BLOCK), dtype),
    )


def _seen_keys(job: AttentionJob) -> float:
    """By the average query."""
    keys, queries = job.keys.size, job.queries.size
    return keys - smaller(queries, keys) / 2 if job.causal else keys


def _emit_rows(draft: Draft, problem: Problem, kind: AttentionKind) -> None:
    *outer, group, length, _ = problem.out.shape
    # Each query is computed alone, so this changes no bit.
    has_tasks_to_spare = prod(outer) >= _TASKS_PER_CORE * draft.target.cores
    heads, queries = Split(group, group if has_tasks_to_spare else 1), Split(length, length)
    job = _job(problem, kind.dtype, heads, queries, Split(problem.k.shape[-2], _ROW_KEYS))
    operands = _operands(problem, job, WorkerScratch(), kind.dtype, queries=heads.chunk * length, rows=1)
    costs, depths = draft.target.costs, job.depth + job.value_depth
    key_cycles = depths / costs.streamed_products_per_cycle + costs.softmax_element
    cycles = prod(outer) * group * length * (_seen_keys(job) * key_cycles + costs.product_part)
    draft.run(spec("attention.rows", kind), job, operands, tasks=turns(job.tasks), cycles=cycles)
    draft.choose("attention.rows", "few queries share their keys: each takes dot products along k's rows")


def _tile(target: Target, dtype: str) -> TileKind:
    """A panel always fills it, since spare lanes hold zeros."""
    return replace(outer_tile(target, EpilogueTypes(dtype, dtype, dtype, dtype)), unrolled=True)


def _tiled_body(kind: AttentionKind, tile: TileKind) -> Spec:
    """Its vectors divide the narrowest panel."""
    return spec("attention.tiled", kind, tile.for_last_pass(1).columns)


def _emit_tiled(draft: Draft, problem: Problem, kind: AttentionKind) -> None:
    target, dtype, (*_, group, length, _) = draft.target, kind.dtype, problem.out.shape
    tile = _tile(target, dtype)
    heads = Split(group, even_chunk(group, tile.columns // length))
    queries = Split(length, min(length, tile.columns))
    widest, last = tile.for_last_pass(heads.chunk * queries.chunk), tile.for_last_pass(heads.chunk * length)
    fitting = target.l1_bytes * 3 // 4 // (widest.columns * dtypes.ITEM_BYTES[dtype])
    count = problem.k.shape[-2]
    keys = Split(count, even_chunk(count, min(fitting, _MOST_TILED_KEYS), tile.shape.rows))
    may_redo = problem.causal or kind.mask == "hiding" or problem.zeroes_nans
    shared = _job(problem, dtype, heads, queries, keys)
    job = TiledJob(
        **vars(shared),
        panel=_panel(problem, widest),
        last_panel=_panel(problem, last),
        mask_by_key=not (shared.query.mask or (heads.chunk > 1 and shared.head.mask)),
        epilogue=TileEpilogue(),
        redo=spec("attention.rows", kind) if may_redo else None,
    )
    scratch = WorkerScratch()
    operands = TiledOperands(
        **vars(_operands(problem, job, scratch, dtype, queries=widest.columns, rows=widest.columns)),
        positions=scratch.array(widest.columns, dtype),
        key_rows=scratch.table(keys.chunk, Row),
        value_rows=scratch.table(job.value_depth, Row),
        key_depth=scratch.table(job.depth // BLOCK + 1, Offsets),
        value_depth=scratch.table(1, Offsets),
    )
    costs, depths = target.costs, job.depth + job.value_depth
    key_cycles = depths / target.products_per_cycle(dtype) + costs.softmax_element
    cycles = (
        turns(job.tasks) * widest.columns * (_seen_keys(job) * key_cycles + depths * costs.copied_element)
    )
    draft.run(_tiled_body(kind, tile), job, operands, tasks=turns(job.tasks), cycles=cycles)
    draft.choose(
        "attention.tiled",
        f"{heads.chunk * queries.chunk} queries in the lanes meet {smaller(keys.chunk, count)} keys at a time"
        + ", and none past the last that they see" * problem.causal,
    )
    draft.note(f"tile: {widest}")


def emit_attention(draft: Draft, problem: Problem) -> None:
    dtype, mask = dtypes.working(problem.out.dtype), problem.mask
    kind = AttentionKind(dtype, "none" if mask is None else "hiding" if mask.dtype == "bool" else "added")
    k, v = (_with_whole_rows(draft, view, dtype) for view in (problem.k, problem.v))
    emit = _emit_tiled if prod(problem.out.shape[-3:-1]) >= _FEWEST_TILED_QUERIES else _emit_rows
    emit(draft, replace(problem, k=k, v=v), kind)
    tile = _tile(draft.target, dtype)
    widths = (width.spec for width in tile.widths())
    draft.siblings = spec("attention.rows", kind), _tiled_body(kind, tile), *widths
