"""Transposed convolution: a convolution with the kernel flipped, over inputs that lie a stride apart.

Nothing is put between them. The outputs of each remainder of the stride meet only their own few taps, so
they form bands of their own, which the direct kernel takes as it takes a border.
"""

from dataclasses import dataclass, replace
from math import gcd

from shapes.axes import Span
from shapes.conv.geometry import Band, Padding, Window, axis_names
from shapes.elementwise.map import contiguous
from shapes.errors import ShapeError
from shapes.integers import ceil_div, larger, smaller, typical
from shapes.lazy import lazy
from shapes.plan import Draft
from shapes.symbolic.size import all_fixed, fixed
from shapes.view import Shape, View

MOST_SPACING = 4096


@dataclass(frozen=True)
class SpacedWindow(Window):
    """Its stride is 1, and its padding may be negative."""

    @lazy
    def outputs(self) -> int:
        return (self.size - 1) * self.spacing + self.before + self.after - self.span + 2

    @property
    def tap_step(self) -> int:
        return self.spacing // gcd(self.spacing, self.dilation)

    def _bands(self, count_padding: bool) -> tuple[Band, ...]:
        bands, spacing, outputs = [], self.spacing, self.outputs
        hop, before = self.dilation * self.tap_step // spacing, fixed(self.before)
        first_taps = {
            (before - tap * self.dilation) % spacing: tap for tap in range(min(self.tap_step, self.kernel))
        }
        for remainder in range(fixed(smaller(spacing, outputs))):
            if (first := first_taps.get(remainder)) is None:
                bands.append(Band(remainder, outputs, is_whole=False))
                continue
            taps = ceil_div(self.kernel - first, self.tap_step)
            own = Window(self.size, taps, 1, hop, (before - remainder - first * self.dilation) // spacing)
            own = replace(own, after=ceil_div(outputs - remainder, spacing) - own.outputs)
            for band in own.bands():
                start, last = (remainder + edge * spacing for edge in (band.start, band.stop - 1))
                tap, is_whole = first + band.first_tap * self.tap_step, band.taps == self.live_taps
                bands.append(replace(band, start=start, stop=last + 1, first_tap=tap, is_whole=is_whole))
        return tuple(bands)

    @property
    def interior(self) -> Span:
        start, stop = self.before - self.spacing + 1, self.size * self.spacing + self.before - self.span + 1
        return Span.between(larger(start, 0), smaller(stop, self.outputs))

    def typical(self) -> Window:
        before, after = all_fixed((self.before, self.after))
        return replace(self, size=typical(self.size), before=before, after=after)


def spaced_windows(
    op: str, sizes: Shape, kernel: Shape, *, stride: Shape, dilation: Shape, padding: Padding, extra: Shape
) -> tuple[Window, ...]:
    """`padding` is cut from the result, and `extra` is added at its end."""
    windows = []
    for axis, name in enumerate(axis_names(len(sizes))):
        if not sizes[axis]:
            raise ShapeError(f"{op}: x has an empty image {sizes}, which gives the result no size.")
        overhang, (start, end) = (kernel[axis] - 1) * dilation[axis], padding[axis]
        before, after = overhang - start, overhang - end + extra[axis]
        kind = Window if stride[axis] == 1 and min(before, after) >= 0 else SpacedWindow
        window = kind(sizes[axis], kernel[axis], 1, dilation[axis], before, after, spacing=stride[axis])
        if window.outputs < 1:
            raise ShapeError(
                f"{op}: padding {padding[axis]} cuts away all of the {window.outputs + start + end} outputs "
                f"along the {name}, for an image {sizes} and a kernel {kernel}."
            )
        windows.append(window)
    return tuple(windows)


def flipped(weight: View) -> View:
    (_, _, *kernel), (outer, inner, *strides) = weight.shape, weight.strides
    last = sum((size - 1) * stride for size, stride in zip(kernel, strides, strict=True))
    return weight.restrided(weight.shape, (outer, inner, *(-stride for stride in strides)), last)


def regrouped(draft: Draft, weight: View, groups: int) -> View:
    """(channels, filters / groups, ...) as (filters, channels / groups, ...)."""
    (channels, filters, *kernel), (channel, own_filter, *taps) = weight.shape, weight.strides
    channels //= groups
    if groups > 1:
        swapped = weight.restrided(
            (groups, filters, channels, *kernel), (channels * channel, own_filter, channel, *taps)
        )
        weight = contiguous(draft, swapped, weight.dtype)
        _, own_filter, channel, *taps = View.dense(weight.shape).strides
    return weight.restrided((groups * filters, channels, *kernel), (own_filter, channel, *taps))
