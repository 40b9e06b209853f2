"""Our side of every problem."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import numba_kernels as nk
from benchmarks.operands import Operands
from benchmarks.problems import (
    Attention,
    Binary,
    Conv,
    Conv1d,
    Filter,
    LayerNorm,
    Matmul,
    MatmulGrad,
    Pool,
    Prelu,
    Problem,
    Reduce,
    SumToShape,
    Unary,
    Window,
)
from benchmarks.timing import Form
from numba_kernels.ops.targets import using
from numba_kernels.runtime.host import host_target
from shapes.layout.reorder import LAYOUTS
from shapes.target import ARM_2X2, Target


def forms(problem: Problem, operands: Operands, threads: int | None = None) -> dict[str, Form]:
    """Forms are named after their kernels. Threads come from `NUMBA_NUM_THREADS`."""
    if isinstance(problem, Matmul) and problem.unfused:
        return _unfused_forms(problem, operands)
    context = partial(planning_for, problem)
    with context():
        call = call_for(problem, operands)
        found = {kernel_of(call): Form(call if _allocates(problem) else _with_out(call), context)}
        if isinstance(problem, Conv) and problem.layout == "blocked" and problem.x[1] <= 4:
            # An image arrives channels-last, and a block would be mostly padding.
            call = _with_out(call_for(replace(problem, layout="NHWC"), operands))
            found[f"{kernel_of(call)}, NHWC"] = Form(call, context, lambda y: y.transpose(0, 3, 1, 2))
        return found


def planning_for(problem: Problem, target: Target | None = None) -> AbstractContextManager[Any]:
    if isinstance(problem, Conv) and problem.tile_2x2:
        return using(replace(target or host_target(), tile=ARM_2X2.tile))
    return using(target) if target else nullcontext()


def kernel_of(call: partial[Any]) -> str:
    return nk.explain(call.func, *call.args, **call.keywords).kernel


def call_for(problem: Problem, operands: Operands) -> partial[Any]:
    """The call that solves the problem, without `out=`."""
    match problem:
        case Conv():
            return _conv(problem, **operands)
        case Conv1d():
            return partial(nk.conv1d, *operands.values())
        case Window():
            return _window(problem, **operands)
        case Filter():
            return problem.call(nk.ndimage, operands["x"])
        case Pool():
            x = _blocked_if(problem.blocked, operands["x"])
            pool = getattr(nk, problem.op)
            return partial(pool, x, problem.size, stride=problem.stride, padding=problem.padding)
        case Reduce():
            return partial(getattr(nk, problem.op), _blocked_if(problem.blocked, operands["x"]), problem.axis)
        case Unary():
            return partial(getattr(nk, problem.op), operands["x"])
        case Binary():
            x = _blocked_if(problem.layout == "blocked", operands["x"])
            return partial(getattr(nk, problem.op), x, operands["y"], **_given(activation=problem.activation))
        case SumToShape():
            return partial(nk.sum_to_shape, operands["x"], problem.shape)
        case Prelu():
            return partial(nk.prelu, *operands.values())
        case LayerNorm():
            return partial(nk.layer_norm, *operands.values())
        case Matmul():
            return _matmul(problem, **operands)
        case MatmulGrad():
            return partial(nk.matmul_grad, *operands.values())
        case Attention():
            return partial(nk.attention, *operands.values(), causal=problem.causal)
    raise NotImplementedError(problem)


def _conv(conv: Conv, x: Any, weight: np.ndarray, bias: Any = None, residual: Any = None) -> partial[Any]:
    options = _given(
        stride=conv.stride,
        padding=conv.padding,
        dilation=conv.dilation,
        groups=conv.groups,
        activation=conv.activation,
        algorithm=conv.algorithm,
    )
    if conv.layout == "NHWC":
        x, options["layout"] = np.ascontiguousarray(x.transpose(0, 2, 3, 1)), "NHWC"
    elif conv.layout == "blocked":
        x, residual = nk.to_blocked(x), _blocked_if(conv.residual == conv.out_shape, residual)
    if conv.one_off:
        return partial(nk.conv2d, x, weight, bias, **options, **_given(residual=residual))
    return partial(nk.Conv2d(weight, bias, **options), x, **_given(residual=residual))


def _window(problem: Window, x: Any, weight: np.ndarray) -> partial[Any]:
    options = {"stride": problem.stride, "padding": problem.padding}
    layer = getattr(nk, problem.op.replace("conv", "Conv").replace("_t", "T"), None)
    if not problem.one_off and x.shape[1] > 4:
        x = nk.to_blocked(x, layout=LAYOUTS[x.ndim - 2][0])
    if problem.one_off or not layer:
        return partial(getattr(nk, problem.op), x, weight, **options)
    return partial(layer(weight, **options), x)


def _matmul(
    product: Matmul, a: np.ndarray, b: np.ndarray, bias: Any = None, residual: Any = None
) -> partial[Any]:
    if product.constant_b:
        layer = nk.Linear(b if product.transpose_b else b.T, bias, **_given(activation=product.activation))
        return partial(layer, a, **_given(residual=residual))
    epilogue = _given(bias=bias, residual=residual, activation=product.activation)
    return partial(nk.matmul, a, b, transpose_b=product.transpose_b, **epilogue)


def _unfused_forms(product: Matmul, operands: Operands) -> dict[str, Form]:
    multiply = _with_out(_matmul(product, operands["a"], operands["b"]))
    sums, residual = multiply(), operands["residual"]
    separate = np.empty_like(sums)
    return {
        "in place": Form(lambda: nk.add(multiply(), residual, out=sums)),
        "separate": Form(lambda: nk.add(multiply(), residual, out=separate)),
    }


def _allocates(problem: Problem) -> bool:
    match problem:
        case Conv(one_off=True) | Window() | Binary(allocates=True) | MatmulGrad():
            return True
    return False


def _with_out(call: partial[Any]) -> partial[Any]:
    result = call()
    # A plain `out` is NumPy's own, so it is no better aligned than a user's.
    out = np.empty(result.shape, result.dtype) if isinstance(result, np.ndarray) else result
    return partial(call, **{"output" if "ndimage" in call.func.__module__ else "out": out})


def _blocked_if(blocked: bool, x: Any) -> Any:
    return nk.to_blocked(x) if blocked else x


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
