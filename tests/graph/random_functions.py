"""Seeded random functions of images, with shared values, several results and odd broadcasts."""

import numpy as np

import numba_kernels as nk

ACTIVATIONS = (nk.relu, nk.relu6, nk.tanh, lambda x: nk.leaky_relu(x, 0.2), lambda x: nk.clip(x, -1, 2))
CHANNELS = (3, 8, 16, 20, 32)


def _normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def _pick(rng, options):
    return options[rng.integers(len(options))]


def _broadcasting(rng, shape):
    """A constant that broadcasts to `shape`, and now and then enlarges it."""
    sizes = [size if rng.random() < 0.4 else 2 if size == 1 and rng.random() < 0.1 else 1 for size in shape]
    return np.asarray(_normal(rng, *sizes[rng.integers(len(shape) + 1) :]))


def _convolution(rng, x, others):
    filters, size = _pick(rng, CHANNELS), _pick(rng, (1, 3))
    weight = _normal(rng, filters, x.shape[1], size, size) / np.float32(size * np.sqrt(x.shape[1]))
    bias = _normal(rng, filters) if rng.random() < 0.5 else None
    if rng.random() < 0.5:
        return nk.Conv2d(weight, bias, padding="same", algorithm="direct")(x)
    return nk.conv2d(x, weight, bias, padding="same")


def _product(rng, x, others):
    weight = _normal(rng, _pick(rng, (4, 6)), x.shape[-1]) / np.float32(2)
    return _pick(
        rng,
        (
            lambda: nk.Linear(weight, weight[:, 0])(x),
            lambda: x @ weight.T,
            lambda: x @ nk.transpose(x, (0, 1, 3, 2)) / 4,
        ),
    )()


def _with_constant(rng, x, others):
    per_channel = _normal(rng, x.shape[1], 1, 1)
    constant = _pick(rng, (_broadcasting(rng, x.shape), per_channel, per_channel, 0.5, 1, 0))
    function = _pick(rng, (nk.add, nk.add, nk.subtract, nk.multiply, nk.multiply, nk.maximum))
    return function(*_pick(rng, ((x, constant), (constant, x))), activation=_pick(rng, (None, None, "relu")))


def _with_other(rng, x, others):
    fitting = [y for y in others if all(a == b or 1 in (a, b) for a, b in zip(x.shape, y.shape, strict=True))]
    return _pick(rng, (nk.add, nk.add, nk.subtract))(*_pick(rng, ((x, y := _pick(rng, fitting)), (y, x))))


def _split(rng, x, others):
    axis = _pick(rng, (1, 1, 2))
    pieces = nk.split(x, sizes=[_pick(rng, (x.shape[axis] // 2, min(16, x.shape[axis]))), -1], axis=axis)
    others += [piece for piece in pieces if 0 not in piece.shape]
    return others.pop()


def _concatenate(rng, x, others):
    fitting = [y for y in others if y.shape[:1] + y.shape[2:] == x.shape[:1] + x.shape[2:]]
    return nk.concatenate([_pick(rng, fitting), x], axis=1)[:, :40]


def _move(rng, x, others):
    n, c, h, w = x.shape
    moves = (
        lambda: nk.transpose(x, (0, 2, 1, 3)),
        lambda: nk.transpose(x, (0, 1, 3, 2)),
        lambda: nk.reshape(x, (n, c, w, h)),
        lambda: nk.reshape(nk.transpose(x, (0, 2, 1, 3)), (n, h, 1, c * w))[..., :8],
        lambda: nk.reshape(x, x.shape)[:, ::-1, ::2],
        lambda: nk.transpose(nk.softmax(nk.transpose(x, (0, 2, 3, 1))), (0, 3, 1, 2)),
        lambda: nk.transpose(nk.transpose(nk.reshape(x, (n, c, h * w)), (0, 2, 1))[None], (1, 3, 0, 2)),
        lambda: nk.stack([nk.mean(x, 0), nk.reshape(x, x.shape)[0]]),
    )
    return _pick(rng, moves)()


def _other(rng, x, others):
    choices = (
        lambda: nk.max_pool2d(x, 3, stride=1, padding=1),
        lambda: nk.avg_pool2d(x, 3, stride=1, padding=1),
        lambda: nk.mean(x, (2, 3), keepdims=True),
        lambda: nk.softmax(x),
        lambda: nk.prelu(x, _normal(rng, x.shape[1])),
        lambda: nk.add(x, _normal(rng, x.shape[1]), axis=1),
        lambda: nk.from_blocked(nk.relu(nk.to_blocked(x))),
    )
    return _pick(rng, choices)()


def _activation(rng, x, others):
    return _pick(rng, ACTIVATIONS)(x)


STEPS = (
    *[_convolution, _with_constant] * 3,
    *[_product, _with_other, _activation] * 2,
    _split,
    _concatenate,
    _move,
    _move,
    _other,
)


def random_function(seed):
    """The function, which draws the same steps whenever it is called, and its arguments."""
    rng = np.random.default_rng(seed)
    shape = _pick(rng, (1, 2)), _pick(rng, CHANNELS), _pick(rng, (1, 5)), _pick(rng, (4, 6))

    def function(*inputs):
        rng = np.random.default_rng([seed, 1])
        values = list(inputs)
        for _ in range(rng.integers(3, 14)):
            x = values[-1] if rng.random() < 0.8 else _pick(rng, values)
            values.append(_pick(rng, STEPS)(rng, x, values))
        return values[-1], *(_pick(rng, values) for _ in range(rng.integers(3)))

    return function, (_normal(rng, *shape), _normal(rng, *shape))
