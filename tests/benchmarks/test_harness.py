"""The benchmarks' own table, check and arithmetic."""

import numpy as np
import pytest

from benchmarks.cases import GATED, SUITES, Case, Suite
from benchmarks.contenders import CONTENDERS
from benchmarks.operands import random_operands
from benchmarks.problems import Binary, Matmul
from benchmarks.reference import WrongResultError, check
from benchmarks.report import Report, Row
from benchmarks.worker import Timing


def test_regression_ids_are_unique():
    assert len({case.gate for case in GATED}) == len(GATED)


@pytest.mark.parametrize("suite", SUITES.values(), ids=SUITES)
def test_suites_have_distinct_cases_and_known_rivals(suite):
    assert len({str(case.problem) for case in suite.cases}) == len(suite.cases)
    assert set(suite.rivals) <= set(CONTENDERS)


def test_random_patterns_broadcast_to_about_a_million_outputs():
    for case in SUITES["no_cliff"].cases:
        assert case.problem.x != case.problem.y
        assert 900_000 <= np.prod(case.problem.out_shape) <= 1_100_000


@pytest.mark.parametrize("spoil", [lambda c: c * 1.001, lambda c: c * np.nan, lambda c: c[None]])
def test_a_wrong_result_is_caught(spoil):
    problem = Matmul((5, 7), (7, 3))
    operands = random_operands(problem)
    product = operands["a"] @ operands["b"]
    check(problem, operands, product)
    with pytest.raises(WrongResultError):
        check(problem, operands, spoil(product))


def test_summary_weighs_by_count_and_takes_the_fastest_rival_for_each_case():
    contenders = ["nk", "numpy", "torch"]
    cases = [Case(Binary("add", (1,), (1,)), count=3), Case(Binary("add", (2,), (2,)))]
    rows = [
        Row(
            case,
            {name: Timing(seconds, "", (seconds,)) for name, seconds in zip(contenders, times, strict=True)},
        )
        for case, times in zip(cases, [(1, 8, 9), (2, 5, 1)], strict=True)
    ]
    *_, fastest = Report(Suite(cases), cases, contenders).summary(rows)
    assert fastest.endswith("sum 5.00x, geometric mean 2.00x, worst 0.50x (add 2 2)")


def test_a_speed_pairs_the_turns():
    timings = {
        "nk": Timing(1, "", (1, 4, 4)),
        "torch": Timing(4, "", (4, 8, 6)),
        "numpy": Timing(9, "", (9, 20, 20)),
    }
    row = Row(None, timings)
    assert row.speed(["torch", "numpy"]) == 2
