"""Wherever a template accepts other numbers, it gives what the same code gives on those numbers."""

import math
import operator
from dataclasses import dataclass

import numpy as np
import pytest

from numba_kernels.kernels.launch.encoding import Encoded
from numba_kernels.kernels.launch.templates import Choices, Template
from shapes import integers
from shapes.symbolic.scope import Scope
from shapes.symbolic.size import fixed, varies
from tests.support.checks import noting
from tests.support.targets import sweeps

STEPS = (
    *(operator.add, operator.sub, operator.mul) * 2,
    integers.smaller,
    integers.larger,
    min,
    lambda a, b: a // b if b else a,
    lambda a, b: a % b if b else a,
    lambda a, b: a * b // b if b else a,
    lambda a, b: math.ceil(a / 3 + b * 0.25),
    lambda a, b: math.trunc(a / 7) + abs(b),
    lambda a, b: integers.if_less(a, b, a + 1, b * 2),
    lambda a, b: a + 1 if a == b else a - 1,
    lambda a, b: a if a / 2 >= b else b,
    lambda a, b: integers.typical(abs(a) + 1),
    lambda a, b: len(range(a % 3)) + b,
)


@dataclass(frozen=True)
class Results:
    numbers: tuple[int, ...]


def program(seed, inputs):
    rng, values = np.random.default_rng(seed), [*inputs, 2, -3]
    for _ in range(8):
        a, b = (values[i] for i in rng.integers(len(values), size=2))
        values.append(STEPS[rng.integers(len(STEPS))](a, b))
    return tuple(values)


@sweeps(150, 5000)
def test_random_arithmetic(seeds):
    accepted = 0
    for seed in seeds:
        rng, scope = np.random.default_rng([seed, 1]), Scope()
        first = rng.integers(-9, 10, 3).tolist()
        record = Encoded(Results(program(seed, list(map(scope.number, first)))))
        choices = Choices([Template(scope, record, None)])
        assert choices.filled(first)
        for numbers in (first + rng.integers(-4, 5, (30, 3))).tolist():
            if found := choices.filled(numbers):
                accepted += 1
                with noting(seed=seed, numbers=numbers):
                    assert tuple(found[0][record.table_at(0)]) == program(seed, numbers)
    assert accepted > 5 * len(seeds)


@pytest.mark.parametrize(
    "use",
    [
        int,
        float,
        hash,
        str,
        np.zeros,
        np.float32,
        lambda n: [0] * n,
        lambda n: np.ones(2) * n,
        lambda n: n**3,
    ],
)
def test_any_other_use_fixes_a_size(use):
    size = Scope().number(5)
    assert np.array_equal(use(size), use(5))
    assert not varies(size)


def test_sizes_that_happen_to_be_equal_stay_apart():
    scope = Scope()
    a, b = scope.extent(4), scope.extent(4)
    choices = Choices([Template(scope, record := Encoded(Results((a * b // a, a + b))), None)])
    assert choices.filled((3, 7))[0][record.table_at(0)].tolist() == [7, 10]


def test_a_value_past_what_a_float_holds_is_refused_rather_than_rounded():
    scope = Scope()
    size = scope.number(3)
    choices = Choices([Template(scope, Encoded(Results((size * size + 1,))), None)])
    assert choices.filled((2**20,)) and not choices.filled((2**30,))
    assert fixed(size * 2**60) == 3 * 2**60
