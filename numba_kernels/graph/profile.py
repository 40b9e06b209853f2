"""Times each node of a graph, in its place in a whole run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from statistics import median
from time import perf_counter
from typing import Any

from numba_kernels.graph.executor import Executable
from numba_kernels.kernels.launch.step import Step
from numba_kernels.runtime.host import cpu_name
from numba_kernels.runtime.memory import aligned_bytes
from shapes.plan import Program

_RUNS = 7
_COLUMNS = ("node", "op", "kernel", "result", "ms", "share", "GFLOP/s")


@dataclass(frozen=True)
class Row:
    op: str
    kernel: str
    result: str
    seconds: float
    flops: int

    @property
    def gflops(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0


@dataclass(frozen=True, repr=False)
class Profile:
    """One row for each node. Print it, or show it in a notebook. Its contents may change in any release."""

    rows: tuple[Row, ...]
    cpu: str

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    def __repr__(self) -> str:
        table: list[Sequence[str]] = [_COLUMNS]
        for number, row in enumerate(self.rows):
            figures = (
                f"{row.seconds * 1e3:.3f}",
                f"{row.seconds / (self.seconds or 1):.1%}",
                f"{row.gflops:.1f}",
            )
            table.append((str(number), row.op, row.kernel, row.result, *figures))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join(
                f"{cell:{align}{width}}" for cell, align, width in zip(line, "><<<>>>", widths, strict=True)
            )
            for line in table
        ]
        return "\n".join([*lines, f"total {self.seconds * 1e3:.3f} ms on {self.cpu}"])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def profile(executable: Executable, inputs: Sequence[Any]) -> Profile:
    calls = executable.schedule.calls
    steps = [
        Step(Program(tuple(phases), executable.arena_bytes), joins_phases=True)
        for phases in executable.phases
    ]
    arrays = aligned_bytes(executable.step.scratch_bytes), *executable.buffers_for(inputs)
    samples: list[list[float]] = [[] for _ in steps]
    for _ in range(_RUNS):
        for step, times in zip(steps, samples, strict=True):
            start = perf_counter()
            step.entry(*arrays)
            times.append(perf_counter() - start)
    timed: dict[Any, list[Any]] = {node: [] for node in executable.graph.nodes}
    for call, times in zip(calls, samples, strict=True):
        timed.setdefault(call.node, []).append((call.plan, median(times)))
    rows = []
    for node, own in timed.items():
        op, result = (node.op, ", ".join(map(repr, node.outputs))) if node else ("results", "")
        kernel = own[-1][0].kernel if own else "view"
        rows.append(Row(op, kernel, result, sum(time for _, time in own), sum(plan.flops for plan, _ in own)))
    return Profile(tuple(rows), cpu_name())
