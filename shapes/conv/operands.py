"""The forms in which a tile takes a convolution's operands, and the copies that give them those."""

from dataclasses import replace

from shapes.conv.problem import Problem
from shapes.elementwise.emit import contiguous
from shapes.plan import Draft
from shapes.reorder import blocked_copy, pack_panels
from shapes.target import BLOCK
from shapes.tiling import (
    TileKind,
)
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


def _with_channels_adjacent(draft: Draft, addend: View | None) -> View | None:
    if addend is None or addend.blocked or addend.strides[1] in (0, 1):
        return addend
    own = addend.without_repeats()
    if own.size == own.shape[1]:
        return contiguous(draft, own, own.dtype).broadcast_to(addend.shape)
    return blocked_copy(draft, own, own.dtype).broadcast_to(addend.shape)


def prepare(draft: Draft, problem: Problem, source_dtype: str, in_place: bool) -> Problem:
    """The problem with copies of those operands that a tile cannot read as they lie."""
    if not in_place:
        x = problem.x
        if x.blocked:
            stored = contiguous(draft, x.storage(), source_dtype)
            x = replace(stored, shape=x.shape, strides=stored.strides[:4], blocked=True)
        else:
            x = blocked_copy(draft, x, source_dtype)
            draft.note("x is copied to NCHW16c first; a Blocked input would skip that")
        problem = replace(problem, x=x)
    bias, residual = (_with_channels_adjacent(draft, view) for view in (problem.bias, problem.residual))
    return replace(problem, bias=bias, residual=residual)


def pack_weight(draft: Draft, weight: View, kind: TileKind) -> View:
    """[pass][channel][kh][kw][filters of the pass]; for the dot product, blocked like the input."""
    if kind.product == "dot":
        return blocked_copy(draft, weight, kind.b)
    return pack_panels(draft, weight.permuted((1, 2, 3, 0)), kind.columns, kind.b)


def pack_in_bursts(draft: Draft, weight: View, kind: TileKind) -> View:
    """[pass][block][kh][kw][channel][filters of the pass]. Without whole blocks, all is one block."""
    (filters, channels, *kernel), (filter_step, step, *tap_steps) = weight.shape, weight.strides
    lanes = channels if channels % BLOCK else BLOCK
    blocks = weight.restrided(
        (channels // lanes, *kernel, lanes, filters), (lanes * step, *tap_steps, step, filter_step)
    )
    return pack_panels(draft, blocks, kind.columns, kind.b)


def weight_steps(packed: View | None) -> Shape:
    """In any of those forms: to the next pass, block of channels, channel, row of taps and tap."""
    if packed is None:
        return (0,) * 5
    if packed.rank <= 5:
        step, channel, row, tap = packed.strides[:4]
        return step, BLOCK * channel, channel, row, tap
    step, block, row, tap, channel, _ = packed.strides
    return step, block if packed.shape[1] > 1 else BLOCK * channel, channel, row, tap
