"""Numba's settings, fork servers and Ctrl-C. Each test runs in a process of its own."""

import os
import sys
from importlib.util import find_spec

import pytest

from tests.runtime.processes import run_python, run_with_cache

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
needs_torch = pytest.mark.peer, pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")


def has_tbb():
    script = "from numba_kernels.runtime import threads; print(threads._will_use_tbb())"
    return run_python(script) == "True"


def test_without_the_jit_a_cold_cache_gives_a_result(tmp_path):
    script = "import numba; check_add(2**18); print(bool(compiled), numba.config.DISABLE_JIT)"
    assert run_with_cache(tmp_path, script, NUMBA_DISABLE_JIT=1) == "True 1"


@pytest.mark.parametrize("layer", ["safe", "tbb"])
def test_a_missing_threading_layer_gets_numbas_message(run, layer):
    script = """
        import sys, threading
        sys.modules["numba.np.ufunc.tbbpool"] = None
        threading.excepthook = print
        try:
            check_add(2**18)
        except ValueError as error:
            print(str(error).splitlines()[0])
    """
    assert run(script, layer) == "No threading layer could be loaded."


@on_linux
def test_a_fork_under_tbb_is_quiet(run):
    if not has_tbb():
        pytest.skip("needs TBB")
    script = """
        import os
        os.dup2(1, 2)
        check_add(2**18)
        if not (child := os.fork()):
            check_add(2**18)
            os._exit(0)
        print(os.waitpid(child, 0)[1])
    """
    assert run(script, "tbb") == "0"


@on_linux
@pytest.mark.parametrize(
    ("preloaded", "workers"),
    [
        ("", 2),
        ("import numba_kernels", 2),
        ("import numba; numba.set_num_threads(2)", 1),
        ("import numpy, numba_kernels; numba_kernels.add(numpy.ones(2**18, 'f4'), 1)", 1),
        *(
            pytest.param(line, workers, marks=needs_torch)
            for line, workers in (("import torch", 2), ("import torch; torch.ones(2**22) + 1", 1))
        ),
    ],
)
def test_a_fork_servers_workers_get_threads_unless_it_has_run_some(run, tmp_path, preloaded, workers):
    (tmp_path / "preloaded.py").write_text(preloaded)
    script = """
        import multiprocessing

        work = (
            "import numpy as np, numba_kernels as nk; from numba_kernels.runtime import threads;"
            "print(nk.add(np.ones(2**18, 'f4'), 1).sum() == 2**19, threads.pool().most_workers, flush=True)"
        )
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["preloaded"])
        with context.Pool(1) as pool:
            pool.apply_async(exec, (work,)).get(120)
    """
    assert run(script, prelude=False, PYTHONPATH=tmp_path) == f"True {workers}"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs POSIX signals")
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("wrap", ["", "nk.compile"], ids=["eager", "graph"])
def test_a_signal_stops_a_long_call_early(run, threads, wrap):
    # The product would take many seconds. What it has written shows where it stopped, without a clock.
    script = f"""
        import signal

        def product(a, out=None):
            return nk.matmul(a, a.T, out=out)

        rows = np.ones((2**14, 2**11), np.float32)
        function, seen = {wrap}(lambda a: nk.sum(product(a), 0)), []
        out = np.zeros((2**14, 2**14), np.float32)

        def handle(number, frame):
            # Only a handler that the compiled entry has called finds the step still running.
            if frame.f_code.co_name == "run" and frame.f_code.co_filename.endswith("step.py"):
                seen.append(nk.add(rows[:256], 1).sum() == 2**20)
                if len(seen) == 2:
                    signal.setitimer(signal.ITIMER_REAL, 0)
                    raise KeyboardInterrupt

        nk.add(rows[:256], 1)
        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        try:
            function(rows) if {bool(wrap)} else product(rows, out)
        except KeyboardInterrupt:
            print(all(seen), out[-1, -1], nk.add(rows, 1).max())
    """
    assert run(script, NUMBA_NUM_THREADS=threads) == "True 0.0 2.0"


def test_a_call_in_several_stints_does_every_task_once(run):
    script = """
        a = np.random.default_rng(0).integers(-3, 4, (2100, 2200)).astype(np.float32)
        out = np.ones((2100, 2100), np.float32)
        assert nk.explain(nk.matmul, a, a.T).program.phases[-1].cycles > 2 * 2**27
        graph = nk.compile(lambda a: nk.relu(a @ a.T) + nk.max(a))
        nk.matmul(a, a.T, residual=out, out=out)
        print(np.array_equal(out, a @ a.T + 1), np.array_equal(graph(a), np.maximum(out - 1, 0) + 3))
    """
    assert run(script) == "True True"
