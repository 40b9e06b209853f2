"""What to pass when x and the weight disagree on the channels. Only what would then run is advised."""

from collections.abc import Callable

from shapes.view import Shape

_OTHER_LAYOUT = {
    "NCHW": "NHWC",
    "NHWC": "NCHW",
    "NCL": "NLC",
    "NLC": "NCL",
    "NCDHW": "NDHWC",
    "NDHWC": "NCDHW",
}
_MOST_COLOURS = 4


def channel_advice(
    x: Shape,
    weight: Shape,
    layout: str,
    groups: int,
    *,
    fits: Callable[[Shape], bool],
    may_change_layout: bool,
    may_group: bool,
    may_add_filters: bool,
) -> str:
    """`fits` says whether the kernel fits an image of the given sizes."""
    axes, filters, group_channels = len(weight) - 2, *weight[:2]
    first, last = (x[-axes - 1], x[-axes:]), (x[-1], x[-axes - 1 : -1])
    own, other = (last, first) if layout.endswith("C") else (first, last)
    relabel = f' x looks like {_OTHER_LAYOUT[layout]}: pass layout="{_OTHER_LAYOUT[layout]}"'
    may_change_layout = may_change_layout and fits(other[1])
    if may_change_layout and other[0] == group_channels * groups:
        return f"{relabel}."
    readings = [(own[0], " For a grouped convolution, pass")] * fits(own[1])
    if may_change_layout and other[0] <= _MOST_COLOURS < own[0]:
        readings.append((other[0], f"{relabel} and"))
    options = [
        (channels // group_channels, channels, start)
        for channels, start in readings
        if may_group and channels and group_channels and channels % group_channels == 0
    ]
    for count, _, start in options:
        if filters % count == 0:
            return f"{start} groups={count}."
    for count, channels, start in options:
        if may_add_filters and channels <= _MOST_COLOURS:
            tiled = f"np.tile(weight, {(count, *[1] * (axes + 1))})"
            return f"{start} groups={count}, with {tiled} to filter each group alike."
    return ""
