"""A pytest plugin that fails a benchmark if it is slower than at a git revision. It exports only its options.

A stored time says little on a machine whose cores change speed from second to second. So the working tree
and the revision take turns, and a suspect is timed again in new processes, whose memory lies differently.
"""

import pytest

from numba_kernels.gate.judge import Judge
from numba_kernels.gate.runner import add_options

__all__: list[str] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    if revision := config.getoption("benchmark_against"):
        if config.getoption("numprocesses", None):
            raise pytest.UsageError("--benchmark-against times one thing at a time, so it cannot take -n.")
        config.pluginmanager.register(Judge(config, revision))
