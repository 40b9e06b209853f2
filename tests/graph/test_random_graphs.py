import pytest

import numba_kernels as nk
from numba_kernels.graph import compiled
from numba_kernels.graph.passes import PASSES, lower_to_bfloat16
from tests.graph.random_functions import random_function
from tests.support.checks import assert_close, noting
from tests.support.targets import sweeps

FLOAT32_PASSES = [run for run in PASSES if run is not lower_to_bfloat16]
SELECTIONS = {
    "all": FLOAT32_PASSES,
    "none": [],
    **{f"only {run.__name__}": [run] for run in FLOAT32_PASSES},
    **{
        f"without {run.__name__}": [other for other in FLOAT32_PASSES if other is not run]
        for run in FLOAT32_PASSES
    },
}


def use_only(passes, monkeypatch):
    monkeypatch.setattr(compiled, "passes_for", lambda *_, **__: passes)


@sweeps(25, 500)
def test_graphs_match_eager_calls_with_each_pass_on_and_off(seeds, monkeypatch):
    for seed in seeds:
        function, arguments = random_function(seed)
        expected = function(*arguments)
        for name, passes in SELECTIONS.items():
            fast = nk.compile(function)
            use_only(passes, monkeypatch)
            with noting(seed=seed, passes=name):
                for actual, wanted in zip(fast(*arguments), expected, strict=True):
                    assert_close(actual, wanted, 1e-4)


@sweeps(8, 200)
@pytest.mark.parametrize("passes", [PASSES, [lower_to_bfloat16]], ids=["all", "alone"])
def test_bfloat16_graphs_stay_close(seeds, passes, monkeypatch):
    for seed in seeds:
        function, arguments = random_function(seed)
        fast = nk.compile(function, precision="bfloat16")
        use_only(passes, monkeypatch)
        with noting(seed=seed):
            for actual, wanted in zip(fast(*arguments), function(*arguments), strict=True):
                assert actual.dtype == wanted.dtype
                assert abs(actual - wanted).max() <= 0.08 * max(abs(wanted).max(), 1)
