"""numexpr, with its expression compiled beforehand."""

from functools import partial

import numexpr
import numpy as np

from benchmarks.operands import Operands
from benchmarks.problems import Binary
from benchmarks.timing import Form

EXPRESSIONS = {"add": "x + y", "subtract": "x - y", "multiply": "x * y", "divide": "x / y"}


def forms(problem: Binary, operands: Operands, threads: int) -> dict[str, Form]:
    numexpr.set_num_threads(threads)
    signature = [(name, numexpr.necompiler.getType(array)) for name, array in operands.items()]
    program = numexpr.NumExpr(EXPRESSIONS[problem.op], signature)
    out = np.empty(problem.out_shape, problem.dtype)
    return {"compiled": Form(partial(program, *operands.values(), out=out, ex_uses_vml=False))}
