"""The gate, on a user's own repository. Its code moves a mock clock, so no verdict depends on real time."""

import json
import os
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from numba_kernels.gate.judge import paired_ratio

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs to suspend processes")
ROOT = Path(__file__).parents[2]

CLOCK = """
import timeit
now = 0.0
timeit.Timer.__init__.__defaults__ = ("pass", "pass", lambda: now, None)
"""
WORK = """
import clock
def work(name):
    clock.now += {}.get(name, 1) / 1000
"""
TESTS = """
import pytest
from work import work

@pytest.mark.parametrize("name", {})
def test_work(benchmark, name):
    benchmark(work, name)
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "src").mkdir()
    write(
        tmp_path,
        {"src/clock.py": CLOCK, "src/work.py": WORK.format({}), "test_work.py": TESTS.format(["a", "b"])},
    )
    commit(tmp_path)
    return tmp_path


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)


def commit(folder):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "test")):
        subprocess.run(["git", *command], cwd=folder, check=True)


def run(folder, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(
        [sys.executable, "-Bm", "pytest", "-p", "numba_kernels.gate", "--benchmark-max-time=0", *arguments],
        cwd=folder,
        env=environment | {"PYTHONPATH": os.pathsep.join([str(folder / "src"), str(ROOT)])},
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout + done.stderr


def test_only_the_slower_benchmark_fails_and_a_new_one_is_named(project):
    changes = {
        "src/work.py": WORK.format({"a": 1.05, "b": 1.25}),
        "test_work.py": TESTS.format(["b", "new", "a"]),
    }
    write(project, changes)
    status, output = run(project, "--benchmark-against", "HEAD", "--benchmark-json=run.json")
    assert status == 1 and "1 failed, 2 passed" in output and "takes 1.25x its time at HEAD" in output
    assert "in both trees: test_work.py::test_work[new]" in output
    saved = json.loads((project / "run.json").read_text())["benchmarks"]
    assert [round(b["extra_info"].get("time_ratio", 0), 2) for b in saved] == [1.25, 0, 1.05]


def test_a_suspect_is_cleared_in_new_processes(project):
    slow_at_first = """
import os, clock
with open("starts", "a") as starts:
    starts.write("x")
slow = os.path.getsize("starts") <= 2
def work(name):
    clock.now += 0.002 if slow else 0.001
"""
    write(project, {"src/work.py": slow_at_first})
    status, output = run(project, "--benchmark-against=HEAD", f"{project}/test_work.py::test_work[a]")
    assert status == 0 and "1 compared, 1 timed again" in output


def test_code_that_the_revision_takes_from_the_working_tree_is_refused(project):
    write(project, {"conftest.py": f"import sys; sys.path.insert(0, {str(project / 'src')!r})"})
    commit(project)
    status, output = run(project, "--benchmark-against=HEAD")
    assert status == 1 and "was imported from the working tree" in output


def test_a_run_that_compares_nothing_does_not_pass(project):
    write(project, {"test_work.py": TESTS.format(["new"])})
    assert run(project, "--benchmark-against=HEAD")[0] == pytest.ExitCode.NO_TESTS_COLLECTED


def test_an_unknown_revision_is_a_usage_error(project):
    status, output = run(project, "--benchmark-against=--help; echo")
    assert status == pytest.ExitCode.USAGE_ERROR and "rev-parse" in output


def test_a_drifting_machine_moves_no_ratio():
    ticks = count(100)
    assert paired_ratio(lambda core: next(ticks), lambda core: next(ticks), 1.12) == pytest.approx(
        1, abs=0.005
    )
