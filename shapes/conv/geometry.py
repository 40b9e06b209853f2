"""How a window slides along one axis, and the options that describe it."""

from dataclasses import dataclass, replace
from itertools import pairwise

from shapes import options
from shapes.axes import Span
from shapes.borders import CONSTANT, MIRROR, NEAREST
from shapes.errors import MAX_WINDOW_OPTION, ShapeError
from shapes.integers import (
    ceil_div,
    smaller,
    typical,
)
from shapes.lazy import lazy
from shapes.symbolic.size import all_fixed, fixed
from shapes.view import Shape

Padding = tuple[tuple[int, int], ...]
_PADDING_FORMS = {
    1: "((start, end),)",
    2: "(h, w) or ((top, bottom), (left, right))",
    3: "(d, h, w) or ((front, back), (top, bottom), (left, right))",
}
_MOST_MAPPED_PADDING = 2**16


@dataclass(frozen=True)
class Band:
    """Outputs from `start` up to `stop`, a window's `spacing` apart, whose taps meet the image alike."""

    start: int
    stop: int
    first_tap: int = 0
    taps: int = 0
    position: int = 0
    """The input under the first output's first tap. It is outside the image only if the border is mapped."""
    divisor: int = 1
    """This axis's factor in what an average divides by."""
    is_whole: bool = True
    """Whether it has every tap, and all inside the image."""


@dataclass(frozen=True)
class Window:
    """`before` and `after` are the padding of an axis of `size` inputs."""

    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    ceil_mode: bool = False
    border: int = CONSTANT
    spacing: int = 1
    """The stride of a transposed convolution."""

    @property
    def tap_step(self) -> int:
        """From one tap that an output meets to the next."""
        return 1

    @property
    def live_taps(self) -> int:
        """The most that an output meets."""
        return ceil_div(self.kernel, self.tap_step)

    @lazy
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @lazy
    def outputs(self) -> int:
        slack = self.size + self.before + self.after - self.span
        if not self.ceil_mode:
            return slack // self.stride + 1
        # The last window may overhang, but must start before the padding at the end.
        return min(ceil_div(slack, self.stride) + 1, ceil_div(self.size + self.before, self.stride))

    def reach(self, outputs: int) -> int:
        """The inputs, padding included, that this many neighbouring outputs read."""
        return (outputs - 1) * self.stride + self.span

    def _taps_below(self, output: int, position: int) -> int:
        start = output * self.stride - self.before
        return min(max(ceil_div(position - start, self.dilation), 0), self.kernel)

    def _next_edge(self, output: int, position: int) -> int:
        """The first later output that has fewer taps below `position`."""
        taps = self._taps_below(output, position)
        edge = ceil_div(position + self.before - (taps - 1) * self.dilation, self.stride)
        return min(edge, self.outputs) if taps else self.outputs

    @lazy
    def _known_bands(self) -> dict[bool, tuple[Band, ...]]:
        return {}

    def bands(self, count_padding: bool = False) -> tuple[Band, ...]:
        known = self._known_bands
        return known.get(count_padding) or known.setdefault(count_padding, self._bands(count_padding))

    def _bands(self, count_padding: bool) -> tuple[Band, ...]:
        end = self.size + self.after if count_padding else self.size
        edges = [0]
        while edges[-1] < self.outputs:
            edges.append(min(self._next_edge(edges[-1], position) for position in (0, self.size, end)))
        bands = []
        for start, stop in pairwise(edges):
            first = self._taps_below(start, 0)
            taps = self._taps_below(start, self.size) - first
            position, is_whole = start * self.stride - self.before, taps == self.kernel
            if self.border == CONSTANT:
                divisor = self._taps_below(start, end) if count_padding else taps
                bands.append(
                    Band(start, stop, first, taps, position + first * self.dilation, divisor, is_whole)
                )
            elif is_whole:
                bands.append(Band(start, stop, 0, taps, position))
            else:
                # Where the image folds back, no two outputs find their taps at the same offsets.
                for i in range(fixed(stop - start)):
                    own = position + i * self.stride
                    bands.append(Band(start + i, start + i + 1, 0, self.kernel, own, is_whole=False))
        return tuple(bands)

    @property
    def interior(self) -> Span:
        """The outputs whose windows lie wholly inside the image."""
        stop = (self.size + self.before - self.span) // self.stride + 1
        return Span.between(ceil_div(self.before, self.stride), smaller(stop, self.outputs))

    def typical(self) -> "Window":
        """The longest of its class. It ends as this one does."""
        size = fixed(self.size - self.outputs * self.stride) + typical(self.outputs) * self.stride
        kernel, before, after = all_fixed((self.kernel, self.before, self.after))
        return replace(self, size=size, kernel=kernel, before=before, after=after)


def _checked(op: str, name: str, values: Shape, least: int) -> Shape:
    if not all(least <= value <= MAX_WINDOW_OPTION for value in values):
        raise ShapeError(f"{op}: {name} must be from {least} to 2**31 - 1, but is {values}.")
    return values


def per_axis(op: str, name: str, value: object, axes: int, least: int = 1) -> Shape:
    values = all_fixed(options.integers(op, name, value))
    if len(values) not in (1, axes):
        raise ShapeError(f"{op}: {name} must be one integer, or {axes} (one for each axis), but is {values}.")
    return _checked(op, name, values * (axes // len(values)), least)


def read_padding(op: str, padding: object, axes: int) -> Padding | str:
    """Nested pairs, or "same"."""
    if isinstance(padding, str):
        named = options.choice(op, "padding", padding, ("valid", "same"))
        return named if named == "same" else ((0, 0),) * axes
    items = options.items(padding)
    sides = [_checked(op, "padding", options.integers(op, "padding", item), 0) for item in items]
    if len(sides) not in (1, axes) or any(len(pair) not in (1, 2) for pair in sides):
        forms = _PADDING_FORMS[axes]
        raise ShapeError(
            f"{op}: padding {padding} is ambiguous, since libraries disagree on the order of a flat list. "
            f"Pass an integer, {forms}."
        )
    return tuple((pair[0], pair[-1]) for pair in sides) * (axes // len(sides))


def padding_of(windows: tuple[Window, ...]) -> Padding:
    return tuple((window.before, window.after) for window in windows)


def axis_names(axes: int) -> tuple[str, ...]:
    return ("depth", "height", "width")[-axes:] if axes > 1 else ("length",)


def _mapped(op: str, window: Window, border: int, name: str) -> Window:
    """As in PyTorch, padding may fold back or wrap around only once."""
    padding, most = max(window.before, window.after), window.size - (border == MIRROR)
    if border == CONSTANT or not padding:
        return window
    if padding > _MOST_MAPPED_PADDING:
        raise ShapeError(f"{op}: padding {padding} is past the limit of 2**16 for any mode but zeros.")
    if not window.size or (border != NEAREST and padding > most):
        raise ShapeError(
            f"{op}: this padding_mode can take at most {max(most, 0)} pixels from a {name} of {window.size}, "
            f"but the padding there is {padding}."
        )
    return replace(window, border=border)


def make_windows(
    op: str,
    sizes: Shape,
    kernel: Shape,
    *,
    stride: Shape,
    dilation: Shape,
    padding: Padding | str,
    ceil_mode: bool = False,
    border: int = CONSTANT,
) -> tuple[Window, ...]:
    windows = []
    for axis, name in enumerate(axis_names(len(sizes))):
        bare = Window(sizes[axis], kernel[axis], stride[axis], dilation[axis])
        if isinstance(padding, str):
            total = max(bare.reach(ceil_div(bare.size, bare.stride)) - bare.size, 0)
            before, after = total // 2, total - total // 2
        else:
            before, after = padding[axis]
        window = replace(bare, before=before, after=after, ceil_mode=ceil_mode)
        if window.outputs < 1 and (bare.size or not isinstance(padding, str)):
            raise ShapeError(
                f"{op}: the kernel {kernel} spans {window.span} along the {name}, but the image {sizes} has "
                f"only {bare.size + before + after} there with its padding. Pad more, or shrink the kernel."
            )
        windows.append(_mapped(op, window, border, name))
    return tuple(windows)
