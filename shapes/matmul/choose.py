"""Picks the kernel for a product, and gives it operands that it can take."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from shapes import dtypes
from shapes.elementwise.expression import X
from shapes.elementwise.map import contiguous, emit_map, written
from shapes.integers import ceil_div, round_up, smaller
from shapes.matmul import along_rows, small, tiny
from shapes.matmul.problem import Nest, Product, ProductAxis, nest_of
from shapes.matmul.tiled import emit_tiled, wants_dot
from shapes.plan import Draft
from shapes.reduce.totals import emit_totals
from shapes.target import BLOCK
from shapes.tile.epilogue import BIAS, RESIDUAL
from shapes.view import View

# A result this small cannot be shared out, so the depth is.
_DEEP_RESULT = 64 * 64
_DEEP_PART = 2048
_MOST_PARTS = 64


def _is_small(product: Product) -> bool:
    nest = nest_of(product)
    return small.applies(product, nest) and (nest.columns.b == 1 or nest.columns.size == 1)


def _bare_kernel(product: Product) -> Callable[[Draft, Product, ProductAxis], None] | None:
    """One that has no epilogue, and gives its sums as they are."""
    if _is_small(product):
        return small.emit_small
    return along_rows.emit_along_rows if along_rows.applies(nest_of(product), product.b.constant) else None


def _emit_deep(draft: Draft, product: Product, parts: int) -> None:
    out = product.out
    sums = draft.temporary((parts, *out.shape), out.dtype)
    (_bare_kernel(product) or emit_tiled)(
        draft,
        product.bare(sums.restrided(out.shape, sums.strides[1:])),
        ProductAxis(parts, out=sums.strides[0]),
    )
    emit_totals(draft, "sum", sums, out.with_axis(0))
    draft.choose(
        "matmul.deep", f"a small result: the depth is cut into {parts} sums, which are added in order"
    )


def _deep_parts(nest: Nest, out: View, constant_b: bool) -> int:
    """Fixed by the shape alone."""
    if out.size > _DEEP_RESULT or nest.depth.size < 4 * _DEEP_PART or constant_b:
        return 1
    parts = smaller(nest.depth.size // _DEEP_PART, _MOST_PARTS) // 4 * 4
    return ceil_div(nest.depth.size, round_up(ceil_div(nest.depth.size, parts), BLOCK))


def _emit_epilogue(draft: Draft, product: Product, sums: View) -> None:
    """The epilogue as a map, for the kernels that have none of their own."""
    epilogue = product.epilogue
    affine, _, activation = epilogue.parts()
    expression = activation.substituted(X, affine.typed(sums.dtype))
    if not epilogue.bias:
        expression = expression.substituted(RESIDUAL, BIAS)
    emit_map(draft, expression, [sums, *filter(None, (epilogue.bias, epilogue.residual))], product.out)


def _with_columns_adjacent(draft: Draft, addend: View) -> View:
    if addend.rank == 0 or addend.shape[-1] == 1 or addend.strides[-1] in (0, 1):
        return addend
    return contiguous(draft, addend.without_repeats(), addend.dtype)


def _copied(draft: Draft, matrices: View) -> View:
    own = replace(matrices, shape=(*matrices.without_repeats().shape[:-2], *matrices.shape[-2:]))
    return contiguous(draft, own, own.dtype).broadcast_to(matrices.shape)


def _is_scattered(matrices: View) -> bool:
    """It is contiguous along its stack, which a map transposes far faster than a tile packs it."""
    moving = [abs(stride) for size, stride in zip(matrices.shape, matrices.strides, strict=True) if size > 1]
    within = [
        abs(stride)
        for size, stride in zip(matrices.shape[-2:], matrices.strides[-2:], strict=True)
        if size > 1
    ]
    return (
        matrices.rank > 2
        and bool(within)
        and all(own > 2 for own in within)
        and any(0 < own <= 2 for own in moving)
    )


def _oriented(draft: Draft, product: Product) -> Product:
    """Arrange a thin product so that its large operand is read once, along its contiguous axis."""
    a, b = (
        _copied(draft, own) if not own.constant and _is_scattered(own) else own
        for own in (product.a, product.b)
    )
    nest = nest_of(product := replace(product, a=a, b=b))
    has_long_rows = a.shape[-2] > tiny.SIZE or (a.shape[-2] > 1 and nest.depth.size >= _DEEP_PART)
    is_column_major = has_long_rows and a.strides[-2] == 1 and not b.constant
    if is_column_major and (b.shape[-1] == 1 or (not a.constant and along_rows.repays_transposing(nest))):
        return product.transposed()
    if _is_small(product):
        return product
    if small.applies(product, nest) and nest.depth.size < _DEEP_PART:
        return replace(product, b=_copied(draft, b))
    if nest.depth.b != 1 and wants_dot(nest, draft.target, b.constant):
        own = replace(b, shape=(*b.without_repeats().shape[:-2], *b.shape[-2:]))
        return replace(product, b=contiguous(draft, own.swapped(), b.dtype).swapped().broadcast_to(b.shape))
    return product


def emit_product(draft: Draft, product: Product) -> None:
    nest, out = nest_of(product), product.out
    draft.products = nest.products
    # The tile activates its sums in place, so it cannot make floats of integers.
    converts = product.sums not in dtypes.FLOATS and out.dtype != product.sums
    is_tiny = tiny.applies(product, nest)
    if not is_tiny:
        product = _oriented(draft, product)
        out = product.out
    parts = 1 if is_tiny else _deep_parts(nest_of(product), out, product.b.constant)
    adjacent = out.shape[-1] == 1 or out.strides[-1] == 1
    bare = None if is_tiny else _bare_kernel(product)
    converts |= bare is along_rows.emit_along_rows and out.dtype != product.sums
    if converts or parts > 1 or ((is_tiny or bare) and product.epilogue):
        sums = out if adjacent and out.dtype == product.sums else draft.temporary(out.shape, product.sums)
        if parts > 1:
            _emit_deep(draft, product.bare(sums), parts)
        else:
            emit_product(draft, product.bare(sums))
        if product.epilogue or sums is not out:
            _emit_epilogue(draft, product, sums)
        return
    with written(draft, out, directly=adjacent) as out:
        if is_tiny:
            tiny.emit_tiny(draft, product.bare(out))
        elif bare:
            bare(draft, product.bare(out), ProductAxis())
        else:
            epilogue = product.epilogue.with_addends(partial(_with_columns_adjacent, draft))
            emit_tiled(draft, replace(product, out=out, epilogue=epilogue), ProductAxis())
