"""Floats times constant weights that are stored in 8 or 4 bits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

from shapes.axes import Split
from shapes.broadcast import check_broadcasts_to
from shapes.elementwise.expression import Expression, X, Y
from shapes.elementwise.map import contiguous, emit_copy, emit_map, emit_zeros
from shapes.errors import ShapeError
from shapes.integers import ceil_div, round_up
from shapes.layout.matrix import MatrixCopy
from shapes.layout.reorder import pack_panels, plain
from shapes.matmul.job import Right, TiledOperands
from shapes.matmul.problem import Product, ProductAxis
from shapes.matmul.tiled import Scheme, emit_tiled
from shapes.operands import CopyOperands, Input, Operands, Result
from shapes.plan import Draft, spec
from shapes.quantised.formula import Formula
from shapes.quantised.product import column_totals, emit_byte_product
from shapes.reduce.rows import task_rows
from shapes.reduce.totals import emit_totals
from shapes.target import BLOCK
from shapes.tile.ending import Ended
from shapes.tile.epilogue import Epilogue
from shapes.tile.kind import CODE_WORDS, NIBBLE_BLOCK, float_tile
from shapes.view import View

DEEPEST_INT8 = (2**31 - 1) // (255 * 127)
"""A longer row could overflow its sums."""


@dataclass(frozen=True)
class QuantiseJob:
    """A task is a chunk of the rows."""

    rows: Split
    length: int
    codes_row: int


@dataclass(frozen=True)
class QuantiseOperands(Operands):
    x: Input
    codes: Result
    scales: Result
    zeros: Result


def _result(
    draft: Draft,
    x: View,
    sources: Sequence[View],
    features: int,
    outputs: int,
    expression: Expression,
    dtype: str,
) -> View:
    if x.shape[-1:] != (features,):
        raise ShapeError(
            f"{draft.op}: weight {outputs, features} takes {features} features along the last axis, "
            f"but x has shape {x.shape}."
        )
    for view in sources:
        check_broadcasts_to(draft.op, "an addend", view.shape, (*x.shape[:-1], outputs))
    draft.normalise(expression=expression, dtype=dtype)
    out = draft.result((*x.shape[:-1], outputs), dtype)
    draft.products = out.size * features
    return out.with_rank(max(out.rank, 2))


def _levelled(draft: Draft, x: View, levelling: View, formula: Formula) -> tuple[View, Expression | None]:
    """x times the features' gains, and its product by their means, if there are any."""
    if not levelling.size:
        return x, None
    gains, means = (
        levelling.restrided(x.shape[-1:], levelling.strides[1:], row * levelling.strides[0])
        for row in range(2)
    )
    scaled, shared = draft.temporary(x.shape, "float32"), draft.temporary((*x.shape[:-1], 1), "float32")
    emit_map(draft, X * Y, [x, means], scaled)
    emit_totals(draft, "sum", scaled, shared)
    emit_map(draft, X * Y, [x, gains], scaled)
    draft.note("the means of some features' weights are multiplied apart")
    return scaled, formula.of(shared)


def _quantised_rows(draft: Draft, x: View) -> tuple[View, View, View]:
    *rows, length = x.shape
    codes = draft.temporary((*rows, round_up(length, BLOCK)), "uint8")
    scales, zeros = (draft.temporary((*rows, 1), dtype) for dtype in ("float32", "int32"))
    job = QuantiseJob(task_rows(prod(rows), length), length, codes.shape[-1])
    operands = QuantiseOperands(contiguous(draft, x, "float32"), codes, scales, zeros)
    cycles = x.size * draft.target.costs.norm_element
    draft.run(spec("quantised.rows"), job, operands, tasks=job.rows.parts, cycles=cycles)
    return codes, scales, zeros


def plan_int8_linear(
    draft: Draft,
    x: View,
    codes: View,
    scales: View,
    levelling: View,
    *sources: View,
    expression: Expression = X,
    dtype: str = "float32",
) -> None:
    """`expression` of x @ (codes * scales[:, None]).T, with each row of x quantised first.

    `levelling` may hold a gain and a mean for each feature, by which its weights are then scaled and shifted.
    """
    out = _result(draft, x, sources, codes.shape[1], codes.shape[0], expression, dtype)
    if not draft.needs_kernel:
        return
    b, formula = codes.swapped().with_rank(out.rank), Formula("int32")
    a, shared = _levelled(draft, plain(draft, x).with_rank(out.rank), levelling, formula)
    a, row_scales, zeros = _quantised_rows(draft, a)
    exact = (X - formula.of(zeros) * formula.of(column_totals(draft, b))).typed("int32")
    scaled = exact * formula.of(scales) * formula.of(row_scales)
    formula.product = (scaled if shared is None else scaled + shared).typed("float32")
    whole = formula.whole(
        expression, (x, codes, scales, levelling, *(plain(draft, view) for view in sources))
    )
    formula.emit(
        draft, whole, out, out.rank - 1, TiledOperands, partial(emit_byte_product, draft, a, b, False)
    )


def _in_blocks(draft: Draft, x: View, *, as_words: bool) -> View:
    """With zeros up to a whole block."""
    *rows, length = x.shape
    if not (as_words or length % NIBBLE_BLOCK):
        return contiguous(draft, x, "float32")
    a = draft.temporary((*rows, round_up(length, NIBBLE_BLOCK)), "float32")
    if as_words:
        job, cycles = (
            QuantiseJob(task_rows(prod(rows), length), length, a.shape[-1]),
            x.size * draft.target.costs.norm_element,
        )
        draft.run(
            spec("quantised.words"),
            job,
            CopyOperands(contiguous(draft, x, "float32"), a),
            tasks=job.rows.parts,
            cycles=cycles,
        )
    else:
        emit_zeros(draft, a)
        emit_copy(draft, x, a.restrided(x.shape, a.strides))
    return a


def _emit_nibble_product(draft: Draft, x: View, blocks: View, out: View, end: Ended) -> None:
    (columns, count, words), target = blocks.shape, draft.target
    kind, has_zeros = replace(float_tile(target, columns), ending=end.ending), words > CODE_WORDS + 1
    (packed,) = draft.pack(
        blocks, lambda once, own: (pack_panels(once, own.permuted((1, 2, 0)), kind.columns, "uint32"),)
    )
    position_bytes = 4 * words * kind.columns // NIBBLE_BLOCK
    b = replace(packed, dtype="uint8").restrided((count * NIBBLE_BLOCK, columns), (position_bytes, 1))
    right = Right(next_pass=4 * packed.strides[0], stride=position_bytes, prefetches=True)
    as_words = target.word_dot or prod(x.shape[:-1]) <= kind.shape.rows
    a = _in_blocks(draft, x, as_words=as_words)
    if as_words:
        kind = replace(kind, product="nibbles", b="uint8", has_zeros=has_zeros)
        reason = "x is rounded to 16 bits, block by block, and the tile decodes the weights"
        scheme = Scheme("matmul.nibbles", reason, kind, target.l1_bytes * 4 // kind.columns, right)
    else:
        decoding = MatrixCopy(spec("quantised.nibbles", has_zeros), position_bytes, 1, kind.columns)
        right = replace(right, stride=kind.columns, packing=decoding)
        reason = "each panel of the weights is decoded once for many rows"
        scheme = Scheme("matmul.nibble_panels", reason, kind, target.l1_bytes * 3 // 8 // kind.columns, right)
    product = Product(a, b.with_rank(a.rank), out, "float32", Epilogue.ending_in(end))
    emit_tiled(draft, product, ProductAxis(), replace(scheme, granule=NIBBLE_BLOCK))


def plan_int4_linear(
    draft: Draft,
    x: View,
    blocks: View,
    levelling: View,
    *sources: View,
    expression: Expression = X,
    dtype: str = "float32",
) -> None:
    """The same for `blocks` of (outputs, count, words).

    A block's words are its 32 codes, the first in the lowest bits; its scale; and perhaps an offset.
    A weight is code * scale + offset, and the offset is otherwise -8 * scale.
    """
    (outputs, count, words), features = blocks.fixed().shape, levelling.fixed().shape[1]
    assert (
        count == ceil_div(features, NIBBLE_BLOCK)
        and words - CODE_WORDS in (1, 2)
        and blocks.dtype == "uint32"
    )
    out = _result(draft, x, sources, features, outputs, expression, dtype)
    if not draft.needs_kernel:
        return
    formula = Formula("float32")
    a, shared = _levelled(draft, plain(draft, x).with_rank(out.rank), levelling, formula)
    formula.product = X if shared is None else (X + shared).typed("float32")
    whole = formula.whole(expression, (x, blocks, levelling, *(plain(draft, view) for view in sources)))
    formula.emit(
        draft, whole, out, out.rank - 1, TiledOperands, partial(_emit_nibble_product, draft, a, blocks)
    )
