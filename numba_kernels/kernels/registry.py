"""From a spec to the address of its machine code. With a warm cache few kernels are ever imported."""

from functools import cache
from importlib import import_module

from numba_kernels.runtime.compiler import Routine, address_of, parallel_address_of
from shapes.plan import Spec

PARALLEL_LOOPS = {
    "conv": ("conv.direct", "convolution_kernel"),
    "elementwise": ("elementwise.map", "elementwise_kernel"),
    "matmul": ("matmul.tiled", "matmul_kernel"),
    "graph": ("launch.phases", "graph_kernel"),
}
"""The module and the name of each family's."""


def define(spec: Spec) -> Routine:
    return import_module(f"{__package__}.{spec.name}").build(*spec.arguments)


@cache
def code_for(spec: Spec) -> int:
    return address_of(f"{spec.name}{spec.arguments}", lambda: define(spec))


@cache
def parallel_loop_for(family: str) -> int:
    module, name = PARALLEL_LOOPS[family]
    return parallel_address_of(name, lambda: getattr(import_module(f"{__package__}.{module}"), name))
