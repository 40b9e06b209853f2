"""A validated convolution or pooling, with every view in NCHW order."""

from dataclasses import dataclass
from typing import Any

from shapes import options
from shapes.activation import IDENTITY, Activation
from shapes.conv.geometry import Window
from shapes.errors import ShapeError
from shapes.plan import Draft
from shapes.view import Shape, View

_LAYOUTS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC")}


@dataclass(frozen=True)
class Problem:
    """`bias` and `residual` are broadcast to the result. Pooling has no `weight`."""

    x: View
    out: View
    height: Window
    width: Window
    groups: int
    weight: View | None = None
    bias: View | None = None
    residual: View | None = None
    activation: Activation = IDENTITY
    pooling: str = ""
    """The tile's product, "max" or "sum"."""
    count_padding: bool = False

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
        return self.height.kernel * self.width.kernel

    @property
    def pixels(self) -> int:
        return self.images * self.height.outputs * self.width.outputs

    @property
    def interior_pixels(self) -> int:
        return self.images * len(self.height.interior) * len(self.width.interior)

    def operands(self, packed: View | None) -> dict[str, Any]:
        """By their roles in a phase."""
        return {"x": self.x, "y": packed, "bias": self.bias, "residual": self.residual, "out": self.out}

    def paths(self, border_path: str) -> str:
        border = self.pixels - self.interior_pixels
        return (
            f"interior: {self.interior_pixels} pixels on the fast path; "
            f"border: {border} pixels on the padded path, which {border_path}"
        )

    @property
    def is_pointwise(self) -> bool:
        return self.taps == 1 and self.interior_pixels == self.pixels


def read_layout(op: str, layout: Any, axes: int) -> str:
    return options.choice(op, "layout", layout, _LAYOUTS[axes])


@dataclass(frozen=True)
class Form:
    """The axes that the caller's x has, in order, such as "HWC". The result has the same."""

    letters: str

    @classmethod
    def of(cls, op: str, x: View, layout: str) -> "Form":
        if x.blocked and len(layout) == 4:
            return cls("NCHW")
        if x.rank not in (len(layout), len(layout) - 1):
            mend = " For a bare image or signal, pass x[None]." if x.rank == len(layout) - 2 else ""
            raise ShapeError(
                f"{op}: x must have the axes {layout} or {layout[1:]}, but has shape {x.shape}.{mend}"
            )
        return cls(layout[-x.rank :].replace("L", "W"))

    @property
    def channel_axis(self) -> int:
        return self.letters.index("C")

    def to_nchw(self, view: View) -> View:
        if view.blocked:
            return view
        view = view.with_rank(len(self.letters)).with_axis(len(self.letters))
        return view.permuted(self.letters.find(letter) for letter in "NCHW")

    def from_nchw(self, shape: Shape) -> Shape:
        return tuple(shape["NCHW".index(letter)] for letter in self.letters)


def result_of(
    draft: Draft, form: Form, x: View, filters: int, windows: list[Window], dtype: str, blocked: bool | None
) -> View:
    """In the form of x, unless a graph says whether it is `blocked`."""
    shape = x.shape[0], filters, *(max(window.outputs, 0) for window in windows)
    return form.to_nchw(
        draft.result(form.from_nchw(shape), dtype, blocked=x.blocked if blocked is None else blocked)
    )
