"""Small networks, each written once for any library that has these few functions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Model:
    function: Callable[..., Any]
    x: Shape
    weights: tuple[Shape, ...]

    def arrays(self) -> tuple[list[np.ndarray], np.ndarray]:
        rng = np.random.default_rng(0)
        scaled = (rng.standard_normal(own, np.float32) * (2 / prod(own[1:])) ** 0.5 for own in self.weights)
        return list(scaled), rng.standard_normal(self.x, np.float32)

    def loss(self, library: SimpleNamespace, weights: Any, x: Any) -> Any:
        return (self.function(library, weights, x) ** 2).mean()


def chain(f: SimpleNamespace, weights: Any, x: Any) -> Any:
    for weight in weights:
        x = f.relu(f.conv(x, weight) if weight.ndim == 4 else x.reshape(x.shape[0], -1) @ weight.T)
    return x


def u_net(f: SimpleNamespace, weights: Any, x: Any) -> Any:
    layers, skips = iter(weights), []

    def block(x: Any) -> Any:
        return f.relu(f.conv(f.relu(f.conv(x, next(layers))), next(layers)))

    for _ in range(2):
        skips.append(x := block(x))
        x = f.pool(x)
    x = block(x)
    while skips:
        x = block(f.join([skips.pop(), f.raised(x, next(layers))], 1))
    return f.conv(x, next(layers))


def transformer(f: SimpleNamespace, weights: Any, x: Any) -> Any:
    query, key, value, mix, wide, narrow, *scales = weights
    batch, length, width = x.shape
    normal = f.norm(x, scales[0])
    heads = ((normal @ own.T).reshape(batch, length, -1, 64).swapaxes(1, 2) for own in (query, key, value))
    x = x + f.attend(*heads).swapaxes(1, 2).reshape(batch, length, width) @ mix.T
    return x + f.gelu(f.norm(x, scales[1]) @ wide.T) @ narrow.T


def _convs(*widths: int) -> list[Shape]:
    return [(filters, channels, 3, 3) for channels, filters in pairwise(widths)]


_U_NET = (
    *_convs(3, 16, 16, 32, 32, 64, 64),
    (64, 32, 2, 2),
    *_convs(64, 32, 32),
    (32, 16, 2, 2),
    *_convs(32, 16, 16, 2),
)
MODELS = {
    "mlp": Model(chain, (128, 784), ((256, 784), (256, 256), (10, 256))),
    "cnn": Model(chain, (32, 3, 32, 32), (*_convs(3, 32, 64, 64), (10, 65536))),
    "u_net": Model(u_net, (4, 3, 96, 96), _U_NET),
    "transformer": Model(
        transformer, (8, 128, 256), (*[(256, 256)] * 4, (1024, 256), (256, 1024), (256,), (256,))
    ),
}


def in_nk(nk: Any) -> SimpleNamespace:
    return SimpleNamespace(
        relu=nk.relu,
        gelu=nk.gelu,
        conv=partial(nk.conv2d, padding=1),
        pool=partial(nk.max_pool2d, kernel_size=2),
        raised=partial(nk.conv_transpose2d, stride=2),
        join=np.concatenate,
        norm=nk.layer_norm,
        attend=partial(nk.attention, causal=True),
    )


def in_torch(torch: Any) -> SimpleNamespace:
    own = torch.nn.functional
    return SimpleNamespace(
        relu=own.relu_,
        gelu=own.gelu,
        conv=partial(own.conv2d, padding=1),
        pool=partial(own.max_pool2d, kernel_size=2),
        raised=partial(own.conv_transpose2d, stride=2),
        join=torch.cat,
        norm=lambda x, scale: own.layer_norm(x, scale.shape, scale),
        attend=partial(own.scaled_dot_product_attention, is_causal=True),
    )


def in_jax(jax: Any) -> SimpleNamespace:
    lax, order = jax.lax, ("NCHW", "OIHW", "NCHW")

    def attend(*heads: Any) -> Any:
        return jax.nn.dot_product_attention(*(own.swapaxes(1, 2) for own in heads), is_causal=True).swapaxes(
            1, 2
        )

    return SimpleNamespace(
        relu=jax.nn.relu,
        gelu=partial(jax.nn.gelu, approximate=False),
        conv=lambda x, weight: lax.conv(x, weight, (1, 1), "SAME"),
        pool=lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID"),
        raised=partial(
            lax.conv_transpose,
            strides=(2, 2),
            padding="VALID",
            dimension_numbers=order,
            transpose_kernel=True,
        ),
        join=jax.numpy.concatenate,
        norm=lambda x, scale: jax.nn.standardize(x, epsilon=1e-5) * scale,
        attend=attend,
    )
