"""Products on the register tile: what is packed, and how the work is blocked for the caches."""

from dataclasses import dataclass, replace

from shapes import dtypes
from shapes.axes import Axis, Split, turns
from shapes.conv.boxes import imbalance
from shapes.integers import ceil_div, even_chunk, round_up
from shapes.matmul.problem import Nest, Product, nest_of
from shapes.plan import LINE_BYTES, PARALLEL_CYCLES, Draft, Spec, spec
from shapes.reorder import MatrixSteps, matrix_copy, pack_panels
from shapes.target import BLOCK, Target
from shapes.tiling import (
    DOT_COLUMNS,
    ROW_BYTES,
    Columns,
    Epilogue,
    TileKind,
    dot_tile,
    make_epilogue,
    outer_tile,
    tile_rows_cost,
)
from shapes.view import View

# Zen 3.
_DOT_DEPTH = 32
_STREAMED_DEPTH = 16
_MOST_ROWS = 1024
_PAIRS_DEPTH = 8


@dataclass(frozen=True)
class Packer:
    """Copies a block of an operand into a worker's scratch. Without `copy`, it is read where it lies."""

    copy: Spec | None = None
    steps: MatrixSteps = MatrixSteps()
    at: int = 0


@dataclass(frozen=True)
class ProductJob:
    """A task is a turn of `tasks`: (depth parts, batch..., chunks of stack, of rows, of columns)."""

    tasks: tuple[Axis, ...]
    parts: Split
    stack: Split
    rows: Split
    columns: Split
    stack_axis: Axis
    row_axis: Axis
    summed: tuple[Axis, ...]
    depth_axis: Axis
    depth_chunk: int
    depth_unit: int
    """Elements of the depth in one step of the tile."""
    a_packer: Packer
    a_row: int
    a_step: int
    a_item_bytes: int
    b_packer: Packer
    b_packed_from: int
    """Passes from this column on are packed by the worker."""
    b_pass: int
    b_step: int
    b_column: int
    b_item_bytes: int
    prefetches: bool
    pass_columns: int
    is_dot: bool
    tile_rows: int
    tile: Spec
    last_tile: Spec
    epilogue: Epilogue
    partial_at: int
    sum_bytes: int


@dataclass(frozen=True)
class Scheme:
    kernel: str
    reason: str
    kind: TileKind
    b_in_place: bool = False
    depth_chunk: int = 0


def wants_dot(nest: Nest, target: Target, constant_b: bool) -> bool:
    """With few columns a vector would be mostly empty; with few rows, transposing b would cost the most."""
    if nest.depth.size < _DOT_DEPTH or nest.depth.x != 1:
        return False
    few_rows = nest.depth.y == 1 and nest.row_count <= target.tile.rows and not constant_b
    return nest.columns.size <= DOT_COLUMNS or few_rows


def _choose(product: Product, nest: Nest, target: Target) -> Scheme:
    a, b, stored = product.a, product.b, product.out.dtype
    rows, columns, depth = nest.row_count, nest.columns.size, nest.depth.size
    if wants_dot(nest, target, b.constant) and nest.depth.y == 1:
        kind = dot_tile(target, a.dtype, b.dtype, stored, rows, columns)
        kernel = "matmul.vector" if 1 in (rows, columns) else "matmul.narrow"
        chunk = target.l1_bytes // 2 // (kind.columns * b.item_bytes) if rows > kind.shape.rows else 2048
        return Scheme(kernel, "a thin result: the summed axis takes the lanes", kind, True, chunk)
    kind = outer_tile(target, stored)
    kind = outer_tile(target, stored, min(kind.shape.vectors, ceil_div(columns, kind.shape.lanes)))
    adjacent = nest.columns.y == 1 and not b.constant
    if adjacent and rows <= kind.shape.rows // 2 and columns >= 4 * kind.columns:
        wide = replace(kind.shape, rows=rows, vectors=min(kind.shape.vectors * (kind.shape.rows // rows), 4))
        reason = "so few rows that b is streamed once, unpacked, through a wide tile"
        return Scheme("matmul.vector", reason, replace(kind, shape=wide, b=b.dtype), True, _STREAMED_DEPTH)
    chunk = target.l1_bytes // 2 // (BLOCK * 4)
    if (
        target.bf16_dot
        and a.dtype == b.dtype == "bfloat16"
        and depth >= _PAIRS_DEPTH
        and (adjacent or b.constant)
    ):
        pairs = replace(kind, product="pairs", a="uint32", b="uint32")
        return Scheme(
            "matmul.bf16_pairs", "the CPU's bfloat16 dot product, on packed pairs", pairs, False, 2 * chunk
        )
    small = adjacent and b.dtype == kind.b and abs(depth * nest.depth.y) * b.item_bytes <= target.l1_bytes
    if nest.batch and rows * columns * depth <= 2**21:
        return Scheme(
            "matmul.batched", "many small products, each done whole by one worker", kind, small, chunk
        )
    return Scheme(
        "matmul.blocked", "a block of a in L2 meets one panel of b at a time in L1", kind, small, chunk
    )


def _splits(nest: Nest, scheme: Scheme, target: Target, depth_chunk: int, parts: int) -> tuple[Split, ...]:
    """Chunks of stack, rows and columns that fit L2, and keep the busiest core least busy."""
    kind, columns = scheme.kind, nest.columns.size
    sum_bytes = dtypes.ITEM_BYTES[kind.dtype]
    most_rows = min(max(target.l2_bytes * 3 // 8 // (depth_chunk * sum_bytes), kind.shape.rows), _MOST_ROWS)
    most_columns = columns
    if nest.total_depth > depth_chunk:
        most_columns = 2 * target.l2_bytes // (min(most_rows, nest.row_count) * sum_bytes)
    outer = Split(parts * turns(nest.batch), 1)
    cores = target.cores if nest.products / target.products_per_cycle(kind.dtype) > PARALLEL_CYCLES / 8 else 1
    fewest_rows, fewest_columns = ceil_div(nest.row_count, most_rows), ceil_div(columns, max(most_columns, 1))
    candidates = []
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
    return min(candidates)[2]


def _packed_once(draft: Draft, product: Product, kind: TileKind) -> tuple[Nest, View]:
    pairs = kind.product == "pairs"

    def pack(once: Draft, b: View) -> tuple[View]:
        own = replace(b, shape=(*b.without_repeats().shape[:-2], *b.shape[-2:]))
        return (pack_panels(once, own, kind.columns, "bfloat16" if pairs else kind.b, pairs=pairs),)

    (packed,) = draft.pack(product.b, pack)
    b = packed.restrided(packed.shape[1:], packed.strides[1:])
    batch = tuple(0 if size == 1 else step for size, step in zip(b.shape[:-2], b.strides, strict=False))
    b = b.restrided(product.b.shape, (*batch, *b.strides[-2:]))
    return nest_of(replace(product, b=b), joins_depth=not pairs or product.b.shape[-2] % 2 == 0), packed


def _columns(nest: Nest, role: str) -> Columns:
    moves, stack_step, row_step = (getattr(axis, role) for axis in (nest.columns, nest.stack, nest.rows))
    return Columns(True, moves, BLOCK * moves, by_row=bool(stack_step or row_step))


def emit_tiled(draft: Draft, product: Product, parts: Axis) -> None:
    """`parts` cuts the depth into that many sums, which are stored `parts.out` apart."""
    target, a, b, nest = draft.target, product.a, product.b, nest_of(product)
    scheme = _choose(product, nest, target)
    kind, is_dot, pairs = scheme.kind, scheme.kind.product == "dot", scheme.kind.product == "pairs"
    unit = BLOCK if is_dot else 2 if pairs else 1
    depth_chunk = even_chunk(ceil_div(nest.depth.size, parts.size), scheme.depth_chunk, max(unit, 4))
    stack, rows, columns = _splits(nest, scheme, target, depth_chunk, parts.size)
    shared = b.constant or stack.parts * rows.parts > 1 or any(axis.y == 0 for axis in nest.batch)
    b_pass, b_step = kind.columns * nest.columns.y, nest.depth.y * (BLOCK if is_dot else 1)
    packs_once = shared and not scheme.b_in_place and not nest.summed and parts.size == 1 and b.size > 0
    if packs_once and b.shape[-2] == nest.depth.size:
        nest, b = _packed_once(draft, product, kind)
        b_pass, b_step, packed_from = b.strides[0], kind.columns, columns.size
        draft.note("b is packed into panels once" + (", and kept" if product.b.constant else ""))
    else:
        packs_once = False
        whole = columns.size if is_dot else columns.size - columns.size % kind.columns
        in_place = columns.size if kind.covered(columns.size) == columns.size else whole
        packed_from = in_place if scheme.b_in_place else 0
    height, sum_bytes = stack.chunk * rows.chunk, dtypes.ITEM_BYTES[kind.dtype]
    # Rows of a that are far apart, or a multiple of a page, fight over cache sets when read many times.
    scattered = abs(nest.depth.x) > BLOCK or (
        nest.rows.x * a.item_bytes % 2048 == 0 and height > kind.shape.rows
    )
    packs_a = not is_dot and (a.dtype != kind.a or (scattered and columns.chunk >= 8 * BLOCK))
    a_row = round_up(depth_chunk, 2 * BLOCK) + (2 * BLOCK if pairs else BLOCK)
    a_at = round_up(height * ROW_BYTES, LINE_BYTES)
    b_at = a_at + packs_a * height * a_row * sum_bytes
    partial_at = b_at + (packed_from < columns.size) * depth_chunk * kind.columns * 8
    chunked = bool(nest.summed) or nest.depth.size > depth_chunk
    sums = height * ceil_div(columns.chunk, kind.columns) * max(kind.columns, DOT_COLUMNS)
    a_copy = matrix_copy(a.dtype, a.dtype if pairs else kind.a) if packs_a else None
    b_copy = spec("pair_matrix") if pairs else matrix_copy(b.dtype, kind.b)
    part = Split(nest.depth.size, round_up(ceil_div(nest.depth.size, parts.size), unit) or 1)
    part_axis = replace(nest.depth.chunked(part.chunk), size=max(part.parts, 1), out=parts.out)
    assert part_axis.size == parts.size
    column_axis = replace(nest.columns.chunked(columns.chunk), y=columns.chunk // kind.columns * b_pass)
    tasks = (
        part_axis,
        *nest.batch,
        nest.stack.chunked(stack.chunk),
        nest.rows.chunked(rows.chunk),
        column_axis,
    )
    addends = {"bias": product.bias, "residual": product.residual}
    bias, residual = (_columns(nest, role) if view else Columns() for role, view in addends.items())
    last = kind.for_last_pass(columns.size)
    job = ProductJob(
        tasks,
        part,
        stack,
        rows,
        columns,
        nest.stack,
        nest.rows,
        nest.summed,
        nest.depth,
        depth_chunk,
        unit,
        a_packer=Packer(a_copy, MatrixSteps(nest.rows.x, nest.depth.x, a_row), a_at),
        a_row=a_row // unit,
        a_step=1 if packs_a else nest.depth.x * unit,
        a_item_bytes=a.item_bytes,
        b_packer=Packer(
            b_copy if packed_from < columns.size else None,
            MatrixSteps(nest.depth.y, nest.columns.y, kind.columns),
            b_at,
        ),
        b_packed_from=packed_from,
        b_pass=b_pass,
        b_step=b_step,
        b_column=nest.columns.y,
        b_item_bytes=b.item_bytes,
        prefetches=packs_once,
        pass_columns=kind.columns,
        is_dot=is_dot,
        tile_rows=kind.shape.rows,
        tile=(kind if columns.size > kind.columns else last).spec,
        last_tile=last.spec,
        epilogue=make_epilogue(
            product.out.dtype, Columns(True, 1, BLOCK), bias, residual, product.activation, product.alpha
        ),
        partial_at=partial_at,
        sum_bytes=sum_bytes,
    )
    traffic = (a.size + product.b.size + product.out.size) / 4
    draft.run(
        "matmul",
        spec("product"),
        job,
        tasks=turns(tasks),
        cycles=nest.products / target.products_per_cycle(kind.dtype) + traffic + 150 * turns(tasks),
        worker_bytes=partial_at + chunked * sums * sum_bytes,
        x=a,
        y=b,
        out=product.out,
        **addends,
    )
    draft.choose(scheme.kernel, scheme.reason)
    draft.note(
        f"{turns(nest.batch)} x ({nest.row_count} x {nest.total_depth}) @ ({nest.total_depth} x {columns.size}); "
        f"tile: {kind.shape}; tasks of {height} rows x {columns.chunk} columns, {depth_chunk} deep at a time"
    )
