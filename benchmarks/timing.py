"""How one way of doing the work is timed."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from timeit import Timer
from typing import Any

SHORTEST_SAMPLE_SECONDS = 50e-6  # quicker calls are timed in batches, to hide the clock's own cost
FEWEST_SAMPLES = 3
LONGEST_TURN_SECONDS = 0.2  # past this, a slow call is not repeated for the sake of FEWEST_SAMPLES


def sample(call: Callable[[], object], seconds: float) -> list[float]:
    """Times of `call`, taken for about `seconds`."""
    timer = Timer(call)
    start = perf_counter()
    samples: list[float] = []
    calls = 1
    while True:
        samples.append(timer.timeit(calls) / calls)
        calls = max(1, int(SHORTEST_SAMPLE_SECONDS / max(samples[-1], 1e-7)))
        enough = seconds if len(samples) >= FEWEST_SAMPLES else max(seconds, LONGEST_TURN_SECONDS)
        if perf_counter() - start >= enough:
            return samples


def settled(samples: list[float]) -> float:
    """The median, without the first third: a turn starts with cold caches and sleeping threads."""
    return median(samples[len(samples) // 3 :])


@dataclass
class Form:
    """One way in which a contender can solve a problem. Its fastest form counts."""

    call: Callable[[], Any]
    context: Callable[[], AbstractContextManager[Any]] = nullcontext  # entered outside the timer
    to_numpy: Callable[[Any], Any] = lambda result: result

    def run(self) -> Any:
        with self.context():
            return self.to_numpy(self.call())

    def samples(self, seconds: float) -> list[float]:
        with self.context():
            return sample(self.call, seconds)
