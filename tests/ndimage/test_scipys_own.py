"""SciPy's tests of its filters, from the installed package, run on ours."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("scipy")

DIFFERENCES = {
    "TestNdimageFilters::test_gauss03[numpy]": "float32 weights sum to 1 only within 4e-8",
    "test_gaussian_filter_float16[numpy]": "it expects float16 to be refused",
}


@pytest.mark.slow
def test_those_with_real_numbers_pass(tmp_path):
    root, tally = Path(__file__).parents[2], tmp_path / "tally.json"
    command = "-m pytest -q -p tests.ndimage.swapped_in --pyargs scipy.ndimage.tests.test_filters"
    others = "not (Vectorized or median or rank or percentile)"
    environment = {**os.environ, "TALLY": str(tally), "PYTHONPATH": str(root)}
    run = subprocess.run(
        [sys.executable, *command.split(), "-k", others],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert tally.exists(), run.stdout + run.stderr
    counted = json.loads(tally.read_text())
    assert len(counted["passed"]) > 1400 and set(counted["failed"]) <= set(DIFFERENCES)
