"""Gradients against PyTorch's autograd, in float64."""

from functools import partial

import numpy as np
import pytest

import numba_kernels as nk
from benchmarks.training_models import MODELS, in_nk, in_torch
from tests.support.checks import assert_close

pytestmark = pytest.mark.peer
torch = pytest.importorskip("torch")
F = torch.nn.functional
UFUNCS = """abs sign sqrt log log1p arcsin arctanh arccosh reciprocal
maximum minimum fmax pow remainder fmod hypot arctan2 copysign logaddexp divide"""
KINKS = [-7, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 7]


def assert_alike(ours, theirs, *arrays):
    tensors = [torch.tensor(own, requires_grad=True) for own in arrays]
    result = theirs(*tensors)
    weights = np.random.default_rng(0).normal(size=result.shape)
    expected = torch.autograd.grad((result * torch.tensor(weights)).sum(), tensors, materialize_grads=True)
    found = nk.grad(lambda *own: np.sum(ours(*own) * weights), range(len(arrays)))(*arrays)
    for own, wanted in zip(found, expected, strict=True):
        assert_close(own, wanted.numpy(), 1e-7 if ours is nk.hard_sigmoid else 1e-11)


@pytest.mark.parametrize("name", MODELS)
def test_models(name):
    model = MODELS[name]
    weights, x = model.arrays()
    ours, theirs = (
        partial(lambda f, x, *own: model.function(f, own, x), f) for f in (in_nk(nk), in_torch(torch))
    )
    assert_alike(ours, theirs, *(own.astype("f8") for own in (x[:2], *weights)))


@pytest.mark.parametrize(
    "name", ["relu", "relu6", "leaky_relu", "gelu", "silu", "mish", "hard_sigmoid", "hard_swish"]
)
def test_activations(name):
    assert_alike(getattr(nk, name), getattr(F, name.replace("hard_", "hard")), np.array(KINKS, float))


@pytest.mark.parametrize("name", UFUNCS.split())
def test_ufuncs_at_their_kinks(name):
    assert_alike(
        getattr(np, name),
        getattr(torch, name),
        *np.meshgrid(*[np.array(KINKS, float)] * getattr(np, name).nin),
    )


def test_clips_and_windows_with_ties():
    assert_alike(np.clip, torch.clamp, *np.meshgrid(*[np.arange(3.0)] * 3))
    x = np.random.default_rng(0).integers(3, size=(2, 3, 9, 8)).astype(float)
    for name, options in [
        ("max_pool2d", dict(kernel_size=3, stride=2, padding=1, ceil_mode=True)),
        ("avg_pool2d", dict(kernel_size=3, stride=2, padding=1, ceil_mode=True)),
        ("interpolate", dict(scale_factor=1.7, mode="bicubic")),
    ]:
        assert_alike(partial(getattr(nk, name), **options), partial(getattr(F, name), **options), x)
