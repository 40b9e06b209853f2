"""The rule that keeps calls off a stalling pool, run as Python against a simulated machine."""

import random

import pytest

from numba_kernels.kernels.launch.pace import Pace, account, allowed_workers, revised

MS = 1_000_000
TICK = 4 * MS


class Loop:
    """Our calls, each followed by `other_ns` of other work. `stall(workers)` is what a launch loses."""

    def __init__(self, threads, other_ns=0):
        self.pace, self.now, self.threads, self.other_ns = Pace(0, 0, 0, 0), 10**12, threads, other_ns

    def call(self, serial_ns, stall):
        workers = allowed_workers(self.pace, self.now, serial_ns, self.threads)
        taken = serial_ns // workers + (stall(workers) if workers > 1 else 0)
        self.now += taken
        if workers > 1:
            account(self.pace, self.now, serial_ns, taken, workers)
        self.now += self.other_ns
        return workers

    def against_serial(self, serial_ns, stall, calls=4000):
        start = self.now
        for _ in range(calls):
            self.call(serial_ns, stall)
        return (self.now - start) / (calls * (serial_ns + self.other_ns))


@pytest.mark.parametrize("threads", [2, 8, 64])
@pytest.mark.parametrize("serial_ns", [MS // 10, MS, 5 * MS, 100 * MS])
@pytest.mark.parametrize("chance", [0.05, 0.5, 1])
def test_stalls_cost_little_more_than_no_threads(threads, serial_ns, chance):
    rng = random.Random(0)
    loop = Loop(threads, other_ns=MS // 4)
    assert loop.against_serial(serial_ns, lambda workers: TICK * (rng.random() < chance)) < 1.1


def test_a_rare_stall_changes_nothing():
    loop = Loop(2)
    assert {loop.call(MS // 10, lambda workers, i=i: TICK * (i % 500 == 0)) for i in range(5000)} == {2}


def test_threads_that_have_saved_time_outlast_a_few_stalls_in_a_row():
    loop = Loop(2)
    loop.against_serial(MS, lambda workers: 0, calls=100)
    assert [loop.call(MS // 10, lambda workers: TICK) for _ in range(6)] == [2] * 5 + [1]


def test_one_busy_core_of_many_leaves_most_threads_working():
    assert Loop(16).against_serial(MS, lambda workers: TICK * (workers == 16), calls=20_000) < 0.1


def test_long_calls_keep_their_threads_while_short_ones_wait():
    loop = Loop(2)
    loop.against_serial(MS // 10, lambda workers: TICK, calls=10)
    assert loop.call(MS // 10, lambda workers: TICK) == 1
    assert loop.call(100 * MS, lambda workers: TICK) == 2


@pytest.mark.parametrize("stall_ns", [TICK, 3600_000 * MS])
def test_all_threads_come_back_in_about_a_second(stall_ns):
    loop = Loop(64)
    loop.against_serial(MS // 10, lambda workers: stall_ns, calls=10)
    loop.now += 1100 * MS
    assert loop.call(MS // 10, lambda workers: 0) == 64


def test_one_reading_moves_the_estimate_little():
    assert revised(0, MS) == MS and revised(MS, 100 * MS) < 1.1 * MS and revised(MS, 0) == MS // 2
