"""The forms in which a tile takes a convolution's operands, and the copies that give them those."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from shapes.conv.problem import Problem
from shapes.elementwise.map import contiguous, emit_copy
from shapes.layout.reorder import blocked_copy, pack_panels
from shapes.plan import Draft
from shapes.target import BLOCK
from shapes.tile.kind import TileKind
from shapes.view import Shape, View

FEW_CHANNELS = 4


def reads_in_place(problem: Problem, kind: TileKind) -> bool:
    x = problem.x
    if x.dtype != kind.a:
        return False
    if kind.product == "outer":
        return x.blocked or x.strides[1] == 1 or problem.channels <= FEW_CHANNELS
    return x.blocked or (x.strides[1] == 1 and problem.channels % BLOCK == 0)


def writes_in_place(out: View) -> bool:
    return out.blocked or out.strides[1] == 1 or out.shape[1] == 1


def _with_channels_adjacent(draft: Draft, addend: View) -> View:
    if addend.blocked or addend.strides[1] in (0, 1):
        return addend
    own = addend.without_repeats()
    if own.size == own.shape[1]:
        return contiguous(draft, own, own.dtype).broadcast_to(addend.shape)
    return blocked_copy(draft, own, own.dtype).broadcast_to(addend.shape)


def prepare(draft: Draft, problem: Problem, source_dtype: str, in_place: bool) -> Problem:
    """The problem with copies of those operands that a tile cannot read as they lie."""
    if not in_place:
        if not problem.x.blocked:
            draft.note("x is copied to NCHW16c first; a Blocked input would skip that")
        problem = replace(problem, x=as_blocked(draft, problem.x, source_dtype))
    return replace(problem, epilogue=problem.epilogue.with_addends(partial(_with_channels_adjacent, draft)))


@dataclass(frozen=True)
class PackedWeight:
    """A packed view, and its strides."""

    view: View | None
    pass_filters: int
    taps: Shape
    next_pass: int = 0
    block: int = 0
    channel: int = 0

    @classmethod
    def by_channel(cls, view: View, kind: TileKind, axes: int) -> "PackedWeight":
        """Of what `pack_by_channel` gave."""
        next_pass, channel, *taps = view.strides[: 2 + axes]
        return cls(
            view, kind.columns, tuple(taps), next_pass=next_pass, block=BLOCK * channel, channel=channel
        )


def pack_by_channel(draft: Draft, weight: View, kind: TileKind) -> View:
    """[pass][channel][taps...][filters of the pass]; for the dot product, blocked like the input."""
    if kind.product == "dot":
        return blocked_copy(draft, weight, kind.b)
    return pack_panels(draft, weight.permuted((*range(1, weight.rank), 0)), kind.columns, kind.b)


def _pack_in_bursts(draft: Draft, weight: View, kind: TileKind) -> View:
    """[pass][block][taps...][channel][filters of the pass]. Without whole blocks, all is one block."""
    (filters, channels, *kernel), (filter_stride, stride, *tap_strides) = weight.shape, weight.strides
    lanes = channels if channels % BLOCK else BLOCK
    blocks = weight.restrided(
        (channels // lanes, *kernel, lanes, filters), (lanes * stride, *tap_strides, stride, filter_stride)
    )
    if kind.product != "matrices":
        return pack_panels(draft, blocks, kind.columns, kind.b, group=kind.byte_group)
    # These lie in the order in which the tile meets them, with the taps outside the blocks.
    axes = len(kernel)
    packed = pack_panels(
        draft,
        blocks.permuted((*range(1, axes + 1), 0, axes + 1, axes + 2)),
        kind.columns,
        kind.b,
        group=kind.byte_group,
    )
    return packed.permuted((0, axes + 1, *range(1, axes + 1), axes + 2, axes + 3))


def packed_weight(draft: Draft, problem: Problem, kind: TileKind) -> PackedWeight:
    weight, axes = problem.weight, len(problem.windows)
    if weight is None:
        return PackedWeight(None, kind.columns, taps=(0,) * axes)

    def packed_by(pack: Callable[[Draft, View, TileKind], View]) -> View:
        return draft.pack(weight, lambda once, own: (pack(once, problem.filters_first(once, own), kind),))[0]

    # The order of bursts is slower to pack, unless the other would be too, or would crowd a few cache sets.
    repays = weight.constant or problem.is_transposed or problem.taps % 8 == 0
    in_bursts = kind.is_dense and repays and problem.taps > 1 and problem.group_channels >= BLOCK
    if not (in_bursts or problem.is_in_quads):
        return PackedWeight.by_channel(packed_by(pack_by_channel), kind, axes)
    packed = packed_by(_pack_in_bursts)
    next_pass, block, *taps, channel, _ = packed.strides
    block = block if packed.shape[1] > 1 else BLOCK * channel
    return PackedWeight(packed, kind.columns, tuple(taps), next_pass=next_pass, block=block, channel=channel)


def as_blocked(draft: Draft, view: View, dtype: str) -> View:
    """`view` itself if it is blocked and of this type; else such a copy."""
    if not view.blocked:
        return blocked_copy(draft, view, dtype)
    if view.dtype == dtype:
        return view
    copy = draft.temporary(view.shape, dtype, blocked=True)
    emit_copy(draft, view.storage(), copy.storage())
    return copy
