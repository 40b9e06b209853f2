"""Resize, one axis at a time: by our kernel where it has the rule, and else by gathers."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from numba_kernels.onnx.converters.movement import gather
from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.sizes import in_type
from numba_kernels.onnx.values import (
    Tensor,
    apply,
    cast,
    check_table_length,
    elementwise,
    integers,
    is_known,
    like,
    positions,
)
from shapes.broadcast import read_shape
from shapes.dtypes import integer_range
from shapes.errors import check_size
from shapes.options import axis_indices
from shapes.symbolic.size import varies

Mode = Literal["nearest", "linear", "cubic"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
# As in onnxruntime, a position that float32 puts this near to a tie is one: 4.5 / 0.3 is meant to be 15.
_NEAR_TIE = 1e-6
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5 - _NEAR_TIE),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5 + _NEAR_TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _scaled(size: int, scale: Any) -> float:
    """In the precision of `scale`."""
    return in_type(size * float(scale), "float32") if type(scale) is np.float32 else size * scale


def _sources(coordinates: str, size: int, new_size: int, scale: Any) -> Tensor:
    """Where each output lies on the input's axis, worked out in the precision of `scale`.

    A file's scales are float32, and only in float32 is 1 / 0.2 the 5 that the exporter meant.
    """
    is_single = type(scale) is np.float32 and coordinates != "align_corners"
    outputs = positions(new_size, "float32" if is_single else "float64", size, scale)
    if coordinates == "asymmetric":
        sources = outputs / scale
    elif coordinates == "tf_half_pixel_for_nn":
        sources = (outputs + 0.5) / scale
    elif coordinates in ("align_corners", "pytorch_half_pixel") and new_size == 1:
        sources = outputs
    elif coordinates == "align_corners":
        sources = outputs * (size - 1) / (new_size - 1)
    else:
        is_symmetric = coordinates == "half_pixel_symmetric"
        shift = size / 2 * (1 - new_size / _scaled(size, scale)) if is_symmetric else 0
        sources = shift + (outputs + 0.5) / scale - 0.5
    # In float64, a position that should be whole, or a tie, must not fall either way by rounding.
    return np.floor(cast(sources, np.float64) * 1e9 + 0.5) / 1e9


def _cropped_sources(start: Tensor, end: Tensor, size: int, new_size: int) -> Tensor:
    shares = positions(new_size, "float64") / (new_size - 1) if new_size > 1 else np.full(1, 0.5)
    return (start + shares * (end - start)) * (size - 1)


def cubic_weight(distance: Tensor, slope: float) -> Tensor:
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    return np.where(
        distance <= 1,
        near,
        np.where(distance < 2, (((distance - 5) * distance + 8) * distance - 4) * slope, 0),
    )


def _filtered(
    x: Tensor, axis: int, sources: Tensor, stretch: Any, slope: float | None, excludes_outside: int
) -> Tensor:
    """By a cubic of that slope, or else a tent, made `stretch` times as wide."""
    size, reach = x.shape[axis], math.ceil((1 if slope is None else 2) * stretch)
    check_table_length(sources.shape[0] * 2 * reach)
    pixels = np.floor(sources)[:, None] + (positions(2 * reach, "float64") + (1 - reach))
    distances = abs(pixels - sources[:, None]) / stretch
    weights = np.maximum(1 - distances, 0) if slope is None else cubic_weight(distances, slope)
    weights = weights * ((pixels >= 0) & (pixels < size)) if excludes_outside else weights
    weights = cast(weights / weights.sum(1, keepdims=True), x.dtype)[(..., *[None] * (x.ndim - 1 - axis))]
    return (gather(x, cast(np.clip(pixels, 0, size - 1), np.int64), axis=axis) * weights).sum(axis + 1)


def _by_kernel(
    x: Tensor, shape: Any, targets: dict[int, Any], mode: str, coordinates: str, rounding: str
) -> Tensor:
    """None unless `interpolate`, which keeps a value blocked, has just this rule."""
    if not (
        3 <= x.ndim <= 5 and x.dtype.kind == "f" and x.shape[:2] == shape[:2] and 0 not in x.shape + shape
    ):
        return None
    scales = [targets.get(axis, (0, 1))[1] for axis in range(x.ndim)]
    if mode == "nearest" or coordinates != "align_corners":
        is_whole = all(
            not varies(scale) and scale % 1 == 0 and new == old * int(scale)
            for scale, old, new in zip(scales, x.shape, shape, strict=True)
        )
        wanted = (
            (coordinates, rounding) == ("asymmetric", "floor")
            if mode == "nearest"
            else coordinates in ("half_pixel", "pytorch_half_pixel") and 1 not in shape[2:]
        )
        if not (is_whole and wanted):
            return None
    mode = mode if mode == "nearest" else ("linear", "bilinear", "trilinear")[x.ndim - 3]
    return apply(
        "interpolate", x, size=shape[2:], mode=mode, align_corners=coordinates == "align_corners" or None
    )


def _blend(x: Tensor, axis: int, sources: Tensor) -> Tensor:
    edges = np.floor(sources), np.ceil(sources)
    below, above = (gather(x, cast(edge, np.int64), axis=axis) for edge in edges)
    share = (sources - edges[0])[(..., *[None] * (x.ndim - 1 - axis))]
    return elementwise(
        "add",
        elementwise("multiply", below, cast(1 - share, x.dtype)),
        elementwise("multiply", above, cast(share, x.dtype)),
    )


def _targets(old: list[int], scales: Tensor, sizes: Tensor, policy: str) -> list[tuple[int, Any]]:
    """The new size and the scale of each resized axis. A scale from `scales` stays float32."""
    if not integers(sizes):
        factors: Any = [] if scales is None else np.ravel(scales).astype(np.float32)
        if len(factors) != len(old) or not all(0 < factor < math.inf for factor in factors):
            raise ValueError(
                f"it needs sizes, or a positive scale for each of {len(old)} axes, but has {factors}."
            )
        pairs = list(zip(old, factors, strict=True))
        for n, factor in pairs:
            check_table_length(0 if factor == 1 else math.floor(n * float(factor)))
        return [(n if factor == 1 else math.floor(_scaled(n, factor)), factor) for n, factor in pairs]
    pairs = [(new, new / max(n, 1)) for n, new in zip(old, integers(sizes), strict=True)]
    if policy == "stretch":
        return pairs
    scale = (min if policy == "not_larger" else max)(scale for _, scale in pairs)
    return [(math.floor(scale * n + 0.5), scale) for n in old]


@converts("Resize", since=11, fixed=(2, 3))
def resize(
    x: Tensor,
    roi: Tensor = None,
    scales: Tensor = None,
    sizes: Tensor = None,
    /,
    *,
    antialias: Literal[0, 1] = 0,
    axes: Any = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Tensor:
    coordinates = coordinate_transformation_mode
    chosen = axis_indices("Resize", axes or list(range(x.ndim)), x.shape)
    targets = dict(
        zip(
            chosen,
            _targets([x.shape[a] for a in chosen], scales, sizes, keep_aspect_ratio_policy),
            strict=True,
        )
    )
    shape = read_shape("Resize", [targets.get(axis, (size,))[0] for axis, size in enumerate(x.shape)])
    check_size("Resize", "the result", shape, 8)
    check_table_length(max((size for size, scale in targets.values() if scale != 1), default=0))
    if (
        mode != "cubic"
        and not antialias
        and (y := _by_kernel(x, shape, targets, mode, coordinates, nearest_mode)) is not None
    ):
        return y
    y, crops = (
        cast(x, np.float64) if mode != "nearest" and x.dtype.kind in "biu" else x,
        coordinates == "tf_crop_and_resize",
    )
    outside: Tensor = np.array(False)
    # The last axis goes element by element, so it goes first, while there is least of it to enlarge.
    for axis, (new_size, scale) in sorted(targets.items(), reverse=True):
        if scale == 1 and not crops:
            continue
        if not (size := x.shape[axis]) and new_size:
            raise ValueError(f"axis {axis} is empty, so it cannot be resized to {new_size}.")
        if crops:
            start, end = cast(roi, np.float64).reshape(2, -1)[:, chosen.index(axis)]
            sources = _cropped_sources(start, end, size, new_size)
            outside = outside | ((sources < 0) | (sources > size - 1))[(..., *[None] * (x.ndim - 1 - axis))]
        else:
            sources = _sources(coordinates, size, new_size, scale or 1.0)
        stretch = 1 / (scale * 1.0) if antialias and mode != "nearest" and 0 < scale < 1 else 1
        if mode == "cubic" or stretch != 1:
            y = _filtered(
                y, axis, sources, stretch, cubic_coeff_a if mode == "cubic" else None, exclude_outside
            )
            continue
        sources = np.clip(sources, 0, size - 1)
        sources = _ROUNDINGS[nearest_mode](sources) if mode == "nearest" else sources
        if np.any(sources % 1) if is_known(sources) else mode == "linear":
            y = _blend(y, axis, sources)
        elif not (is_known(sources) and np.array_equal(sources, np.arange(size))):
            y = gather(y, cast(sources, np.int64), axis=axis)
    y = np.where(outside, like(y, extrapolation_value), y) if crops else y
    if mode == "cubic" and x.dtype.kind in "iu":
        y = np.clip(np.rint(y), *integer_range(x.dtype.name))
    return cast(y, x.dtype)


@converts("Upsample", since=9, fixed=(1,))
@converts("Resize", since=10, fixed=(1,))
def resize_by_scales(x: Tensor, scales: Tensor, /, *, mode: Mode = "nearest") -> Tensor:
    """The spec names no rounding. As in onnxruntime, it is up on an axis that shrinks, and else down."""
    options: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    shrunk = resize(x, None, np.minimum(scales, 1), nearest_mode="ceil", **options)
    return resize(shrunk, None, np.maximum(scales, 1), nearest_mode="floor", **options)


@converts("Upsample", since=7)
def upsample_by_attribute(x: Tensor, /, *, scales: Any, mode: Mode = "nearest") -> Tensor:
    return resize_by_scales(x, np.array(scales, np.float32), mode=mode)
