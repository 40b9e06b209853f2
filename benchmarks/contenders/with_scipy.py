"""SciPy's filters. It takes a convolution of one channel as one, with zeros outside."""

from functools import partial

import numpy as np
from scipy import ndimage

from benchmarks.operands import Operands
from benchmarks.problems import Conv, Filter
from benchmarks.timing import Form


def forms(problem: Conv | Filter, operands: Operands, threads: int) -> dict[str, Form]:
    if isinstance(problem, Filter):
        return {"output": Form(partial(problem.call(ndimage, x := operands["x"]), output=np.empty_like(x)))}
    image, taps = operands["x"][0, 0], operands["weight"][0, 0]
    correlate = partial(ndimage.correlate, image, taps, np.empty_like(image), mode="constant")
    return {"correlate": Form(correlate, to_numpy=lambda result: result[None, None])}
