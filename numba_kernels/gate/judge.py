"""Decides whether a benchmark has slowed down, and reports."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

import pytest

from numba_kernels.gate.trees import Contestant, Tree

_FEWEST_PAIRS, _MOST_PAIRS = 6, 18
_RETRIALS = 4
_SHOWN = 5
Turn = Callable[[int], float]


def paired_ratio(ours: Turn, theirs: Turn, clear: float) -> float:
    """The median of our time over theirs. It stops early if that is below `clear`."""
    ratios: list[float] = []
    while len(ratios) < _MOST_PAIRS:
        core = len(ratios) // 2
        # Each side goes first once, which cancels a drift.
        times = ours(core), theirs(core), theirs(core), ours(core)
        ratios += times[0] / times[1], times[3] / times[2]
        if len(ratios) >= _FEWEST_PAIRS and median(ratios) < clear:
            break
    return median(ratios)


class Judge:
    """A pytest plugin. After each benchmark has passed, it has both trees time it."""

    def __init__(self, config: pytest.Config, revision: str) -> None:
        self._config, self._revision = config, revision
        self._limit = 1 + config.getoption("benchmark_against_limit") / 100
        if not self._limit > 1:
            raise pytest.UsageError("--benchmark-against-limit must be above 0.")
        # One pair of processes can be off by a tenth, so a ratio near the limit clears nothing.
        self._clear = (1 + self._limit) / 2
        self._held = ExitStack()
        config.add_cleanup(self._held.close)
        working = Tree.working(config.invocation_params.dir)
        self._trees = working, working.at(revision, Path(self._held.enter_context(TemporaryDirectory())))
        self._pair: list[Contestant] = []
        self._ratios: dict[str, float] = {}
        self._retried: list[str] = []
        self._left_out: list[str] = []

    @contextmanager
    def _new_pair(self, tests: list[str]) -> Iterator[list[Contestant]]:
        with ExitStack() as stack:
            yield [
                stack.enter_context(closing(Contestant(tree, self._config, tests))) for tree in self._trees
            ]

    def _trial(self, pair: list[Contestant], test: str) -> float | None:
        ours, theirs = pair
        if ours.reaches(test) and theirs.reaches(test):
            return paired_ratio(ours.turn, theirs.turn, self._clear)
        return None

    def _ratio(self, test: str) -> float | None:
        """The first that is well within the limit, or else the median of all the trials."""
        ratios = [self._trial(self._pair, test)]
        while (last := ratios[-1]) and last > self._clear:
            if len(ratios) > _RETRIALS:
                return median(filter(None, ratios))
            self._retried.append(test)
            with self._new_pair([test]) as pair:
                ratios.append(self._trial(pair, test))
        return last

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        yield
        if (benchmark := getattr(item, "funcargs", {}).get("benchmark")) is None:
            return
        if not self._pair:
            tests = [i.nodeid for i in item.session.items if "benchmark" in getattr(i, "fixturenames", ())]
            self._pair = self._held.enter_context(self._new_pair(tests))
        if (ratio := self._ratio(item.nodeid)) is None:
            return self._left_out.append(item.nodeid)
        self._ratios[item.nodeid] = ratio
        benchmark.extra_info.update(against=self._revision, time_ratio=ratio)
        if ratio > self._limit:
            message = (
                f"It takes {ratio:.2f}x its time at {self._revision}, and the limit is {self._limit:.2f}x"
            )
            pytest.fail(
                f"{message}. That is the median in {1 + _RETRIALS} pairs of processes.", pytrace=False
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._held.close()
        if self._left_out and not self._ratios and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        ratios, write = self._ratios, terminalreporter.write_line
        terminalreporter.section(f"time against {self._revision}")
        if ratios:
            mean = geometric_mean(ratios.values())
            write(
                f"{len(ratios)} compared, {len(set(self._retried))} timed again; geometric mean {mean:.3f}x"
            )
        for test in sorted(ratios, key=ratios.__getitem__, reverse=True)[:_SHOWN]:
            write(f"{ratios[test]:6.2f}x  {test}")
        for test in self._left_out:
            write(f"not compared, as it does not call benchmark(...) in both trees: {test}")
