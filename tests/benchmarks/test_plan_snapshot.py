"""A fall to a slower kernel fails here, without a clock.

After a deliberate change of plans, run `python -m tests.benchmarks.test_plan_snapshot` and read the diff.
"""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

import shapes
from benchmarks.cases import GATED, SUITES
from benchmarks.contenders.with_numba_kernels import call_for, kernel_of, planning_for
from benchmarks.operands import blank_operands
from benchmarks.test_graph_regression import BLOCKS, GRAPHS, LAYERS
from shapes.target import ALL_TARGETS

SNAPSHOT = Path(__file__).with_name("plan_snapshot.json")


def kernels_by_target(problem, cores=2):
    call = call_for(problem, blank_operands(problem))
    kernels = {}
    for target in ALL_TARGETS:
        with planning_for(problem, replace(target, cores=cores)):
            kernels[str(target)] = kernel_of(call)
    # Where all targets agree one name stands for them, which keeps the file readable.
    names = set(kernels.values())
    return names.pop() if len(names) == 1 else kernels


def plans(suite, cores=2):
    return {str(case.problem): kernels_by_target(case.problem, cores) for case in SUITES[suite].cases}


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize("cores", [1, 16, 64])
def test_kernels_match_the_snapshot(suite, cores):
    assert plans(suite, cores) == json.loads(SNAPSHOT.read_text())[suite], __doc__


def test_the_regression_suite_has_a_case_for_every_kernel():
    sources = " ".join(path.read_text() for path in Path(shapes.__file__).parent.rglob("*.py"))
    kernels = set(re.findall(r'(?<!spec\()"((?:attention|conv|pool|matmul|softmax)\.\w+)"', sources))
    gated = " ".join([*BLOCKS, *GRAPHS, *LAYERS, *(str(kernels_by_target(case.problem)) for case in GATED)])
    assert len(kernels) > 20 and not kernels - set(re.findall(r"[\w.]+", gated))


if __name__ == "__main__":
    SNAPSHOT.write_text(json.dumps({suite: plans(suite) for suite in SUITES}, indent=1) + "\n")
