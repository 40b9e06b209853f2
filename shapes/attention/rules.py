"""Shapes, types and options of attention."""

from shapes import dtypes, options
from shapes.attention.choose import emit_attention
from shapes.attention.job import Problem
from shapes.broadcast import broadcast, check_broadcasts_to
from shapes.errors import ShapeError
from shapes.layout.reorder import plain
from shapes.plan import Draft
from shapes.view import Shape, View


def _heads(shape: Shape) -> int:
    return shape[-3] if len(shape) > 2 else 1


def _stack_shape(op: str, q: Shape, k: Shape, v: Shape) -> tuple[Shape, int]:
    """The result's batch axes and heads, and how many of those heads share one of k and v."""
    shapes = f"q {q}, k {k} and v {v}"
    if min(map(len, (q, k, v))) < 2:
        raise ShapeError(f"{op}: {shapes} must each be (..., heads, length, depth), or (length, depth).")
    if q[-1] != k[-1]:
        raise ShapeError(f"{op}: q {q} has a depth of {q[-1]}, but k {k} has {k[-1]}.")
    if k[-2] != v[-2]:
        raise ShapeError(f"{op}: k {k} has a length of {k[-2]}, but v {v} has {v[-2]}.")
    shared = broadcast(f"{op} of {shapes}, batch axes and heads", k[:-2], v[:-2])
    heads, shared_heads = _heads(q), shared[-1] if shared else 1
    group = heads // shared_heads if heads != 1 and shared_heads else 1
    if heads != group * shared_heads and 1 not in (heads, shared_heads):
        raise ShapeError(f"{op}: {shapes}: {heads} heads cannot be shared out among {shared_heads}.")
    repeated = (*shared[:-1], group * shared_heads) if shared else ()
    return broadcast(f"{op} of {shapes}, batch axes", q[:-2], repeated), group


def _grouped(view: View, stack: Shape, group: int, matrix: Shape) -> View:
    """Broadcast to (..., shared heads, group, rows, columns)."""
    *batch, heads = stack or (1,)
    view = view.broadcast_to((*batch, heads, *matrix))
    *outer, head, row, column = view.strides
    return view.restrided((*batch, heads // group, group, *matrix), (*outer, head * group, head, row, column))


def plan_attention(
    draft: Draft,
    q: View,
    k: View,
    v: View,
    mask: View | None = None,
    *,
    causal: object = False,
    scale: object = None,
    blind: float = 0.0,
    zeroes_nans: bool = False,
) -> None:
    """The last two, which are described in the job, give what a spelled-out softmax would."""
    op = draft.op
    stack, group = _stack_shape(op, q.shape, k.shape, v.shape)
    (queries, depth), (keys, value_depth) = q.shape[-2:], v.shape[-2:]
    if mask:
        check_broadcasts_to(op, "mask", mask.shape, (*stack, queries, keys), "the scores")
        if mask.dtype != "bool" and mask.dtype not in dtypes.FLOATS:
            raise TypeError(
                f"{op}: a mask of {mask.dtype} is ambiguous. Pass bools to say which keys may be seen, "
                "or floats to add to the scores."
            )
    causal = options.flag(op, "causal", causal)
    scale = max(depth, 1) ** -0.5 if scale is None else options.number(op, "scale", scale) * 1.0
    draft.normalise(causal=causal, scale=scale)
    dtype = dtypes.floating(dtypes.promote(q.dtype, k.dtype, v.dtype))
    out = draft.result((*stack, queries, value_depth), dtype)
    if not draft.needs_kernel:
        return
    draft.products = out.size // value_depth * keys * (depth + value_depth)
    out = _grouped(out, stack, group, (queries, value_depth))
    problem = Problem(
        q=_grouped(plain(draft, q), stack, group, (queries, depth)),
        k=plain(draft, k).with_rank(out.rank - 1).with_axis(out.rank - 3),
        v=plain(draft, v).with_rank(out.rank - 1).with_axis(out.rank - 3),
        mask=mask and _grouped(plain(draft, mask), stack, group, (queries, keys)),
        out=out,
        causal=causal,
        scale=scale,
        blind=blind,
        zeroes_nans=zeroes_nans,
    )
    emit_attention(draft, problem)
