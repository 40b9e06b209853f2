"""Holds a gradient to central differences in float64, along random directions."""

import numpy as np

import numba_kernels as nk

STEP = 1e-6


def scalar_of(function, arrays, rng):
    """A loss that weighs each of the function's results differently."""
    weights = rng.normal(size=np.shape(function(*arrays)))
    return lambda *own: np.sum(function(*own) * weights)


def check_first(loss, arrays, rng, tolerance=1e-6):
    gradients = nk.grad(loss, tuple(range(len(arrays))))(*arrays)
    for i, (array, gradient) in enumerate(zip(arrays, gradients, strict=True)):
        assert (gradient.shape, gradient.dtype) == (array.shape, array.dtype)
        direction = rng.normal(size=array.shape)
        ahead, behind = (
            loss(
                *(
                    np.asarray(own + direction * step * (i == j)) if i == j else own
                    for j, own in enumerate(arrays)
                )
            )
            for step in (STEP, -STEP)
        )
        terms = gradient * direction
        assert abs(terms.sum() - (ahead - behind) / (2 * STEP)) <= tolerance * (1 + abs(terms).sum()), (
            f"argument {i}"
        )


def check(function, *arrays, seed=0, second=True):
    """`second` checks the gradient of a function of the gradients too."""
    rng = np.random.default_rng(seed)
    loss = scalar_of(function, arrays, rng)
    check_first(loss, arrays, rng)
    if second:
        inner = nk.grad(lambda *own: np.sin(loss(*own) / 100) * 100, tuple(range(len(arrays))))
        weights = [rng.normal(size=array.shape) for array in arrays]
        check_first(
            lambda *own: sum(np.sum(g * w) for g, w in zip(inner(*own), weights, strict=True)),
            arrays,
            rng,
            1e-5,
        )
