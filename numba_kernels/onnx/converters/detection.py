"""The selection of boxes."""

from typing import Literal

import numpy as np

from numba_kernels.onnx.converters.indexing import true_places, unravelled
from numba_kernels.onnx.converters.movement import gather
from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.values import Tensor, apply, integers, like
from shapes.integers import clamped


@converts("NonMaxSuppression", fixed=(2,))
def suppress(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor = None,
    overlap: Tensor = None,
    least_score: Tensor = None,
    /,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Tensor:
    first, second = boxes[..., :2], boxes[..., 2:]
    first, second = (first - second / 2, first + second / 2) if center_point_box else (first, second)
    corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)
    limits = [
        like(scores, default) if own is None else own.reshape(())
        for own, default in ((overlap, 0), (least_score, -np.inf))
    ]
    chosen = apply(
        "suppress",
        corners,
        scores,
        np.stack(limits),
        count=clamped((integers(most) or [0])[0], 0, scores.shape[-1]),
    )
    places = true_places(chosen >= 0)
    return np.stack([*unravelled(places, chosen.shape)[:2], gather(chosen.reshape(-1), places)], -1)
