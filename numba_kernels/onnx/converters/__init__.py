"""One small function for each ONNX operator. They call the operator table, and hold no kernel."""

from numba_kernels.onnx.converters import (
    arithmetic,
    constants,
    control,
    detection,
    fused,
    indexing,
    layers,
    movement,
    quantised,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    signal,
)

__all__ = [
    "arithmetic",
    "constants",
    "control",
    "detection",
    "fused",
    "indexing",
    "layers",
    "movement",
    "quantised",
    "random",
    "recurrent",
    "reductions",
    "resize",
    "sampling",
    "signal",
]
