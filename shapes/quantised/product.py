"""The exact product of bytes. The tile takes an unsigned a and a signed b, so others are shifted by 128."""

from dataclasses import replace
from functools import partial
from math import prod

from shapes.broadcast import check_broadcasts_to
from shapes.elementwise.expression import Expression, X
from shapes.layout.reorder import pack_panels, plain
from shapes.matmul.job import Right, TiledOperands
from shapes.matmul.problem import Product, ProductAxis
from shapes.matmul.rules import as_matrices, read_flags, result_shape, with_matrix_axes
from shapes.matmul.tiled import Scheme, emit_tiled
from shapes.plan import Draft
from shapes.quantised.formula import Formula, check_bytes, padded_bytes, shift_to, totals_of
from shapes.target import BLOCK
from shapes.tile.ending import Ended
from shapes.tile.epilogue import Epilogue
from shapes.tile.kind import MATRIX_DEPTH, TileKind, byte_tile, takes_matrices, unsigned_type
from shapes.view import View


def _packed(draft: Draft, b: View, kind: TileKind) -> tuple[View]:
    depth = b.shape[-2]
    whole = (
        b if b.dtype == "int8" and not depth % BLOCK else padded_bytes(draft, b, "int8", b.rank - 2, BLOCK)
    )
    return (pack_panels(draft, whole, kind.columns, "int8", group=kind.byte_group),)


def emit_byte_product(draft: Draft, a: View, b: View, is_small: bool, out: View, end: Ended) -> None:
    """a is unsigned, and its rows are whole bursts. Past b's depth they may hold anything."""
    rows = out.shape[-2] if prod(b.shape[:-2]) > 1 else prod(out.shape[:-1])
    in_matrices = takes_matrices(draft.target, rows, b.shape[-2])
    taken = unsigned_type(draft.target, is_small=is_small)
    kind = byte_tile(draft.target, out.shape[-1], taken, in_matrices=in_matrices, is_small=is_small)
    kind = replace(kind, ending=end.ending)
    (packed,) = draft.pack(b, partial(_packed, kind=kind))
    panels = packed.restrided(packed.shape[1:], packed.strides[1:])
    panels = replace(panels, shape=(*panels.shape[:-1], b.shape[-1]))
    right = Right(next_pass=packed.strides[0], stride=kind.columns, prefetches=True)
    reason = "bytes are multiplied into exact 32-bit sums"
    scheme = Scheme("matmul.quads", reason, kind, draft.target.l1_bytes * 3 // kind.columns, right)
    if in_matrices:
        scheme = replace(scheme, granule=MATRIX_DEPTH)
    emit_tiled(draft, Product(a, panels, out, "int32", Epilogue.ending_in(end)), ProductAxis(), scheme)


def column_totals(draft: Draft, b: View) -> View:
    """Of b as the tile takes it."""
    shape = (*b.shape[:-2], 1, b.shape[-1])
    return draft.pack(b, lambda once, own: (totals_of(once, own, shape, shift_to(own, "int8")),))[0]


def plan_integer_matmul(
    draft: Draft,
    a: View,
    b: View,
    a_zero: View | None = None,
    b_zero: View | None = None,
    *sources: View,
    transpose_a: object = False,
    transpose_b: object = False,
    is_small: bool = False,
    expression: Expression = X,
    dtype: str = "int32",
) -> None:
    """`expression` of (a - a_zero) @ (b - b_zero). A zero point is one value, or one a row, or a column.

    `is_small` promises that b is signed, and within 64 of zero.
    """
    op, flags = draft.op, read_flags(draft.op, transpose_a, transpose_b)
    check_bytes(op, a=a, b=b)
    a, b = plain(draft, a), plain(draft, b)
    left, right, batch = as_matrices(op, a, b, *flags)
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    check_broadcasts_to(op, "a's zero point", a_zero.shape if a_zero else (), (*batch, rows, 1))
    check_broadcasts_to(op, "b's zero point", b_zero.shape if b_zero else (), (*batch, 1, columns))
    draft.normalise(transpose_a=flags[0], transpose_b=flags[1], expression=expression, dtype=dtype)
    out = draft.result(result_shape(a, b, left, right, batch), dtype)
    for view in sources:
        check_broadcasts_to(op, "an addend", view.shape, out.shape)
    if not draft.needs_kernel:
        return
    own = [with_matrix_axes(plain(draft, view), a, b, out.rank) for view in sources]
    out, formula = with_matrix_axes(out, a, b, out.rank), Formula("int32")
    right = replace(right, shape=(*right.without_repeats().shape[:-2], depth, columns))
    unsigned = left
    if left.dtype != "uint8" or depth % BLOCK or left.strides[-1] != 1:
        unsigned = padded_bytes(draft, left, "uint8", left.rank - 1, BLOCK)
    if depth:
        formula.correct(
            formula.zero_point(a_zero, shift_to(a, "uint8")),
            formula.zero_point(b_zero, shift_to(b, "int8")),
            depth,
            partial(totals_of, draft, unsigned, (*left.shape[:-1], 1)),
            partial(column_totals, draft, right),
        )
    whole = formula.whole(expression, (a, b, a_zero, b_zero, *own))
    unsigned = unsigned.broadcast_to((*batch, *unsigned.shape[-2:]))
    emit = partial(emit_byte_product, draft, unsigned, right, is_small)
    formula.emit(draft, whole, out, out.rank - 1, TiledOperands, emit)
    draft.products = out.size * depth
