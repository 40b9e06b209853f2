"""Non-maximum suppression: the best boxes of each class that do not overlap a better one."""

from dataclasses import dataclass

from shapes.elementwise.map import contiguous, written
from shapes.errors import ShapeError
from shapes.operands import Input, Operands, Result, Scratch, WorkerScratch
from shapes.plan import Draft, spec
from shapes.view import View

_BOX_CYCLES = 20


@dataclass(frozen=True)
class SuppressOperands(Operands):
    boxes: Input
    scores: Input
    limits: Input
    out: Result
    waiting: Scratch
    """A heap of the boxes whose scores are high enough."""


@dataclass(frozen=True)
class SuppressJob:
    """A task is one class of one image."""

    classes: int
    boxes: int
    count: int


def plan_suppress(draft: Draft, boxes: View, scores: View, limits: View, *, count: int) -> None:
    """A box is its two lower edges and its two upper ones. `limits` are on the overlap, and on the score.

    The result is (images, classes, count) of the boxes' numbers, and then of -1.
    """
    if scores.rank != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ShapeError(
            f"{draft.op}: boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}."
        )
    images, classes, length = scores.shape
    out = draft.result((images, classes, count), "int64")
    if not draft.needs_kernel:
        return
    boxes, scores, limits = (contiguous(draft, own, "float32") for own in (boxes, scores, limits))
    with written(draft, out, directly=out.is_contiguous) as destination:
        operands = SuppressOperands(
            boxes, scores, limits, destination, WorkerScratch().array(length, "int64")
        )
        job = SuppressJob(classes, length, count)
        draft.run(
            spec("reduce.suppress"), job, operands, tasks=images * classes, cycles=scores.size * _BOX_CYCLES
        )
    draft.choose("reduce.suppress", "each box, best first, is compared with those already chosen")
