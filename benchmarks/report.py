"""The lines that the comparison prints. A speed is the rival's time over ours: above 1, we are faster."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import truediv
from statistics import geometric_mean, median

from benchmarks.cases import Case, Suite
from benchmarks.contenders import US
from benchmarks.worker import Timing


@dataclass(frozen=True)
class Row:
    case: Case
    timings: dict[str, Timing]

    def fastest(self, names: list[str]) -> float:
        return min(self.timings[name].seconds for name in names)

    def speed(self, rivals: list[str]) -> float:
        """The median ratio of turns that followed each other, against the rival that does best by it."""
        ours = self.timings[US].turns
        return min(median(map(truediv, self.timings[name].turns, ours)) for name in rivals)


class Report:
    def __init__(self, suite: Suite, cases: list[Case], contenders: list[str]) -> None:
        self._suite, self._contenders = suite, contenders
        self._rivals = [name for name in contenders if name != US] if US in contenders else []
        self._case_width = max(len(str(case.problem)) for case in cases)

    def header(self) -> str:
        return self._line("microseconds", "count", self._contenders, "GFLOP/s", "speed", "kernel")

    def row(self, row: Row) -> str:
        first = row.timings[self._contenders[0]]
        speed, forms = "", first.form
        if self._rivals:
            rival = min(self._rivals, key=row.timings.__getitem__)
            speed = f"{row.speed(self._rivals):.2f}x"
            forms += f" | {rival}: {row.timings[rival].form}"
        times = [f"{row.timings[name].seconds * 1e6:.2f}" for name in self._contenders]
        rate = f"{row.case.problem.flops / first.seconds / 1e9:.1f}"
        return self._line(str(row.case.problem), str(row.case.count), times, rate, speed, forms)

    def summary(self, rows: list[Row]) -> Iterator[str]:
        totals = [f"{_total(rows, [name]) * 1e6:.2f}" for name in self._contenders]
        yield self._line("sum by count", "", totals, "", "", "")
        if not self._rivals:
            return
        for rival in self._rivals:
            yield f"against {rival}: {_speeds(rows, [rival])}"
        if len(self._rivals) > 1:
            yield f"against the fastest for each case: {_speeds(rows, self._rivals)}"
        for title, cases in self._suite.subsets.items():
            if subset := [row for row in rows if row.case in cases]:
                yield f"{title}: {_speeds(subset, self._rivals)}"
        if limit := self._suite.within:
            slowdowns = [1 / row.speed(self._rivals) for row in rows]
            close = sum(slowdown <= limit for slowdown in slowdowns)
            share = f"{close} of {len(rows)} ({close / len(rows):.1%})"
            yield f"within {limit}x of its time: {share}; the worst takes {max(slowdowns):.2f}x"

    def _line(self, case: str, count: str, times: list[str], rate: str, speed: str, forms: str) -> str:
        cells = (time.rjust(max(11, len(name))) for time, name in zip(times, self._contenders, strict=True))
        return (
            f"{case:{self._case_width}} {count:>5} {' '.join(cells)} {rate:>8} {speed:>7}  {forms}".rstrip()
        )


def _total(rows: list[Row], names: list[str]) -> float:
    return sum(row.case.count * row.fastest(names) for row in rows)


def _speeds(rows: list[Row], rivals: list[str]) -> str:
    worst = min(rows, key=lambda row: row.speed(rivals))
    theirs = sum(_total([row], [US]) * row.speed(rivals) for row in rows)
    return (
        f"sum {theirs / _total(rows, [US]):.2f}x, "
        f"geometric mean {geometric_mean(row.speed(rivals) for row in rows):.2f}x, "
        f"worst {worst.speed(rivals):.2f}x ({worst.case.problem})"
    )
