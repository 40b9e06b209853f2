"""NumPy, writing into `out` wherever we do."""

from functools import partial

import numpy as np

from benchmarks.operands import Operands
from benchmarks.problems import Binary, Matmul, Problem, Reduce
from benchmarks.timing import Form


def forms(problem: Problem, operands: Operands, threads: int) -> dict[str, Form]:
    match problem:
        case Binary():
            out = () if problem.allocates else (np.empty(problem.out_shape, problem.dtype),)
            return {"ufunc": Form(partial(getattr(np, problem.op), *operands.values(), *out))}
        case Reduce():
            reduce = partial(getattr(operands["x"], problem.op), problem.axis)
            return {"method": Form(partial(reduce, out=np.empty_like(reduce())))}
        case Matmul():
            return _matmul(problem, **operands)
    raise NotImplementedError(problem)


def _matmul(product: Matmul, a: np.ndarray, b: np.ndarray) -> dict[str, Form]:
    b = b.swapaxes(-1, -2) if product.transpose_b else b
    out = np.empty(product.out_shape, product.dtype)
    if b.ndim != 2:
        return {"matmul": Form(partial(np.matmul, a, b, out))}
    # One tall product can be much quicker than NumPy's loop over the batch.
    rows, out_rows = a.reshape(-1, a.shape[-1]), out.reshape(-1, out.shape[-1])
    calls = {"matmul": partial(np.matmul, a, b, out)}
    if a.ndim > 2 and a.shape[-2] < len(rows):
        calls["folded"] = partial(np.matmul, rows, b, out_rows)
    if product.constant_b:
        other_order = b.copy("F" if b.flags.c_contiguous else "C")
        calls["reordered"] = partial(np.matmul, rows, other_order, out_rows)
    return {name: Form(call, to_numpy=lambda _: out) for name, call in calls.items()}
