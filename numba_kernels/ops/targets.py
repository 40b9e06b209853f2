"""The machine that calls are planned for."""

from collections.abc import Iterator
from contextlib import contextmanager

from numba_kernels.ops.family import families
from numba_kernels.ops.prepared import steps
from numba_kernels.runtime.host import host_target
from shapes.target import Target

forced: Target | None = None


def current_target() -> Target:
    return forced or host_target()


def _forget_plans() -> None:
    steps.clear()
    families.clear()


@contextmanager
def using(target: Target) -> Iterator[None]:
    """Plan for another machine, in every thread. This is for tests and benchmarks."""
    global forced
    previous, forced = forced, target
    _forget_plans()
    try:
        yield
    finally:
        forced = previous
        _forget_plans()
