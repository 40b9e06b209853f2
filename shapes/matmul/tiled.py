"""Products on the register tile: what is packed, and how the work is blocked for the caches."""

from dataclasses import dataclass, replace

from shapes import dtypes
from shapes.axes import Axis, Split, imbalance, turns
from shapes.integers import ceil_div, even_chunk, round_up
from shapes.matmul.job import Depth, Left, Packer, Passes, ProductJob, Right
from shapes.matmul.problem import Nest, Product, nest_of
from shapes.plan import LINE_BYTES, PARALLEL_CYCLES, Draft, spec
from shapes.reorder import MatrixSteps, matrix_copy, pack_panels
from shapes.sharing import BLOCKING_CORES, best_slicing, task_count
from shapes.target import BLOCK, Target
from shapes.tiling import (
    DOT_COLUMNS,
    ROW_BYTES,
    Columns,
    TileKind,
    dot_tile,
    make_epilogue,
    outer_tile,
    tile_rows_cost,
)
from shapes.view import View

# Zen 3.
_DOT_DEPTH = 32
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

    @property
    def unit(self) -> int:
        return {"dot": BLOCK, "pairs": 2}.get(self.kind.product, 1)


def wants_dot(nest: Nest, target: Target, constant_b: bool) -> bool:
    """With few columns a vector would be mostly empty; with few rows, transposing b would cost the most."""
    if nest.depth.size < _DOT_DEPTH or nest.depth.x != 1:
        return False
    few_rows = nest.depth.y == 1 and nest.row_count <= (1 if constant_b else target.tile.rows)
    return nest.columns.size <= DOT_COLUMNS or few_rows


def _choose(product: Product, nest: Nest, target: Target) -> Scheme:
    a, b, stored = product.a, product.b, product.out.dtype
    rows, columns, depth = nest.row_count, nest.columns.size, nest.depth.size
    if wants_dot(nest, target, b.constant) and nest.depth.y == 1:
        kind = dot_tile(target, a.dtype, b.dtype, stored, rows, columns)
        kernel = "matmul.vector" if 1 in (rows, columns) else "matmul.narrow"
        chunk = target.l1_bytes // 2 // (kind.columns * b.item_bytes) if rows > kind.shape.rows else 4096
        return Scheme(kernel, "a thin result: the summed axis takes the lanes", kind, chunk)
    kind = outer_tile(target, stored)
    kind = outer_tile(target, stored, min(kind.shape.vectors, ceil_div(columns, kind.shape.lanes)))
    # A panel may spill from L1, since L2 keeps up with the tile; stopping to store partial sums costs more.
    chunk = target.l1_bytes * 3 // 2 // LINE_BYTES // (1 if kind.shape.vectors == 1 else 2)
    pairable = (
        a.dtype == b.dtype == "bfloat16" and depth >= _PAIRS_DEPTH and (nest.columns.y == 1 or b.constant)
    )
    if target.bf16_dot and pairable:
        pairs = replace(kind, product="pairs", a="uint32", b="uint32")
        return Scheme(
            "matmul.bf16_pairs", "the CPU's bfloat16 dot product, on packed pairs", pairs, 2 * chunk
        )
    if nest.batch and rows * columns * depth <= _SMALL_PRODUCT:
        return Scheme("matmul.batched", "many small products, each done whole by one worker", kind, chunk)
    return Scheme(
        "matmul.blocked", "a block of a stays in L2, and meets one panel of b at a time", kind, chunk
    )


def _packs_a(a: View, nest: Nest, kind: TileKind) -> bool:
    # Rows a multiple of a page apart, or elements far apart, fight over cache sets when read many times.
    conflicts = nest.depth.x != 1 or (nest.rows.x * a.item_bytes % 4096 == 0 and nest.row_count > 1)
    rereads = nest.columns.size >= _PACKS_A_FROM_COLUMNS
    return kind.product != "dot" and (a.dtype != kind.a or (conflicts and rereads))


def _splits(a: View, nest: Nest, kind: TileKind, target: Target, depth: Depth) -> tuple[Split, ...]:
    """Chunks of stack, rows and columns that fit L2, and keep the busiest core least busy."""
    columns, sum_bytes = nest.columns.size, dtypes.ITEM_BYTES[kind.dtype]
    most_rows = min(max(target.l2_bytes * 3 // 8 // (depth.chunk * sum_bytes), kind.shape.rows), _MOST_ROWS)
    most_columns = columns
    if nest.total_depth > depth.chunk:
        most_columns = 2 * target.l2_bytes // (min(most_rows, nest.row_count) * sum_bytes)
    outer = Split(max(depth.parts.parts, 1) * turns(nest.batch), 1)
    cycles = nest.products / target.products_per_cycle(kind.dtype)
    cores = BLOCKING_CORES if cycles > PARALLEL_CYCLES / 8 else 1
    fewest_rows, fewest_columns = ceil_div(nest.row_count, most_rows), ceil_div(columns, max(most_columns, 1))
    candidates: list[tuple[float, int, tuple[Split, ...]]] = []
    for row_parts in sorted({fewest_rows, round_up(fewest_rows, cores)}):
        budget = ceil_div(nest.row_count, row_parts)
        rows = Split(nest.rows.size, even_chunk(nest.rows.size, budget))
        stack = Split(nest.stack.size, even_chunk(nest.stack.size, budget // rows.chunk))
        for column_parts in sorted({fewest_columns, round_up(fewest_columns, cores)}):
            across = Split(columns, round_up(ceil_div(columns, column_parts), kind.columns))
            height = stack.chunk * rows.chunk
            # Each task reads its own a and b from beyond L2.
            cost = tile_rows_cost(height, kind) / height + 4 / height + 4 / across.chunk
            cost *= imbalance([outer, stack, rows, across], cores)
            candidates.append((cost, len(candidates), (stack, rows, across)))
    stack, rows, across = min(candidates)[2]
    if cores > 1:
        # With few rows, reading b takes longer than multiplying by it.
        tasks = task_count(max(cycles, nest.products / nest.row_count / 4), target.cores)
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
        0 if size == 1 else step for size, step in zip(packed.shape[1:-2], packed.strides[1:], strict=False)
    )
    panel = packed.restrided(product.b.shape, (*batch, *packed.strides[-2:]))
    draft.note("b is packed into panels once" + (", and kept" if product.b.constant else ""))
    return (
        nest_of(replace(product, b=panel)),
        packed,
        Right(packed.item_bytes, packed.strides[0], kind.columns, prefetches=True),
    )


def _left(a: View, nest: Nest, scheme: Scheme, depth: Depth, height: int) -> tuple[Left, int]:
    """How the tile reads a, and where a worker's scratch is free from."""
    kind, at = scheme.kind, round_up(height * ROW_BYTES, LINE_BYTES)
    if not _packs_a(a, nest, kind):
        return Left(a.item_bytes, nest.depth.x * depth.unit), at
    row = ceil_div(depth.chunk, depth.unit * BLOCK) * BLOCK | BLOCK
    copy = matrix_copy(a.dtype, a.dtype if kind.product == "pairs" else kind.a)
    packer = Packer(copy, MatrixSteps(nest.rows.x, nest.depth.x, row * depth.unit), at)
    return Left(a.item_bytes, 1, packer, row), at + height * row * dtypes.ITEM_BYTES[kind.a]


def _right(b: View, nest: Nest, kind: TileKind, target: Target, fills_vectors: bool, at: int) -> Right:
    """How the tile reads a b that no phase has packed."""
    steps = (
        kind.columns * nest.columns.y,
        nest.depth.y * (BLOCK if kind.product == "dot" else 1),
        nest.columns.y,
    )
    small = abs(nest.depth.size * nest.depth.y) * b.item_bytes <= target.l1_bytes
    # The tile is faster on a packed panel, which pays for the copy after a few tiles.
    small &= nest.depth.y == kind.columns or nest.row_count < _PACKS_B_FROM_TILES * kind.shape.rows
    if kind.product == "dot" or (small and fills_vectors and nest.columns.y == 1 and b.dtype == kind.b):
        return Right(b.item_bytes, *steps)
    copy = spec("pair_matrix") if kind.product == "pairs" else matrix_copy(b.dtype, kind.b)
    return Right(
        b.item_bytes, *steps, Packer(copy, MatrixSteps(nest.depth.y, nest.columns.y, kind.columns), at)
    )


def _columns(nest: Nest, role: str, view: View | None) -> Columns:
    moves, stack_step, row_step = (getattr(axis, role) for axis in (nest.columns, nest.stack, nest.rows))
    return Columns(bool(view), moves, BLOCK * moves, by_row=bool(stack_step or row_step))


def emit_tiled(draft: Draft, product: Product, parts: Axis) -> None:
    """`parts` cuts the depth into that many sums, which are stored `parts.out` apart."""
    target, b, nest = draft.target, product.b, nest_of(product)
    scheme = _choose(product, nest, target)
    kind, is_dot = scheme.kind, scheme.kind.product == "dot"
    part = Split(nest.depth.size, round_up(ceil_div(nest.depth.size, parts.size), BLOCK) or 1)
    depth = Depth(nest.depth, part, even_chunk(part.chunk, scheme.depth_chunk, BLOCK), scheme.unit, is_dot)
    stack, rows, columns = _splits(product.a, nest, kind, target, depth)
    height, last = stack.chunk * rows.chunk, kind.for_last_pass(columns.size)
    left, free_at = _left(product.a, nest, scheme, depth, height)
    shared = b.constant or stack.parts * rows.parts > 1 or any(axis.y == 0 for axis in nest.batch)
    overlap = kind.covered(columns.size) - columns.size
    if (
        shared
        and b.size
        and not is_dot
        and parts.size == 1
        and nest.total_depth == b.shape[-2]
        and not nest.summed
    ):
        nest, b, right = _packed_once(draft, product, kind)
        depth, overlap = replace(depth, axis=nest.depth), 0
    else:
        # The last pass may overlap only columns of its own task.
        fills_vectors = columns.size - (columns.parts - 1) * columns.chunk >= last.columns
        right, overlap = _right(b, nest, kind, target, fills_vectors, free_at), overlap * fills_vectors
        free_at += bool(right.packer.copy) * depth.chunk * kind.columns * dtypes.ITEM_BYTES[kind.b]
    part_axis = replace(nest.depth.chunked(part.chunk), size=max(part.parts, 1), out=parts.out)
    assert part_axis.size == parts.size
    column_axis = replace(
        nest.columns.chunked(columns.chunk), y=columns.chunk // kind.columns * right.next_pass
    )
    blocks = (
        part_axis,
        *nest.batch,
        nest.stack.chunked(stack.chunk),
        nest.rows.chunked(rows.chunk),
        column_axis,
    )
    addends = {"bias": product.bias, "residual": product.residual}
    bias, residual = (_columns(nest, role, view) for role, view in addends.items())
    out = Columns(True, 1, BLOCK)
    epilogue = make_epilogue(product.out.dtype, out, bias, residual, product.activation, product.alpha)
    epilogue = replace(epilogue, scattered=columns.size > kind.columns)
    tiles = (kind if columns.size > kind.columns else last).spec, last.spec
    passes, sum_bytes = Passes(kind.columns, kind.shape.rows, *tiles, overlap), dtypes.ITEM_BYTES[kind.dtype]
    splits, axes = (stack, rows, columns), (nest.stack, nest.rows, nest.summed)
    sums = height * ceil_div(columns.chunk, kind.columns) * max(kind.columns, DOT_COLUMNS)
    traffic = (product.a.size + product.b.size + product.out.size) / 4
    cycles = nest.products / target.products_per_cycle(kind.dtype) + traffic + 150 * turns(blocks)
    # A slice has at least a tile's rows. One that packs its own b pays about as much again for that.
    _, slices = best_slicing(
        target.cores,
        cycles,
        turns(blocks),
        min(stack.chunk if stack.chunk > 1 else rows.chunk, ceil_div(height, kind.shape.rows)),
        shared_bytes=nest.total_depth
        / parts.size
        * columns.chunk
        * b.item_bytes
        * (1 + bool(right.packer.copy)),
    )
    job = ProductJob(blocks, *splits, *axes, depth, left, right, passes, epilogue, free_at, sum_bytes, slices)
    draft.run(
        "matmul",
        spec("product"),
        job,
        tasks=turns(blocks) * slices,
        cycles=cycles,
        worker_bytes=free_at + (bool(nest.summed) or nest.depth.size > depth.chunk) * sums * sum_bytes,
        x=product.a,
        y=b,
        out=product.out,
        **addends,
    )
    if not product.b.constant and not is_dot:
        draft.siblings = tuple({kind.for_last_pass(rest).spec for rest in range(1, kind.columns + 1)})
    draft.over_residual = bool(product.residual) and not overlap
    draft.choose(scheme.kernel, scheme.reason)
    sizes = f"({nest.row_count} x {nest.total_depth}) @ ({nest.total_depth} x {columns.size})"
    draft.note(f"{turns(nest.batch)} x {sizes}; tile: {kind.shape}")
    block = f"{height} rows x {columns.chunk} columns, {depth.chunk} deep at a time"
    draft.note(f"{slices} tasks to a block of {block}" if slices > 1 else f"tasks of {block}")
