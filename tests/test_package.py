"""What importing the package gives: its version, its types, and a clear error if `shapes` is hidden."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import numba_kernels as nk
from numba_kernels.ops.annotations import ActivationName
from shapes.elementwise.activation import NAMED

ROOT = Path(__file__).parents[1]


def test_the_version_is_a_release_number():
    assert re.fullmatch(r"\d+\.\d+\.\d+", nk.__version__)


def test_the_annotation_lists_every_activation():
    assert set(get_args(ActivationName)) == {"relu", "relu6", *NAMED}


@pytest.mark.parametrize("first", ["", "import shapes;"])
@pytest.mark.parametrize("file", ["shapes.py", "shapes/__init__.py"])
def test_a_users_own_shapes_is_named(tmp_path, file, first):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("sides = 3")
    done = subprocess.run(
        [sys.executable, "-c", f"{first}import numba_kernels"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    error = done.stderr.splitlines()[-1]
    assert error.startswith("ImportError") and f"{tmp_path / Path(file).parts[0]} hides it" in error
