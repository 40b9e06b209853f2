"""A validated convolution or pooling, with every view in the order images, channels, pixels."""

from dataclasses import dataclass, replace
from math import prod
from typing import Literal

from shapes import options
from shapes.conv.geometry import Window
from shapes.errors import ShapeError
from shapes.integers import (
    typical,
)
from shapes.plan import Draft
from shapes.symbolic.size import all_fixed, fixed, present
from shapes.tile.epilogue import Epilogue, EpilogueTypes
from shapes.view import Shape, View

_LAYOUTS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}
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

    @property
    def types(self) -> EpilogueTypes:
        return self.epilogue.types(self.sums, self.out.dtype)

    @property
    def lanewise_dtype(self) -> str:
        """What a kernel that loads vectors of x reads. Few pairs of types have code of their own."""
        return self.x.dtype if self.x.dtype == self.out.dtype else self.sums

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
    def pixels(self) -> int:
        return self.images * prod(window.outputs for window in self.windows)

    @property
    def interior_pixels(self) -> int:
        return self.images * prod(window.interior.count for window in self.windows)

    def paths(self, border_path: str = "the border path, which skips the taps outside") -> str:
        border = self.pixels - self.interior_pixels
        how = f" on {border_path}" * bool(present(border))
        return f"interior: {self.interior_pixels} pixels on the fast path; border: {border} pixels{how}"

    @property
    def is_pointwise(self) -> bool:
        return self.taps == 1 and self.interior_pixels == self.pixels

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
            weight=self.weight and like(self.weight, self.weight.shape),
            epilogue=self.epilogue.with_addends(lambda view: View((), (), view.dtype)),
        )


def read_layout(op: str, layout: object, axes: int) -> str:
    return options.choice(op, "layout", layout, _LAYOUTS[axes])


@dataclass(frozen=True)
class Form:
    """The axes that the caller's x has, in order, such as "HWC". The result has the same."""

    letters: str

    @classmethod
    def of(cls, op: str, x: View, layout: str) -> "Form":
        if x.blocked and len(layout) == x.rank:
            return cls(_LAYOUTS[x.rank - 2][0])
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
        if view.blocked:
            return view
        view = view.with_rank(len(self.letters)).with_axis(len(self.letters))
        return view.permuted(self.letters.find(letter) for letter in self.standard)

    def from_standard(self, shape: Shape) -> Shape:
        return tuple(shape[self.standard.index(letter)] for letter in self.letters)

    def result(self, draft: Draft, shape: Shape, dtype: str, *, blocked: bool) -> View:
        """Fixes the result in this form. `shape` and the returned view are in the standard one."""
        return self.to_standard(draft.result(self.from_standard(shape), dtype, blocked=blocked))


def result_shape(x: View, filters: int, windows: tuple[Window, ...]) -> Shape:
    return x.shape[0], filters, *(max(window.outputs, 0) for window in windows)
