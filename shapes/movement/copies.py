"""The copies that graphs make in kernels: casts, joins, and spans of a blocked array's channels."""

from collections import defaultdict
from dataclasses import replace

from shapes.axes import Span
from shapes.dtypes import ITEM_BYTES
from shapes.elementwise.expression import X
from shapes.elementwise.map import emit_copy
from shapes.elementwise.rules import emit_clear_spare_lanes
from shapes.layout.reorder import plain
from shapes.movement import rules
from shapes.movement.strided import piece_spans, sliced
from shapes.plan import Draft
from shapes.symbolic.size import all_fixed
from shapes.target import BLOCK
from shapes.view import View


def plan_cast(draft: Draft, x: View, *, dtype: str) -> None:
    out, draft.formula = draft.result(x.shape, dtype, blocked=x.blocked), X
    if draft.needs_kernel and (walk := emit_copy(draft, x.storage(), out.storage())):
        draft.choose(f"elementwise.{walk.kernel}", walk.reason)


def plan_bit_cast(draft: Draft, x: View, *, dtype: str) -> None:
    if ITEM_BYTES[dtype] != x.item_bytes:
        raise TypeError(f"{draft.op}: {x.dtype} and {dtype} differ in width.")
    out = draft.result(x.shape, dtype)
    if draft.needs_kernel:
        emit_copy(draft, replace(plain(draft, x), dtype=dtype), out)
        draft.choose("copy", "the bits are kept, under another type")


def _emit_channels(draft: Draft, source: View, first: int, destination: View, place: int, count: int) -> None:
    """Blocked to blocked. Runs of lanes that lie alike in their blocks are copied together."""
    first, place, count = all_fixed((first, place, count))
    runs = defaultdict(list)
    done = 0
    while done < count:
        (from_block, from_lane), (to_block, to_lane) = (
            divmod(first + done, BLOCK),
            divmod(place + done, BLOCK),
        )
        lanes = min(BLOCK - from_lane, BLOCK - to_lane, count - done)
        runs[from_lane, to_lane, lanes].append((from_block, to_block))
        done += lanes
    for (*starts, lanes), blocks in runs.items():
        shape = source.shape[0], len(blocks), *source.shape[2:], lanes
        ends = zip((source, destination), blocks[0], starts, strict=True)
        emit_copy(
            draft,
            *(
                view.restrided(shape, (*view.strides, 1), block * view.strides[1] + lane)
                for view, block, lane in ends
            ),
        )


def plan_channels(draft: Draft, x: View, *, channels: Span) -> None:
    out = draft.result((x.shape[0], channels.count, *x.shape[2:]), x.dtype, blocked=True)
    if not draft.needs_kernel:
        return
    _emit_channels(draft, x, channels.start, out, 0, channels.count)
    emit_clear_spare_lanes(draft, out)
    draft.choose("copy", "the channels do not start and end on a block, so their lanes move")


def plan_concatenate(draft: Draft, *parts: View, axis: int) -> None:
    """The parts have one type. They are all plain, or all blocked and joined along the channels."""
    shape, axis = rules.concatenate([part.shape for part in parts], axis)
    out = draft.result(shape, parts[0].dtype, blocked=parts[0].blocked)
    if not draft.needs_kernel:
        return
    places = piece_spans(shape, axis, tuple(part.shape[axis] for part in parts))
    for part, spans in zip(parts, places, strict=True):
        if out.blocked:
            _emit_channels(draft, part, 0, out, spans[1].start, part.shape[1])
        elif place := sliced(out, spans):
            emit_copy(draft, part, place)
    if out.blocked:
        emit_clear_spare_lanes(draft, out)
    draft.choose("copy", "each part is copied to its place")


def plan_pad(draft: Draft, x: View, value: View, *, pads: tuple[tuple[int, int], ...]) -> None:
    """`value` is one element of x's type, and no pad is negative."""
    sides = list(zip(x.shape, pads, strict=True))
    out = draft.result(tuple(before + size + after for size, (before, after) in sides), x.dtype)
    if not draft.needs_kernel:
        return
    emit_copy(draft, value.restrided((), ()), out)
    if inside := sliced(out, tuple(Span(before, size) for size, (before, _) in sides)):
        emit_copy(draft, x, inside)
    draft.choose("copy", "the result is filled, and x is copied into it")
