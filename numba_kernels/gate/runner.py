"""Runs a tree's tests in a process of its own, and stops in each benchmark to time it on request.

It is run as a script, and imports nothing of ours, since the tree may hold another version of this package.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from math import ceil
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from time import perf_counter, process_time
from timeit import Timer
from typing import Any, NamedTuple

import pytest

_TURN_SECONDS = 0.01
_SHORTEST_BATCH_SECONDS = 50e-6
_FEWEST_BATCHES = 3
_ONE_CORE = 1.1


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("benchmark")
    group.addoption(
        "--benchmark-against",
        metavar="REVISION",
        help="Fail each benchmark that is slower than at this git revision, timed in turns with it.",
    )
    group.addoption(
        "--benchmark-against-limit",
        metavar="PERCENT",
        type=lambda text: float(text.removesuffix("%")),
        default=12,
        help="How much slower a benchmark may be. Default: 12",
    )


class Stop(NamedTuple):
    """Where the runner is: in the benchmark of test number `test`, or else after that test, and why."""

    test: int
    trouble: str = ""


def _move_to(core: int) -> None:
    """Cores differ in speed at any moment, so both turns of a pair start on one."""
    if hasattr(os, "sched_setaffinity"):
        allowed = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [allowed[core % len(allowed)]])
        os.sched_setaffinity(0, allowed)


class Runner:
    """A pytest plugin. After each `Stop` it is sent a core's number to take a turn, or None to go on."""

    # Under this name it stands in for the real plugin, wherever the tree asks for that.
    __name__ = "numba_kernels.gate"

    def __init__(self, judge: Connection, tests: list[str], tree: Path, working_tree: Path) -> None:
        self._judge, self._tree, self._working_tree = judge, tree, working_tree
        self._numbers = {test: number for number, test in enumerate(tests)}
        self._checked_files: set[str | None] = {None}

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        add_options(parser)

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        """It has the user's command line, but must not stop early, nor write where their own run does."""
        unset = "maxfail usepdb trace lf stepwise xmlpath basetemp benchmark_json benchmark_compare_fail"
        vars(config.option).update(dict.fromkeys(unset.split()), continue_on_collection_errors=True)

    def pytest_configure(self) -> None:
        from pytest_benchmark.fixture import BenchmarkFixture

        def benchmark(fixture: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            return self._serve(fixture.fullname, partial(function, *args, **kwargs))

        BenchmarkFixture.__call__ = benchmark  # type: ignore[method-assign, assignment, unused-ignore]

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        wanted = (item for item in items if item.nodeid in self._numbers)
        items[:] = sorted(wanted, key=lambda item: self._numbers[item.nodeid])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._ask(Stop(self._numbers[report.nodeid], report.longreprtext))

    def _ask(self, answer: Stop | float) -> int | None:
        try:
            self._judge.send(tuple(answer) if isinstance(answer, Stop) else answer)
            return self._judge.recv()
        except (EOFError, OSError):
            pytest.exit("the judge has finished")

    def _check_imports(self) -> None:
        """Code from the working tree on both sides would pass whatever it did."""
        files = {
            vars(module).get("__file__") for module in [*sys.modules.values()] if hasattr(module, "__dict__")
        }
        for path in map(Path, filter(None, files - self._checked_files)):
            inside = path.is_relative_to(self._working_tree) and not path.is_relative_to(self._tree)
            if (
                inside
                and path != Path(__file__)
                and (self._tree / path.relative_to(self._working_tree)).exists()
            ):
                raise ImportError(f"{path} was imported from the working tree, not from the revision.")
        self._checked_files |= files

    def _serve(self, test: str, call: Callable[[], Any]) -> Any:
        result, timer = call(), Timer(call)
        self._check_imports()
        seconds = max(min(timer.repeat(_FEWEST_BATCHES, 1)), 1e-8)
        calls = ceil(_SHORTEST_BATCH_SECONDS / seconds)
        batches = max(round(_TURN_SECONDS / (calls * seconds)), _FEWEST_BATCHES)
        core = self._ask(Stop(self._numbers[test]))
        has_threads = None
        while core is not None:
            # A call that has threads would be moved onto the core of one of them.
            if has_threads is False:
                _move_to(core)
            started, used = perf_counter(), process_time()
            times = timer.repeat(batches, calls)
            has_threads = has_threads or process_time() - used > _ONE_CORE * (perf_counter() - started)
            # A turn starts with cold caches and sleeping threads.
            core = self._ask(median(times[batches // 3 :]) / calls)
        return result


if __name__ == "__main__":
    connection = Connection(int(sys.argv[1]))
    arguments, *settings = connection.recv()
    sys.exit(pytest.main(arguments, [Runner(connection, *settings)]))
