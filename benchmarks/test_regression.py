"""The pytest-benchmark suite: one case for each kernel specialisation."""

import numba
import pytest

from benchmarks.cases import GATED
from benchmarks.contenders.with_numba_kernels import forms
from benchmarks.operands import random_operands
from benchmarks.reference import check
from numba_kernels.runtime.host import cpu_name

WARM_UP_SECONDS = 0.1  # long enough for BLAS's threads to stop spinning after the reference


@pytest.mark.benchmark(max_time=0.1, min_time=50e-6, disable_gc=True)
@pytest.mark.parametrize("case", GATED, ids=lambda case: case.gate)
def test_speed(benchmark, case):
    operands = random_operands(case.problem)
    kernel, form = next(iter(forms(case.problem, operands).items()))
    check(case.problem, operands, form.run())
    form.samples(WARM_UP_SECONDS)

    benchmark.extra_info.update(
        case=str(case.problem), kernel=kernel, cpu=cpu_name(), threads=numba.get_num_threads()
    )
    with form.context():
        benchmark(form.call)
    if benchmark.stats:  # absent with --benchmark-disable
        benchmark.extra_info["gflops"] = case.problem.flops / benchmark.stats["median"] / 1e9
