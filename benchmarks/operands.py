"""The arrays of a problem: the same values and memory order for every contender."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from benchmarks.problems import Binary, Problem, Shape

Operands = dict[str, np.ndarray]


def random_operands(problem: Problem) -> Operands:
    """Seeded values around zero."""
    generator = np.random.default_rng(0)

    def draw(shape: Shape, dtype: np.dtype) -> np.ndarray:
        if dtype.kind == "i":
            return generator.integers(-8, 9, shape).astype(dtype)
        if dtype.kind == "u":
            return generator.integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
        values = generator.random(shape, np.float64 if dtype == np.float64 else np.float32)
        values *= 4
        values -= 2
        return values.astype(dtype, copy=False)

    return _operands(problem, draw)


def blank_operands(problem: Problem) -> Operands:
    """Enough to plan with: zeros, which cost nothing until they are read, after two trained weights."""

    def blank(shape: Shape, dtype: np.dtype) -> np.ndarray:
        values = np.zeros(shape, dtype)
        values.flat[:2] = np.array([0.5, -0.25]).astype(dtype)
        return values

    return _operands(problem, blank)


def _operands(problem: Problem, make: Callable[[Shape, np.dtype], np.ndarray]) -> Operands:
    dtype = np.dtype(ml_dtypes.bfloat16 if problem.dtype == "bfloat16" else problem.dtype)
    operands = {name: make(shape, dtype) for name, shape in problem.operand_shapes.items()}
    match problem:
        case Binary(layout="strided"):
            operands["x"] = np.repeat(operands["x"], 2, axis=-1)[..., ::2]
        case Binary(layout="transposed"):
            operands["x"] = operands["x"].swapaxes(-1, -2).copy().swapaxes(-1, -2)
    return operands
