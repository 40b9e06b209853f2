"""Sharing a process with threads, pools and PyTorch. Each test runs in a process of its own."""

import os
from importlib.util import find_spec

import pytest

every_layer = pytest.mark.parametrize("layer", ["default", "workqueue"])
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")


@every_layer
def test_eight_threads_share_a_layer_and_a_model(run, layer):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        from onnx import TensorProto, helper, numpy_helper

        rng = np.random.default_rng(0)
        weight, *rows = rng.standard_normal((11, 96, 96), np.float32)
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, (96, 96)) for name in "xy")
        nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("MatMul", ["h", "w"], ["y"])]
        graph = helper.make_graph(nodes, "g", [x], [y], [numpy_helper.from_array(weight, "w")])
        model, linear = nk.load_onnx(helper.make_model(graph)), nk.Linear(weight.T)
        assert "in parallel" in str(nk.explain(linear, rows[0]))
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda x: (linear(linear(x)), model(x)), rows * 100))
        expected = np.array(rows, float) @ weight @ weight
        assert np.allclose([pair[0] for pair in results[:10]], expected, atol=1e-3)
        print(all(np.array_equal(y, results[i % 10][0]) for i, pair in enumerate(results) for y in pair))
    """
    assert run(script, layer) == "True"


@every_layer
@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_pools_before_and_after_first_use(run, layer, method):
    script = f"""
        import multiprocessing

        x = np.arange(2**18, dtype=np.float32)
        for _ in range(2):
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                results = pool.starmap_async(nk.add, [(x, x)] * 4).get(120)
            print(all(np.array_equal(result, 2 * x) for result in results))
            check_add(2**18)
    """
    assert run(script, layer).split() == ["True", "True"]


@needs_fork
@every_layer
def test_a_fork_during_a_compilation(run, layer):
    script = """
        import os, signal, threading, time
        from numba_kernels.runtime import cache

        cache.load = lambda symbol: None
        compiling = threading.Event()
        compiler.compile_listeners.append(lambda variant: (compiling.set(), time.sleep(0.2)))
        thread = threading.Thread(target=check_add)
        thread.start()
        compiling.wait()
        if not (child := os.fork()):
            signal.alarm(60)
            check_add()
            os._exit(0)
        thread.join()
        print(os.waitpid(child, 0)[1])
    """
    assert run(script, layer) == "0"


@every_layer
def test_a_kernel_releases_the_gil(run, layer):
    # With so long a switch interval, the other thread can run only while this one lets go.
    script = """
        import sys, threading

        x = np.ones(2**22, np.float32)
        nk.add(x, x, out=x)
        sys.setswitchinterval(1000)
        go, seen = threading.Event(), []
        thread = threading.Thread(target=lambda: (go.wait(), seen.append(1)))
        thread.start()
        go.set()
        for _ in range(1000):
            if not seen:
                nk.add(x, x, out=x)
        print(seen)
    """
    assert run(script, layer) == "[1]"


def test_beside_a_users_own_parallel_loop_in_another_thread(run):
    script = """
        import threading, numba

        @numba.njit(parallel=True, nogil=True)
        def total(x):
            return x.sum()

        x = np.ones(2**18)
        total(x)
        # This layer aborts on any two launches at once, whoever makes them.
        if numba.threading_layer() != "workqueue":
            thread = threading.Thread(target=lambda: [total(x) for _ in range(200)])
            thread.start()
            for _ in range(200):
                check_add(2**18)
            thread.join()
        print(total(x))
    """
    assert float(run(script)) == 2**18


def test_nothing_assumes_linux(run):
    script = """
        import os, sys

        def refuse(event, arguments):
            if event == "open" and str(arguments[0]).startswith(("/proc", "/sys")):
                raise PermissionError(arguments[0])

        import numba, numpy as np
        sys.addaudithook(refuse)
        for name in ("fork", "register_at_fork", "sched_getaffinity"):
            vars(os).pop(name, None)
        import numba_kernels as nk
        print(nk.add(np.ones(40, np.float32), 1).sum())
    """
    assert run(script, prelude=False) == "80.0"


@pytest.mark.peer
@needs_torch
@every_layer
@pytest.mark.parametrize("imports", ["torch, numba_kernels as nk", "numba_kernels as nk, torch"])
def test_pytorch_keeps_its_thread_count(run, layer, imports):
    script = f"""
        import {imports}

        torch.set_num_threads(1)
        x = torch.ones(2**18)
        print((nk.add(x, x) == 2).all(), torch.get_num_threads(), float((x + x).sum()) == 2**19)
    """
    assert run(script, layer, prelude=False) == "True 1 True"


@pytest.mark.peer
@needs_torch
@needs_fork
def test_first_imported_in_a_child_whose_parent_ran_pytorchs_threads(run):
    script = """
        import os, signal, torch

        torch.set_num_threads(2)
        x = torch.ones(2**22) + 1
        if not (child := os.fork()):
            signal.alarm(60)
            import numba_kernels as nk
            os._exit(int((nk.add(x.numpy(), 1) != 3).any()))
        print(os.waitpid(child, 0)[1])
    """
    assert run(script, prelude=False) == "0"
