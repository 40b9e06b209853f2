"""Threads and forks, under which Numba's own thread pool would hang or abort."""

import os

import pytest

# The workqueue layer is the one that aborts on concurrent launches; OpenMP is the one that dies in a fork.
every_layer = pytest.mark.parametrize("layer", ["default", "workqueue"])


@every_layer
def test_concurrent_threads_get_right_results(run, layer):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        assert "in parallel" in str(nk.explain(nk.add, np.ones(2**18, np.float32), 1))
        with ThreadPoolExecutor(4) as pool:
            print(len(list(pool.map(check_add, [2**18 + i % 7 for i in range(200)]))))
    """
    assert run(script, layer) == "200"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@every_layer
def test_a_forked_child_gets_right_results(run, layer):
    script = """
        import os, signal
        check_add(2**18)
        if not (child := os.fork()):
            signal.alarm(60)
            check_add(2**18)
            check_add(2**19)
            os._exit(0)
        check_add(2**18)
        print(os.waitpid(child, 0)[1])
    """
    assert run(script, layer) == "0"


def test_the_pool_starts_late_and_leaves_the_start_method_open(run):
    script = """
        import multiprocessing
        from numba.np.ufunc import parallel
        check_add()
        early = parallel._is_initialized
        check_add(2**18)
        print(early, parallel._is_initialized, multiprocessing.get_start_method(allow_none=True))
    """
    assert run(script) == "False True None"


def test_any_number_of_workers_does_every_task_once(run):
    # With more workers than cores some start late, so that others take their tasks.
    script = """
        import os, numba
        from numba_kernels.kernels.launch import entry

        os.sched_getaffinity = lambda process: range(11)
        # These threads are bound to stall one another, and must be used all the same.
        entry.allowed_workers = compiler.helper(lambda pace, now, serial_ns, workers: workers)
        compiler.disk.load = lambda symbol, load=compiler.disk.load: None if symbol == entry else load(symbol)
        compiler.disk.save, entry = lambda symbol, code: None, compiler.disk.symbol_for("run_program()")

        rng = np.random.default_rng(0)
        normal = lambda *shape: rng.standard_normal(shape, np.float32)
        image, rows = normal(1, 256, 14, 14), normal(300, 1024)
        layers = [nk.Conv2d(normal(256, 256, size, size), padding=size // 2) for size in (1, 3)]
        linear = nk.Linear(rows[:256])
        graph = nk.compile(lambda x: nk.softmax(nk.mean(layers[0](layers[1](x) + x), 2)) @ rows[:14])

        def results():
            counts = np.zeros(2**21, np.float32)
            yield nk.add(counts, 1, out=counts)
            yield linear(rows)
            yield graph(image)
            yield from (np.asarray(layer(nk.to_blocked(image))) for layer in layers)

        numba.set_num_threads(1)
        expected = list(results())
        for threads in (2, 3, 11) * 10:
            numba.set_num_threads(threads)
            assert all(map(np.array_equal, results(), expected))
        print((expected[0] == 1).all())
    """
    assert run(script, NUMBA_NUM_THREADS=11, OMP_WAIT_POLICY="passive") == "True"
