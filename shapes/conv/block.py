"""An expand, depthwise, project block, a strip of rows at a time, so that its wide maps stay in L2.

Each strip expands the rows that it shares with its neighbours again. Strips change no bit of the result, so
the layers can run one after another instead, as where there would be too few strips for the cores.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

from shapes.axes import Span
from shapes.conv.geometry import Window
from shapes.conv.rules import plan_conv
from shapes.integers import ceil_div, larger, round_up, typical
from shapes.operands import LINE_BYTES, WORKER, WorkerScratch
from shapes.plan import RESULT, SCRATCH, Draft, Phase, make_plan, spec
from shapes.strips import OUT, OWN, SOURCES, StripPhase, StripPlace, StripsJob, StripsOperands
from shapes.target import Target
from shapes.view import Shape, View

_ROWS = 2
"""The axis that is cut."""
_FEWEST_ROWS = 4
_MOST_REPEATED = 0.28
"""The rows that a strip expands again, as a share of its own."""
_SHARE_OF_L2 = 0.6


@dataclass(frozen=True, repr=False)
class Layer:
    """The options of a convolution, and the shape of its result."""

    options: tuple[tuple[str, Any], ...]
    shape: Shape

    def __repr__(self) -> str:
        options = dict(self.options)
        return f"{self.shape[1]} filters, stride {options['stride']}, {options['activation']}"


class _Call(NamedTuple):
    inputs: tuple[View | None, ...]
    out: View
    options: dict[str, Any]


@dataclass(frozen=True)
class _Block:
    x: View
    residual: View | None
    """Of the last layer."""
    out: View
    layers: Sequence[Layer]
    parameters: Sequence[View | None]
    """The weight and the bias of one layer after another."""

    @property
    def window(self) -> Window:
        options, weight = dict(self.layers[1].options), self.parameters[2]
        assert weight
        steps = options["stride"][0], options["dilation"][0]
        return Window(self.x.shape[_ROWS], weight.shape[_ROWS], *steps, *options["padding"][0])

    def calls(self, draft: Draft) -> Iterator[_Call]:
        """What lies between them are temporaries of the draft."""
        x = self.x
        for i, layer in enumerate(self.layers, 1):
            is_last = i == len(self.layers)
            out = self.out if is_last else draft.temporary(layer.shape, x.dtype, blocked=True)
            inputs = x, *self.parameters[2 * i - 2 : 2 * i], self.residual if is_last else None
            yield _Call(inputs, x := out, dict(layer.options))

    def strip(self, number: int, chunk: int, *, is_last: bool) -> "_Block":
        """The block that gives those rows of the first image."""
        window, (expand, depthwise, *project) = self.window, self.layers
        written = Span(number * chunk, window.outputs - number * chunk if is_last else chunk)
        top = written.start * window.stride - window.before
        bottom = window.size if is_last else top + (chunk - 1) * window.stride + window.span
        read = Span(top, bottom - top) if number else Span(0, bottom)
        options = dict(depthwise.options)
        options["padding"] = (0 if number else window.before, window.after * is_last), options["padding"][1]
        later = replace(depthwise, options=tuple(options.items())), *project
        layers = [replace(expand, shape=_cut(expand.shape, read))]
        layers += [replace(layer, shape=_cut(layer.shape, written)) for layer in later]
        residual = self.residual and _part(self.residual, written)
        return _Block(_part(self.x, read), residual, _part(self.out, written), layers, self.parameters)


def _cut(shape: Shape, rows: Span) -> Shape:
    return 1, shape[1], rows.count, shape[3]


def _part(view: View, rows: Span) -> View:
    skipped_bytes = rows.start * view.strides[_ROWS] * view.item_bytes
    return replace(view, shape=_cut(view.shape, rows), offset_bytes=view.offset_bytes + skipped_bytes)


def _phases(draft: Draft, block: _Block, owner: Draft, target: Target) -> Iterator[Phase]:
    """The draft keeps the packed weights, and the owner the temporaries."""
    for inputs, out, options in block.calls(owner):
        plan = make_plan(draft.op, plan_conv, target, *inputs, out=out, **options)
        yield from draft.adopt(plan, inputs, out, owner.temporary((plan.program.scratch_bytes,), "uint8"))


class _Strips:
    """Plans a block's strips, and gathers the buffers that they read and the scratch that they need."""

    def __init__(self, draft: Draft, block: _Block, chunk: int) -> None:
        self._draft, self._block, self._chunk = draft, block, chunk
        self.buffers: list[int] = []
        self.own_bytes = self.cycles = 0
        moving = (block.x, chunk * block.window.stride), (block.residual, chunk), (block.out, chunk)
        self._steps = {
            view.buffer: (rows * view.strides[_ROWS] * view.item_bytes, view.strides[0] * view.item_bytes)
            for view, rows in moving
            if view
        }

    def _place(self, view: View | None, number: int, temporary_bytes: int) -> StripPlace:
        if view is None:
            return StripPlace()
        if view.buffer in (SCRATCH, WORKER):
            start = temporary_bytes if view.buffer == WORKER else 0
            return StripPlace(OWN, start + view.offset_bytes, view.item_bytes)
        if view.buffer not in (RESULT, *self.buffers):
            self.buffers.append(view.buffer)
        operand = OUT if view.buffer == RESULT else SOURCES + self.buffers.index(view.buffer)
        down, across = self._steps.get(view.buffer, (0, 0))
        return StripPlace(operand, view.offset_bytes - number * down, view.item_bytes, down, across)

    def phases(self, number: int, *, is_last: bool = False) -> tuple[StripPhase, ...]:
        draft, strip = self._draft, self._block.strip(number, self._chunk, is_last=is_last)
        own = Draft(draft.op, replace(draft.target, cores=1))
        phases = list(_phases(draft, strip, own, own.target))
        temporary_bytes = round_up(own.program().scratch_bytes, LINE_BYTES)
        for phase in phases:
            self.own_bytes = larger(self.own_bytes, temporary_bytes + phase.worker_bytes)
        self.cycles = larger(self.cycles, sum(phase.cycles for phase in phases))
        return tuple(
            StripPhase(
                phase.body,
                phase.job,
                tuple(self._place(view, number, temporary_bytes) for view in phase.operands),
                phase.tasks,
            )
            for phase in phases
        )


def _strip_count(block: _Block, target: Target) -> int:
    """For each image. 0 if the layers are better run whole."""
    window, images, (rows, columns) = block.window, typical(block.out.shape[0]), block.out.shape[_ROWS:]
    weight_bytes = sum(view.size * view.item_bytes for view in block.parameters if view)
    # A tile's worth of pixels is summed in one order, however they are cut.
    if weight_bytes > target.l2_bytes or min(block.out.shape[3], block.x.shape[3]) < target.tile.rows:
        return 0
    maps = prod(dict(block.layers[1].options)["stride"]) + len(block.layers) - 2
    held_bytes = maps * block.layers[0].shape[1] * rows * columns * block.x.item_bytes
    fitting = ceil_div(held_bytes, int(_SHARE_OF_L2 * target.l2_bytes))
    count = ceil_div(round_up(images * fitting, target.cores), images)
    fewest_rows = max(_FEWEST_ROWS, int((window.span / window.stride - 1) / _MOST_REPEATED))
    if count > (most := rows // fewest_rows):
        count = most if images * most >= 4 * target.cores else 0
    return count if max(window.before, window.after) < window.span else 0


def _emit_strips(draft: Draft, block: _Block, wanted: int) -> None:
    window = block.window
    chunk = larger(ceil_div(window.outputs, wanted), ceil_div(window.before, window.stride))
    # Only the first and the last may meet the padding.
    count = larger(window.outputs - larger(ceil_div(window.after, window.stride), 1), 0) // chunk + 1
    strips, tasks = _Strips(draft, block, chunk), count * block.out.shape[0]
    job = StripsJob(
        strips=count,
        whole=strips.phases(1) if count > 2 else (),
        last=strips.phases(count - 1, is_last=True),
        first=strips.phases(0) if count > 1 else (),
    )
    sources = tuple(View.dense((1,), "uint8").placed(buffer) for buffer in strips.buffers)
    own = WorkerScratch().array(strips.own_bytes, "uint8")
    operands = StripsOperands(block.out.placed(RESULT), own, sources)
    draft.run(spec("strips"), job, operands, tasks=tasks, cycles=strips.cycles * tasks)
    draft.choose("conv.block", f"the layers run together on {chunk} of {window.outputs} rows at a time")


def plan_block(
    draft: Draft, x: View, residual: View | None, *parameters: View | None, layers: tuple[Layer, ...]
) -> None:
    """For layers that have been checked one by one, on blocked images of one size. There may be no third."""
    out = draft.result(layers[-1].shape, x.dtype, blocked=True)
    if not draft.needs_kernel:
        return
    block = _Block(x, residual, out, layers, parameters)
    for layer, weight in zip(layers, parameters[::2], strict=True):
        draft.products += prod(layer.shape) * prod(weight.shape[1:] if weight else ())
    if count := _strip_count(block, draft.target):
        return _emit_strips(draft, block, count)
    for phase in _phases(draft, block, draft, draft.target):
        draft.run(phase.body, phase.job, phase.operands, tasks=phase.tasks, cycles=phase.cycles)
    draft.choose(
        "conv.block_layers",
        "strips would be too thin or too few, so the layers run in turn",
    )
