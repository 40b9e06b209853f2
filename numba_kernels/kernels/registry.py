"""From a spec to the address of its machine code."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from numba_kernels.runtime.compiler import Routine, address_of, parallel_address_of
from shapes.plan import Spec

# The module whose `build_<name>` takes each spec's arguments. With a warm cache few are ever imported.
_MODULES = {
    "run_program": "program",
    "run_serially": "program",
    "map": "elementwise",
    "map_loop": "elementwise",
    "gather_pieces": "elementwise",
    "gather": "gather",
    "reorder": "reorder",
    "copy_matrix": "reorder",
    "pair_matrix": "reorder",
    "tile": "tile",
    "window": "convolution",
    "depthwise": "depthwise",
    "planar": "planar",
    "winograd": "winograd",
    "winograd_weights": "winograd",
    "product": "matmul",
    "tiny_product": "tiny_product",
    "reduce": "reduction",
    "softmax": "softmax",
    "softmax_groups": "softmax",
    "layer_norm": "layer_norm",
}


def _member(module: str, name: str) -> Any:
    return getattr(import_module(f"numba_kernels.kernels.{module}"), name)


def define(spec: Spec) -> Routine:
    build: Callable[..., Routine] = _member(_MODULES[spec.name], f"build_{spec.name}")
    return build(*spec.arguments)


@cache
def code_for(spec: Spec) -> int:
    return address_of(f"{spec.name}{spec.arguments}", lambda: define(spec))


@cache
def parallel_kernel_for(family: str) -> int:
    return parallel_address_of(f"{family}_kernel", _member(family, f"{family}_kernel"))
