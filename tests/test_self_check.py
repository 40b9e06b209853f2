import re
import subprocess
import sys
from functools import wraps
from pathlib import Path

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels import self_check
from numba_kernels.__main__ import main
from numba_kernels.runtime.compiler import compile_listeners
from numba_kernels.runtime.host import cpu_name


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr(self_check, "_TIMING_SECONDS", 0)


def run_command():
    command = [sys.executable, "-m", "numba_kernels"]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=True)


def test_reports_the_cpu_and_each_step(capsys):
    assert main([]) == 0
    printed = capsys.readouterr().out
    assert cpu_name() in printed
    for family in ("conv", "elementwise", "matmul"):
        assert re.search(rf" {family}\.\w+ +\d\.\de-\d\d +[\d.]+ ms +[\d.]+ ms", printed)
    assert "OK" in printed


def test_many_variants_are_announced_on_one_short_line(capsys):
    before = list(compile_listeners)
    with self_check._announcing_compilation():
        for _ in range(3):
            compile_listeners[-1]("a long name " * 50)
    assert re.fullmatch(r"Compiling .{,60} \.\.\.\n", capsys.readouterr().out)
    assert compile_listeners == before


@pytest.mark.slow
def test_says_so_only_when_it_compiles(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    cold, warm = run_command(), run_command()
    assert cold.stdout.count("Compiling") == 1
    assert "Compiling" not in warm.stdout
    assert cold.stderr == warm.stderr == ""


@pytest.mark.parametrize("fault", [0.01, np.nan, np.inf])
@pytest.mark.parametrize(
    ("owner", "attribute", "step"),
    [(nk.Conv2d, "__call__", "conv2d + relu"), (nk.Linear, "__call__", "matmul"), (nk, "add", "add")],
)
def test_one_wrong_element_fails_its_step_alone(owner, attribute, step, fault, monkeypatch, capsys):
    right = getattr(owner, attribute)

    @wraps(right)
    def wrong(*args, **kwargs):
        result = right(*args, **kwargs)
        # `explain` comes through here too, and gets a plan.
        if isinstance(result, np.ndarray):
            result.flat[-1] += fault
        return result

    monkeypatch.setattr(owner, attribute, wrong)
    assert main([]) == 1
    printed = capsys.readouterr()
    assert f"FAILED: {step}:" in printed.err
    assert "OK" not in printed.out


@pytest.mark.parametrize(("argument", "status"), [("--help", 0), ("--unknown", 2)])
def test_arguments_are_read_before_anything_runs(argument, status, capsys):
    with pytest.raises(SystemExit) as stop:
        main([argument])
    assert stop.value.code == status
    assert "CPU:" not in capsys.readouterr().out
