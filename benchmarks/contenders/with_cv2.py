"""OpenCV's filters, with SciPy's border and reach."""

from functools import partial

import cv2
import numpy as np

from benchmarks.operands import Operands
from benchmarks.problems import Filter
from benchmarks.timing import Form


def forms(problem: Filter, operands: Operands, threads: int) -> dict[str, Form]:
    cv2.setNumThreads(threads)
    x, size = operands["x"], problem.size
    into = {"dst": np.empty_like(x), "borderType": cv2.BORDER_REFLECT}
    match problem.op:
        case "correlate":
            calls = {"filter2D": partial(cv2.filter2D, x, -1, problem.weights, **into)}
        case "gaussian_filter":
            line = cv2.getGaussianKernel(taps := 8 * size + 1, size)
            calls = {
                "GaussianBlur": partial(cv2.GaussianBlur, x, (taps, taps), size, **into),
                "sepFilter2D": partial(cv2.sepFilter2D, x, -1, line, line, **into),
            }
        case "uniform_filter":
            calls = {"blur": partial(cv2.blur, x, (size, size), **into)}
        case _:
            calls = {"dilate": partial(cv2.dilate, x, np.ones((size, size), np.uint8), **into)}
    return {name: Form(call) for name, call in calls.items()}
