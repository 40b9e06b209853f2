"""Shapes, types and options of matmul, its gradient and the linear layer."""

from shapes import dtypes, options
from shapes.broadcast import broadcast, check_broadcasts_to
from shapes.elementwise.activation import activated_dtype, read_activation
from shapes.elementwise.map import emit_zeros
from shapes.errors import ShapeError
from shapes.layout.reorder import plain
from shapes.matmul.choose import emit_product
from shapes.matmul.problem import Product
from shapes.plan import Draft
from shapes.tile.epilogue import Epilogue
from shapes.view import Shape, View


def as_matrices(op: str, a: View, b: View, transpose_a: bool, transpose_b: bool) -> tuple[View, View, Shape]:
    """Both operands as stacks of matrices of one rank, and the batch shape."""
    for name, view in (("a", a), ("b", b)):
        if not view.rank:
            raise ShapeError(f"{op}: {name} is 0-D (shapes {a.shape} and {b.shape}); to scale, use multiply.")
    left = a.with_axis(0) if a.rank == 1 else a.swapped() if transpose_a else a
    right = b.with_axis(1) if b.rank == 1 else b.swapped() if transpose_b else b
    if left.shape[-1] != right.shape[-2]:
        fits = b.rank > 1 and left.shape[-1] == right.shape[-1]
        a_axis, b_axis = -2 if transpose_a and a.rank > 1 else -1, -1 if transpose_b or b.rank == 1 else -2
        raise ShapeError(
            f"{op}: a {a.shape} has {left.shape[-1]} along axis {a_axis}, but b {b.shape} has "
            f"{right.shape[-2]} along axis {b_axis}." + f" Try transpose_b={not transpose_b}." * fits
        )
    batch = broadcast(f"{op} of {a.shape} and {b.shape}, batch axes", left.shape[:-2], right.shape[:-2])
    return left.with_rank(len(batch) + 2), right.with_rank(len(batch) + 2), batch


def result_shape(a: View, b: View, left: View, right: View, batch: Shape) -> Shape:
    return *batch, *left.shape[-2:-1] * (a.rank > 1), *right.shape[-1:] * (b.rank > 1)


def with_matrix_axes(view: View, a: View, b: View, rank: int) -> View:
    """A view shaped like the result, with the axes that 1-D operands drop put back."""
    view = view.with_rank(rank)
    if b.rank == 1:
        view = view.with_axis(view.rank)
    return view.with_axis(view.rank - 1) if a.rank == 1 else view


def read_alpha(op: str, alpha: object, dtype: str) -> int | float:
    alpha = options.number(op, "alpha", alpha)
    if dtype in dtypes.FLOATS:
        return alpha * 1.0
    low, high = dtypes.integer_range(dtype)
    if not low <= alpha <= high or alpha != int(alpha):
        raise TypeError(
            f"{op}: alpha={alpha} does not fit a result of type {dtype}; convert an operand to float."
        )
    return int(alpha)


def read_flags(op: str, transpose_a: object, transpose_b: object) -> tuple[bool, bool]:
    return options.flag(op, "transpose_a", transpose_a), options.flag(op, "transpose_b", transpose_b)


def plan_matmul(
    draft: Draft,
    a: View,
    b: View,
    bias: View | None = None,
    residual: View | None = None,
    *,
    transpose_a: object = False,
    transpose_b: object = False,
    alpha: object = 1,
    activation: object = None,
) -> None:
    op, dtype = draft.op, dtypes.promote(a.dtype, b.dtype)
    a, b = plain(draft, a), plain(draft, b)
    left, right, batch = as_matrices(op, a, b, *(flags := read_flags(op, transpose_a, transpose_b)))
    shape = result_shape(a, b, left, right, batch)
    alpha, activation = read_alpha(op, alpha, dtype), read_activation(op, activation)
    for name, addend in (("bias", bias), ("residual", residual)):
        check_broadcasts_to(op, name, addend.shape if addend else (), shape)
    draft.normalise(transpose_a=flags[0], transpose_b=flags[1], alpha=alpha, activation=activation)
    out = draft.result(shape, activated_dtype(activation, dtype))
    if draft.needs_kernel:
        bias, residual = (v and with_matrix_axes(plain(draft, v), a, b, out.rank) for v in (bias, residual))
        out = with_matrix_axes(out, a, b, out.rank)
        epilogue = Epilogue.of(bias, residual, scale=alpha, activation=activation)
        emit_product(draft, Product(left, right, out, dtypes.working(dtype), epilogue))


def check_linear(op: str, weight: Shape, bias: Shape | None) -> None:
    if len(weight) != 2:
        raise ShapeError(f"{op}: weight must be (out, in), but has shape {weight}.")
    check_broadcasts_to(op, "bias", bias or (), weight[:1], f"the outputs of weight {weight}")


def plan_linear(
    draft: Draft,
    x: View,
    weight: View,
    bias: View | None,
    residual: View | None,
    *,
    activation: object = None,
) -> None:
    if x.shape[-1:] != weight.shape[1:]:
        raise ShapeError(
            f"{draft.op}: weight {weight.shape} takes {weight.shape[1]} features along the last axis, "
            f"but x has shape {x.shape}."
        )
    plan_matmul(draft, x, weight, bias, residual, transpose_b=True, activation=activation)


def plan_matmul_grad(
    draft: Draft,
    a: View,
    b: View,
    grad: View,
    *,
    of: str,
    transpose_a: object = False,
    transpose_b: object = False,
    alpha: object = 1,
) -> None:
    """The gradient `of` "a" or "b". Broadcast batch axes join the depth, so they are summed in the tile."""
    op, dtype = draft.op, dtypes.promote(a.dtype, b.dtype, grad.dtype)
    flags = read_flags(op, transpose_a, transpose_b)
    a, b, grad = (plain(draft, view) for view in (a, b, grad))
    left, right, batch = as_matrices(op, a, b, *flags)
    shape = result_shape(a, b, left, right, batch)
    if grad.shape != shape:
        raise ShapeError(
            f"{op}: grad has shape {grad.shape}, but a {a.shape} @ b {b.shape} has shape {shape}."
        )
    alpha = read_alpha(op, alpha, dtype)
    draft.normalise(transpose_a=flags[0], transpose_b=flags[1], alpha=alpha)
    out = draft.result(a.shape if of == "a" else b.shape, dtype)
    if not draft.needs_kernel:
        return
    if not grad.size:
        emit_zeros(draft, out)
        return draft.choose("zeros", "grad is empty, so the gradient is a sum of nothing")
    grad = with_matrix_axes(grad, a, b, grad.rank)
    sums, epilogue = dtypes.working(dtype), Epilogue.of(scale=alpha)
    if of == "a":
        product = Product(grad, right.swapped(), as_matrices(op, out, b, *flags)[0], sums, epilogue)
    else:
        product = Product(left.swapped(), grad, as_matrices(op, a, out, *flags)[1], sums, epilogue)
    transposed = flags[of == "b"] and out.rank > 1
    emit_product(draft, product.transposed() if transposed else product)
