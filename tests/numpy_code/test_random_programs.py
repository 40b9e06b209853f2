import numpy as np

import numba_kernels as nk
from tests.numpy_code.checks import assert_like_numpy, plainly
from tests.numpy_code.random_programs import TYPES, arguments_for, program
from tests.support.checks import noting
from tests.support.data import pick
from tests.support.targets import sweeps

REFUSALS = TypeError, ValueError, IndexError, OverflowError


def numpy_accepts(steps, arguments):
    try:
        plainly(program(steps), arguments)
    except REFUSALS:
        return False
    return True


@sweeps(60, 1500)
def test_random_programs_match_numpy_to_the_bit(seeds):
    refused = 0
    for seed in seeds:
        rng, steps = np.random.default_rng(seed), []
        ranks, types = rng.integers(4, size=3).tolist(), [pick(rng, TYPES) for _ in range(3)]
        first, second = (arguments_for(rng, ranks, types) for _ in range(2))
        for step in rng.integers(2**32, size=rng.integers(4, 16)).tolist():
            steps += [step] * numpy_accepts([*steps, step], first)
        fast = nk.compile(program(steps))
        for arguments in filter(lambda own, steps=steps: numpy_accepts(steps, own), (first, second)):
            with noting(seed=seed):
                try:
                    assert_like_numpy(program(steps), *arguments, tolerance=0, fast=fast)
                except TypeError as error:
                    assert "memory order" in str(error)
                    refused += 1
    assert refused <= len(seeds) / 4
