"""A validated convolution or pooling, with every view in the order images, channels, pixels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Literal

from shapes import options
from shapes.borders import CONSTANT
from shapes.broadcast import check_broadcasts_to
from shapes.conv.geometry import Window
from shapes.conv.transposed import SpacedWindow, flipped, regrouped
from shapes.errors import ShapeError
from shapes.integers import (
    typical,
)
from shapes.layout.reorder import LAYOUTS, plain
from shapes.plan import Draft
from shapes.symbolic.size import all_fixed, fixed, present
from shapes.tile.epilogue import Epilogue, EpilogueTypes
from shapes.view import Shape, View

_FAR = 2**20
Pooling = Literal["", "max", "sum"]


@dataclass(frozen=True)
class Problem:
    """The epilogue's addends are broadcast to the result. Pooling has no `weight`."""

    x: View
    out: View
    windows: tuple[Window, ...]
    """One for each axis after the channels, of which there are at least two."""
    sums: str
    """Their type."""
    groups: int
    weight: View | None = None
    epilogue: Epilogue = Epilogue()
    pooling: Pooling = ""
    count_padding: bool = False
    is_transposed: bool = False
    """The weight is (channels, filters / groups, ...), as `filters_first` takes it."""
    arrange_weight: Callable[[Draft, View], tuple[View]] | None = None
    """Gives the weight the shape that x has been given, before it is packed."""
    in_matrices: bool = False
    """Its quads are multiplied a matrix at a time. It then has no border."""

    def filters_first(self, draft: Draft, weight: View) -> View:
        if self.arrange_weight:
            return self.arrange_weight(draft, weight)[0]
        return regrouped(draft, flipped(weight), self.groups) if self.is_transposed else weight

    @property
    def is_spaced(self) -> bool:
        """Only the direct kernel takes such windows."""
        return any(isinstance(window, SpacedWindow) for window in self.windows)

    @property
    def is_in_quads(self) -> bool:
        """Then x is unsigned bytes, perhaps widened to words, in whole bursts."""
        return self.sums == "int32" and self.groups == 1 and self.weight is not None

    @property
    def types(self) -> EpilogueTypes:
        return self.epilogue.types(self.sums, self.out.dtype)

    @property
    def lanewise_dtype(self) -> str:
        """What a kernel that loads vectors of x reads. Few pairs of types have code of their own."""
        is_quantised = self.sums == "int32" and self.weight
        return self.x.dtype if self.x.dtype == self.out.dtype or is_quantised else self.sums

    @property
    def images(self) -> int:
        return self.out.shape[0]

    @property
    def channels(self) -> int:
        return self.x.shape[1]

    @property
    def filters(self) -> int:
        return self.out.shape[1]

    @property
    def group_channels(self) -> int:
        return self.channels // self.groups

    @property
    def group_filters(self) -> int:
        return self.filters // self.groups

    @property
    def taps(self) -> int:
        return prod(window.kernel for window in self.windows)

    @property
    def live_taps(self) -> int:
        return prod(window.live_taps for window in self.windows)

    @property
    def spacing(self) -> int:
        """The outputs that share one input's place."""
        return prod(window.spacing for window in self.windows)

    @property
    def is_mapped(self) -> bool:
        return any(window.border != CONSTANT for window in self.windows)

    @property
    def pixels(self) -> int:
        return self.images * prod(window.outputs for window in self.windows)

    @property
    def interior_pixels(self) -> int:
        return self.images * prod(window.interior.count for window in self.windows)

    def paths(self, border_path: str = "") -> str:
        outside = "maps the taps outside to pixels inside" if self.is_mapped else "skips the taps outside"
        border_path = border_path or f"the border path, which {outside}"
        border = self.pixels - self.interior_pixels
        how = f" on {border_path}" * bool(present(border))
        return f"interior: {self.interior_pixels} pixels on the fast path; border: {border} pixels{how}"

    @property
    def is_pointwise(self) -> bool:
        return self.taps == 1 and not self.is_spaced and self.interior_pixels == self.pixels

    def typical(self) -> "Problem":
        """What kernels and boxes are chosen for, so that the choice holds for a whole class of sizes.

        It is only for estimates: of the strides it keeps just those that are short.
        """
        windows, images = tuple(window.typical() for window in self.windows), typical(self.images)

        def like(view: View, shape: Shape) -> View:
            strides = tuple(fixed(stride) if -3 < stride < 3 else _FAR for stride in view.strides)
            return View(all_fixed(shape), strides, view.dtype, view.blocked, view.constant)

        shape = images, self.filters, *(window.outputs for window in windows)
        return replace(
            self,
            x=like(self.x, (images, self.channels, *(window.size for window in windows))),
            out=like(self.out, shape),
            windows=windows,
            groups=fixed(self.groups),
            arrange_weight=None,
            weight=self.weight and like(self.weight, self.weight.shape),
            epilogue=self.epilogue.with_addends(lambda view: View((), (), view.dtype)),
        )


def read_layout(op: str, layout: object, axes: int) -> str:
    return options.choice(op, "layout", layout, LAYOUTS[axes])


@dataclass(frozen=True)
class Form:
    """The axes that the caller's x has, in order, such as "HWC". The result has the same."""

    letters: str

    @classmethod
    def of(cls, op: str, x: View, layout: str) -> "Form":
        if x.blocked:
            if x.rank != len(layout):
                raise ShapeError(f"{op}: a Blocked x must have {len(layout)} axes, but has shape {x.shape}.")
            layout = LAYOUTS[x.rank - 2][0]
        if x.rank not in (len(layout), len(layout) - 1):
            mend = " For a bare image or signal, pass x[None]." if x.rank == len(layout) - 2 else ""
            raise ShapeError(
                f"{op}: x must have the axes {layout} or {layout[1:]}, but has shape {x.shape}.{mend}"
            )
        return cls(layout[-x.rank :].replace("L", "W"))

    @property
    def channel_axis(self) -> int:
        return self.letters.index("C")

    @property
    def standard(self) -> str:
        """The order of a problem's axes. A signal is an image of one row."""
        return "NCDHW" if "D" in self.letters else "NCHW"

    def to_standard(self, view: View) -> View:
        if view.blocked and view.rank == 3:
            return replace(view.with_axis(2), blocked=True)
        if view.blocked:
            return view
        view = view.with_rank(len(self.letters)).with_axis(len(self.letters))
        return view.permuted(self.letters.find(letter) for letter in self.standard)

    def addend(self, draft: Draft, name: str, view: View, out: View) -> View:
        """`view` broadcasts to the result in this form, but a Blocked of its rank does so channels first."""
        form = self
        if view.blocked and view.rank == len(self.letters):
            form = Form(LAYOUTS[view.rank - 2][0].replace("L", "W"))
        check_broadcasts_to(draft.op, name, view.shape, form.from_standard(out.shape))
        return form.to_standard(view if view.rank == len(self.letters) else plain(draft, view))

    def from_standard(self, shape: Shape) -> Shape:
        return tuple(shape[self.standard.index(letter)] for letter in self.letters)

    def result(self, draft: Draft, shape: Shape, dtype: str, *, blocked: bool) -> View:
        """Fixes the result in this form. `shape` and the returned view are in the standard one."""
        return self.to_standard(draft.result(self.from_standard(shape), dtype, blocked=blocked))


def result_shape(x: View, filters: int, windows: tuple[Window, ...]) -> Shape:
    return x.shape[0], filters, *(max(window.outputs, 0) for window in windows)
