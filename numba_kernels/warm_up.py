"""Fills the JIT cache ahead of time, as a container build would."""

from math import prod

import numba
import numpy as np

import numba_kernels as nk
from numba_kernels.kernels.registry import PARALLEL_LOOPS, code_for, parallel_loop_for
from numba_kernels.runtime import cache, threads
from shapes.plan import spec


def _mixed(*shape: int) -> np.ndarray:
    """Fractions of both signs, as trained weights are. Others would keep a convolution direct."""
    return np.resize(np.array([0.5, -0.25], np.float32), prod(shape)).reshape(shape)


def _run_common_kernels() -> None:
    """The layers of a typical convolutional network and of a transformer, and a blur."""
    image = _mixed(1, 3, 64, 64)
    for x in (image, nk.to_blocked(image)):
        for size in (3, 7):
            nk.conv2d(x, _mixed(64, 3, size, size), stride=2, padding=size // 2)
    nk.conv2d(image[:, :1], _mixed(1, 1, 5, 5), padding="same")
    for side in (7, 28):
        for x in (_mixed(1, 256, side, side), nk.to_blocked(_mixed(1, 256, side, side))):
            for stride in (1, 2):
                for filters, channels, size in ((256, 256, 3), (24, 256, 1), (256, 1, 3)):
                    weight = _mixed(filters, channels, size, size)
                    nk.Conv2d(weight, stride=stride, padding=size // 2, groups=256 // channels)(x)
            nk.max_pool2d(x, 3, stride=2, padding=1)
            nk.avg_pool2d(x, 2)
            nk.mean(nk.relu(x), (2, 3))
    for photo in (image, np.zeros(image.shape, np.uint8)):
        nk.ndimage.gaussian_filter(photo, 2, axes=(2, 3))
    rows = _mixed(8, 49, 96)
    for function in (nk.add, nk.subtract, nk.multiply, nk.divide):
        for other in (rows, rows[..., :1], rows[0, 0]):
            function(rows, other)
    nk.add(_mixed(1000, 3), _mixed(3))
    nk.softmax(nk.matmul(rows, rows, transpose_b=True))
    nk.layer_norm(nk.gelu(rows), rows[0, 0], rows[0, 0])
    for x in (rows, rows[0, :1]):
        nk.Linear(_mixed(96, 96), activation="gelu")(x)


def fill_cache(*, with_common_kernels: bool) -> str:
    """Adds what any program may need. Says where the cache is, or raises OSError."""
    if with_common_kernels:
        _run_common_kernels()
    for name in ("launch.entry", "launch.fill", "launch.link", "conv.direct"):
        code_for(spec(name))
    if not numba.config.DISABLE_JIT:
        threads.start_pool()
        for family in PARALLEL_LOOPS:
            parallel_loop_for(family)
    if cache.failures:
        raise OSError(f"the JIT cache in {cache.folder()} could not be written: {cache.failures[-1]}")
    return f"The JIT cache in {cache.folder()} holds {len(list(cache.folder().glob('nk_*')))} kernels."
