"""SciPy's filter of a one-channel image, with zeros outside it."""

from functools import partial

import numpy as np
from scipy import ndimage

from benchmarks.operands import Operands
from benchmarks.problems import Conv
from benchmarks.timing import Form


def forms(problem: Conv, operands: Operands, threads: int) -> dict[str, Form]:
    image, taps = operands["x"][0, 0], operands["weight"][0, 0]
    correlate = partial(ndimage.correlate, image, taps, np.empty_like(image), mode="constant")
    return {"correlate": Form(correlate, to_numpy=lambda result: result[None, None])}
