"""Products on the register tile: what is packed, and how the work is blocked for the caches."""

from dataclasses import dataclass, replace

from shapes import dtypes
from shapes.axes import Split, imbalance, turns
from shapes.integers import ceil_div, cheapest, clamped, even_chunk, larger, odd_multiple, round_up, smaller
from shapes.layout.matrix import PAIRS, MatrixCopy, copier
from shapes.layout.reorder import pack_panels
from shapes.matmul.job import Depth, EndedTiledOperands, Left, Right, TiledJob, TiledOperands
from shapes.matmul.problem import Nest, Product, ProductAxis, nest_of
from shapes.operands import LINE_BYTES, WorkerScratch
from shapes.plan import Draft, Spec, spec
from shapes.sharing import BLOCKING_CORES, best_slicing, part_counts, task_count
from shapes.symbolic.size import present
from shapes.target import BLOCK, Target
from shapes.tile.epilogue import ADJACENT, Columns, TileEpilogue, for_tile
from shapes.tile.kind import DOT_COLUMNS, TileKind, dot_tile, outer_tile, passes_over
from shapes.tile.tables import Offsets, Row
from shapes.view import View

# Zen 3.
_DOT_DEPTH, _WIDE_DOT_DEPTH = 32, 192
_MOST_ROWS = 1024
_PAIRS_DEPTH = 8
_SMALL_PRODUCT = 2**21
_PACKS_A_FROM_COLUMNS = 128
_PACKS_B_FROM_TILES = 4


@dataclass(frozen=True)
class Scheme:
    kernel: str
    reason: str
    kind: TileKind
    depth_chunk: int
    right: Right | None = None
    """If b is packed already."""
    granule: int = BLOCK
    """A chunk of the depth is a multiple of it."""

    @property
    def unit(self) -> int:
        return {"dot": BLOCK, "pairs": 2}.get(self.kind.product, 1)


def is_narrow_and_deep(nest: Nest) -> bool:
    """A dot product ends by adding its lanes, which a shallow one repays only if its columns are very few."""
    columns, depth = nest.columns.size, nest.depth
    if depth.a != 1 or columns > 2 * DOT_COLUMNS:
        return False
    return depth.size >= (_DOT_DEPTH if columns <= DOT_COLUMNS else _WIDE_DOT_DEPTH)


def wants_dot(nest: Nest, target: Target, constant_b: bool) -> bool:
    """With few columns a vector would be mostly empty; with few rows, transposing b would cost the most."""
    if nest.depth.size < _DOT_DEPTH or nest.depth.a != 1:
        return False
    few_rows = nest.depth.b == 1 and nest.row_count <= (1 if constant_b else target.tile.rows)
    return few_rows or (is_narrow_and_deep(nest) and (nest.columns.size <= DOT_COLUMNS or not constant_b))


def _choose(product: Product, nest: Nest, target: Target) -> Scheme:
    a, b, types = product.a, product.b, product.types
    rows, columns, depth = nest.row_count, nest.columns.size, nest.depth.size
    if wants_dot(nest, target, b.constant) and nest.depth.b == 1:
        kind = dot_tile(target, types, a=a.dtype, b=b.dtype, rows=rows, columns=columns)
        kernel = "matmul.vector" if 1 in (rows, columns) else "matmul.narrow"
        chunk = target.l1_bytes // 2 // (kind.columns * b.item_bytes) if rows > kind.shape.rows else 4096
        return Scheme(kernel, "a thin result: the summed axis takes the lanes", kind, chunk)
    kind = outer_tile(target, types)
    kind = outer_tile(target, types, smaller(kind.shape.vectors, ceil_div(columns, kind.shape.lanes)))
    # A panel may spill from L1, since L2 keeps up with the tile; stopping to store partial sums costs more.
    chunk = target.l1_bytes * 3 // 2 // LINE_BYTES // (1 if kind.shape.vectors == 1 else 2)
    pairable = (
        a.dtype == b.dtype == "bfloat16" and depth >= _PAIRS_DEPTH and (nest.columns.b == 1 or b.constant)
    )
    if target.bf16_dot and pairable and types.sums == "float32":
        pairs = replace(kind, product="pairs", a="uint32", b="uint32")
        return Scheme(
            "matmul.bf16_pairs", "the CPU's bfloat16 dot product, on packed pairs", pairs, 2 * chunk
        )
    if nest.batch and rows * columns * depth <= _SMALL_PRODUCT:
        return Scheme("matmul.batched", "many small products, each done whole by one worker", kind, chunk)
    return Scheme("matmul.tiled", "a part of a stays in L2, and meets one panel of b at a time", kind, chunk)


def _packs_a(a: View, nest: Nest, kind: TileKind) -> bool:
    # Rows a multiple of a page apart, or elements far apart, fight over cache sets when read many times.
    conflicts = nest.depth.a != 1 or (nest.rows.a * a.item_bytes % 4096 == 0 and nest.row_count > 1)
    rereads = nest.columns.size >= _PACKS_A_FROM_COLUMNS
    return kind.product != "dot" and (a.dtype != kind.a or (conflicts and rereads))


def _splits(a: View, nest: Nest, kind: TileKind, target: Target, depth: Depth) -> tuple[Split, ...]:
    """Chunks of stack, rows and columns that fit L2, and keep the busiest core least busy."""
    columns, sum_bytes = nest.columns.size, dtypes.ITEM_BYTES[kind.sums]
    a_bytes = dtypes.ITEM_BYTES[kind.a] if kind.byte_group else sum_bytes
    most_rows = clamped(target.l2_bytes * 3 // 8 // (depth.chunk * a_bytes), kind.shape.rows, _MOST_ROWS)
    most_columns = columns
    if nest.total_depth > depth.chunk:
        most_columns = 2 * target.l2_bytes // (smaller(most_rows, nest.row_count) * sum_bytes)
    outer = Split(max(depth.parts.parts, 1) * turns(nest.batch), 1)
    cycles = nest.products / target.products_per_cycle(kind.sums)
    cores = BLOCKING_CORES if cycles > target.costs.parallel_phase / 8 else 1
    fewest_rows, fewest_columns = (
        ceil_div(nest.row_count, most_rows),
        ceil_div(columns, larger(most_columns, 1)),
    )
    candidates: list[tuple[float, tuple[Split, ...]]] = []
    for row_parts in part_counts(fewest_rows, cores):
        budget = ceil_div(nest.row_count, row_parts)
        rows = Split(nest.rows.size, even_chunk(nest.rows.size, budget))
        stack = Split(nest.stack.size, even_chunk(nest.stack.size, budget // rows.chunk))
        for column_parts in part_counts(fewest_columns, cores):
            across = Split(columns, round_up(ceil_div(columns, column_parts), kind.columns))
            height = stack.chunk * rows.chunk
            # Each task reads its own a and b from beyond L2.
            cost = kind.rows_cost(height, target.costs) / height + 4 / height + 4 / across.chunk
            cost *= imbalance([outer, stack, rows, across], cores)
            candidates.append((cost, (stack, rows, across)))
    stack, rows, across = cheapest(candidates)[1]
    if cores > 1:
        # With few rows, reading b takes longer than multiplying by it.
        tasks = task_count(larger(cycles, nest.products / nest.row_count / 4), target)
        # A task of several chunks of depth packs all its a again.
        repacks = nest.total_depth > depth.chunk and _packs_a(a, nest, kind)
        others = outer.size * stack.parts * rows.parts
        across = across.finer(tasks, others, kind.columns, repacks * _PACKS_A_FROM_COLUMNS)
    return stack, rows, across


def _packed_once(draft: Draft, product: Product, kind: TileKind) -> tuple[Nest, View, Right]:
    """Pack all of b in a phase of its own. The nest that is returned walks the packed form."""
    pairs = kind.product == "pairs"

    def pack(once: Draft, b: View) -> tuple[View]:
        own = replace(b, shape=(*b.without_repeats().shape[:-2], *b.shape[-2:]))
        return (pack_panels(once, own, kind.columns, "bfloat16" if pairs else kind.b, pairs=pairs),)

    (packed,) = draft.pack(product.b, pack)
    batch = (
        0 if size == 1 else stride
        for size, stride in zip(packed.shape[1:-2], packed.strides[1:], strict=False)
    )
    panel = packed.restrided(product.b.shape, (*batch, *packed.strides[-2:]))
    draft.note("b is packed into panels once" + (", and kept" if product.b.constant else ""))
    return (
        nest_of(replace(product, b=panel)),
        packed,
        Right(next_pass=packed.strides[0], stride=kind.columns, prefetches=True),
    )


def _left(a: View, nest: Nest, kind: TileKind, depth: Depth) -> Left:
    if not _packs_a(a, nest, kind):
        return Left(nest.depth.a * depth.unit)
    row = odd_multiple(ceil_div(depth.chunk, depth.unit), BLOCK)
    code = copier(a.dtype, a.dtype if kind.product == "pairs" else kind.a)
    # An odd depth of pairs ends in a zero.
    return Left(1, MatrixCopy(code, nest.rows.a, nest.depth.a, row * depth.unit, row_unit=depth.unit), row)


def _right(b: View, nest: Nest, kind: TileKind, target: Target, *, fills_vectors: bool) -> Right:
    """How the tile reads a b that no phase has packed."""
    stride = nest.depth.b * (BLOCK if kind.product == "dot" else 1)
    in_place = Right(next_pass=kind.columns * nest.columns.b, stride=stride, column=nest.columns.b)
    small = abs(nest.depth.size * nest.depth.b) * b.item_bytes <= target.l1_bytes
    # The tile is faster on a packed panel, which pays for the copy after a few tiles.
    small &= nest.depth.b == kind.columns or nest.row_count < _PACKS_B_FROM_TILES * kind.shape.rows
    if kind.product == "dot" or (small and fills_vectors and nest.columns.b == 1 and b.dtype == kind.b):
        return in_place
    code = PAIRS if kind.product == "pairs" else copier(b.dtype, kind.b)
    packing = MatrixCopy(code, nest.depth.b, nest.columns.b, kind.columns, row_unit=kind.columns)
    return replace(in_place, stride=kind.columns, packing=packing)


def _tile_epilogue(product: Product, nest: Nest, kind: TileKind) -> TileEpilogue:
    def columns(name: str) -> Columns:
        moves, by_stack, by_row = (getattr(axis, name) for axis in (nest.columns, nest.stack, nest.rows))
        return Columns(
            bool(getattr(product.epilogue, name)), moves, BLOCK * moves, by_row=bool(by_stack or by_row)
        )

    epilogue = for_tile(
        product.epilogue, kind.sums, out=ADJACENT, bias=columns("bias"), residual=columns("residual")
    )
    return replace(epilogue, scattered=nest.columns.size > kind.columns)


def _operands(product: Product, b: View, job: TiledJob, kind: TileKind) -> TiledOperands:
    scratch, height, depth = WorkerScratch(), job.stack.chunk * job.rows.chunk, job.depth
    resumes = bool(job.summed) or depth.parts.size > depth.chunk
    sums = height * ceil_div(job.columns.chunk, kind.columns) * max(kind.columns, DOT_COLUMNS)
    operands = TiledOperands(
        a=product.a,
        b=b,
        bias=product.epilogue.bias,
        residual=product.epilogue.residual,
        out=product.out,
        rows=scratch.table(height, Row),
        depth=scratch.table(depth.in_bursts * depth.chunk // BLOCK + 1, Offsets),
        packed_a=scratch.array(height * job.a.packed_row, kind.a),
        packed_b=scratch.array(bool(job.b.packing.code) * depth.chunk * kind.columns, kind.b),
        partial=scratch.array(resumes * sums, kind.sums),
    )
    end = product.epilogue.ended
    return EndedTiledOperands(**vars(operands), sources=end.sources) if end else operands


def _siblings(kind: TileKind) -> tuple[Spec, ...]:
    """The tiles that any other number of columns could need."""
    return tuple(
        replace(tile, unrolled=unrolled).spec for tile in kind.widths() for unrolled in (False, True)
    )


def emit_tiled(draft: Draft, product: Product, sums: ProductAxis, scheme: Scheme | None = None) -> None:
    """`sums` cuts the depth into that many parts, whose sums are stored `sums.out` apart."""
    target, b, nest = draft.target, product.b, nest_of(product)
    scheme = scheme or _choose(product, nest, target)
    kind, is_dot = scheme.kind, scheme.kind.product == "dot"
    cut = Split(nest.depth.size, round_up(ceil_div(nest.depth.size, sums.size), BLOCK) or 1)
    chunk = even_chunk(cut.chunk, scheme.depth_chunk, scheme.granule)
    depth = Depth(nest.depth, cut, chunk, unit=scheme.unit, has_tail=is_dot)
    stack, rows, columns = _splits(product.a, nest, kind, target, depth)
    height, left = stack.chunk * rows.chunk, _left(product.a, nest, kind, depth)
    shared = b.constant or stack.parts * rows.parts > 1 or any(axis.b == 0 for axis in nest.batch)
    whole_depth = sums.size == 1 and nest.total_depth == b.shape[-2] and not nest.summed
    if scheme.right:
        right, overlap = scheme.right, 0
    elif shared and whole_depth and b.size and not is_dot:
        nest, b, right = _packed_once(draft, product, kind)
        overlap = 0
    else:
        # The last pass may overlap only columns of its own task.
        in_last_task = columns.size - (columns.parts - 1) * columns.chunk
        fills_vectors = in_last_task >= kind.for_last_pass(columns.size).columns
        right = _right(b, nest, kind, target, fills_vectors=fills_vectors)
        overlap = (kind.covered(columns.size) - columns.size) * fills_vectors
    in_bursts = kind.is_dense and left.stride == 1 and ceil_div(nest.depth.size, depth.unit) >= BLOCK
    sum_axis = replace(nest.depth.chunked(cut.chunk), size=max(cut.parts, 1), out=sums.out)
    assert sum_axis.size == sums.size
    across = replace(nest.columns.chunked(columns.chunk), b=columns.chunk // kind.columns * right.next_pass)
    parts = sum_axis, *nest.batch, nest.stack.chunked(stack.chunk), nest.rows.chunked(rows.chunk), across
    traffic = (product.a.size + product.b.size + product.out.size) / 4
    cycles = (
        nest.products / target.products_per_cycle(kind.sums)
        + traffic
        + target.costs.product_part * turns(parts)
    )
    # A slice has at least a tile's rows. One that packs its own b pays about as much again for that.
    units = smaller(stack.chunk if stack.chunk > 1 else rows.chunk, ceil_div(height, kind.shape.rows))
    b_bytes = nest.total_depth / sums.size * columns.chunk * b.item_bytes * (1 + bool(right.packing.code))
    slices = best_slicing(target, cycles, turns(parts), units, shared_bytes=b_bytes).slices
    epilogue = _tile_epilogue(product, nest, kind)
    job = TiledJob(
        parts=parts,
        stack=stack,
        rows=rows,
        columns=columns,
        slices=slices,
        stack_axis=nest.stack,
        row_axis=nest.rows,
        summed=nest.summed,
        depth=replace(depth, axis=nest.depth, in_bursts=in_bursts),
        a=left,
        b=right,
        passes=passes_over(
            kind, columns.size + overlap, epilogue, burst_stride=right.stride if in_bursts else None
        ),
        epilogue=epilogue,
        overlap=overlap,
    )
    draft.run(
        spec("matmul.tiled"),
        job,
        _operands(product, b, job, kind),
        tasks=turns(parts) * slices,
        cycles=cycles,
    )
    if not (product.b.constant or is_dot or kind.ending):
        draft.siblings = _siblings(kind)
    if not overlap:
        draft.allow_overwriting(product.epilogue.residual)
    draft.choose(scheme.kernel, scheme.reason)
    sizes = f"({nest.row_count} x {nest.total_depth}) @ ({nest.total_depth} x {columns.size})"
    draft.note(f"{turns(nest.batch)} x {sizes}; {job.passes}")
    part = f"{height} rows x {columns.chunk} columns, {depth.chunk} deep at a time"
    draft.note(f"{slices} tasks to a part of {part}" if present(slices) > 1 else f"tasks of {part}")
