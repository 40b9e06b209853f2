"""PyTorch in inference mode, in each layout and weight packing that may be its fastest."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.operands import Operands
from benchmarks.problems import (
    Attention,
    Binary,
    Conv,
    LayerNorm,
    Matmul,
    MatmulGrad,
    Pool,
    Problem,
    Unary,
    Window,
)
from benchmarks.timing import Form

Calls = dict[str, Callable[[], Any]]

HAS_ONEDNN = torch.backends.mkldnn.is_available()
NO_ACTIVATION: tuple[str, list[float], str] = ("none", [], "")
SMALLEST_ONEDNN_BLOCK = 8


def forms(problem: Problem, operands: Operands, threads: int) -> dict[str, Form]:
    torch.set_num_threads(threads)
    tensors = {name: _tensor(array) for name, array in operands.items()}
    if isinstance(problem, MatmulGrad):
        return {"backward": Form(_backward(**tensors), to_numpy=lambda grads: tuple(map(_array, grads)))}
    with torch.inference_mode():
        calls = _calls(problem, tensors)
    return {name: Form(call, torch.inference_mode, _array) for name, call in calls.items()}


def _calls(problem: Problem, tensors: dict[str, Tensor]) -> Calls:
    match problem:
        case Conv():
            return _conv(problem, **tensors)
        case Window():
            return _window(problem, **tensors)
        case Pool():
            window = problem.size, problem.stride, problem.padding
            pool = getattr(functional, problem.op)
            return {name: partial(pool, x, *window) for name, x in _layouts(tensors["x"]).items()}
        case Unary(op="softmax" | "log_softmax"):
            x = tensors["x"]
            return {"out": partial(getattr(torch, problem.op), x, -1, out=torch.empty_like(x))}
        case Unary():
            x = tensors["x"]
            into_out = partial(getattr(torch.ops.aten, problem.op).out, x, out=torch.empty_like(x))
            return {"out": into_out, "plain": partial(getattr(functional, problem.op), x)}
        case Binary():
            call = partial(getattr(torch, problem.op), tensors["x"], tensors["y"])
            return {"out": partial(call, out=call().contiguous())}
        case LayerNorm():
            x, weight, bias = tensors.values()
            return {"plain": partial(torch.layer_norm, x, weight.shape, weight, bias)}
        case Matmul():
            return _matmul(problem, **tensors)
        case Attention():
            return _attention(problem, **tensors)
    raise NotImplementedError(problem)


def _conv(conv: Conv, x: Tensor, weight: Tensor) -> Calls:
    (top, bottom), (left, right) = conv.edges
    padding = [top, left]
    if (top, left) != (bottom, right):
        # PyTorch pads both ends alike, so it is given a padded input for free.
        x, padding = functional.pad(x, (left, right, top, bottom)), [0, 0]
    stride, dilation = [conv.stride] * 2, [conv.dilation] * 2
    options = None, stride, padding, dilation, conv.groups
    if conv.one_off:
        return {"plain": partial(torch.conv2d, x, weight, *options)}
    inputs = _layouts(x)
    last = inputs["channels last"]
    last_weight = weight.contiguous(memory_format=torch.channels_last)
    calls: Calls = {"channels last": partial(torch.conv2d, last, last_weight, *options)}
    if HAS_ONEDNN:
        onednn, geometry = torch.ops.mkldnn, (padding, stride, dilation, conv.groups)
        packed = onednn._reorder_convolution_weight(last_weight, *geometry, x.shape)
        calls["packed"] = partial(
            onednn._convolution_pointwise.default, last, packed, None, *geometry, *NO_ACTIVATION
        )
        blocked = torch.ops.aten.mkldnn_reorder_conv2d_weight(weight.to_mkldnn(), *geometry)
        calls["blocked"] = partial(torch.mkldnn_convolution, inputs["blocked"], blocked, None, *geometry)
    return calls


def _window(problem: Window, x: Tensor, weight: Tensor) -> Calls:
    convolve = partial(getattr(functional, problem.op), stride=problem.stride, padding=problem.padding)
    calls: Calls = {"plain": partial(convolve, x, weight)}
    last = (own.movedim(1, -1).contiguous().movedim(-1, 1) for own in (x, weight))
    return calls | {"channels last": partial(convolve, *last)}


def _layouts(x: Tensor) -> dict[str, Tensor]:
    layouts = {"plain": x, "channels last": x.contiguous(memory_format=torch.channels_last)}
    if HAS_ONEDNN:
        layouts["blocked"] = x.to_mkldnn()
        if (channels := x.shape[1]) >= SMALLEST_ONEDNN_BLOCK:
            # oneDNN blocks a tensor only as the result of a convolution, so it goes through an identity.
            identity = torch.eye(channels)[..., None, None].to_mkldnn()
            layouts["blocked"] = torch.conv2d(layouts["blocked"], identity)
    return layouts


def _matmul(product: Matmul, a: Tensor, b: Tensor) -> Calls:
    b = b.mT if product.transpose_b else b
    # With a vector on the left, PyTorch resizes `out` and warns on every call.
    out = torch.empty(product.out_shape, dtype=a.dtype) if a.ndim > 1 else None
    calls: Calls = {"matmul": partial(torch.matmul, a, b, out=out)}
    if not product.constant_b:
        return calls
    weight, rows = b.T.contiguous(), a.numel() // a.shape[-1]
    calls["linear"] = partial(functional.linear, a, weight)
    onednn, mkl = torch.ops.mkldnn, torch.ops.mkl
    if HAS_ONEDNN and (a.dtype == torch.float32 or onednn._is_mkldnn_bf16_supported()):
        packed = onednn._reorder_linear_weight(weight, rows)
        calls["oneDNN packed"] = partial(onednn._linear_pointwise.default, a, packed, None, *NO_ACTIVATION)
    if HAS_ONEDNN and torch.backends.mkl.is_available() and a.dtype == torch.float32:
        packed = mkl._mkl_reorder_linear_weight(weight, rows)
        calls["MKL packed"] = partial(mkl._mkl_linear.default, a, packed, weight, None, rows)
    return calls


def _attention(problem: Attention, q: Tensor, k: Tensor, v: Tensor) -> Calls:
    """Its causal mask starts at the first key, and ours ends at the last: alike for equal lengths."""
    fused = partial(functional.scaled_dot_product_attention, is_causal=problem.causal)
    group = q.shape[-3] // k.shape[-3]
    calls: Calls = {"fused": partial(fused, q, k, v, enable_gqa=group > 1)}
    if group > 1 and not problem.causal:
        folded = q.reshape(*k.shape[:-2], -1, q.shape[-1])
        calls["fused, heads as queries"] = lambda: fused(folded, k, v).reshape(q.shape)
    return calls


def _backward(a: Tensor, b: Tensor, grad: Tensor) -> Callable[[], tuple[Tensor, ...]]:
    product = a.requires_grad_() @ b.requires_grad_()
    return partial(torch.autograd.grad, product, (a, b), grad, retain_graph=True)


def _tensor(array: np.ndarray) -> Tensor:
    """A copy in PyTorch's own aligned memory, with the same strides."""
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    shared = torch.from_numpy(array)
    return torch.empty_strided(shared.shape, shared.stride(), dtype=shared.dtype).copy_(shared)


def _array(tensor: Tensor) -> np.ndarray:
    dense = tensor.to_dense()
    return (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy()
