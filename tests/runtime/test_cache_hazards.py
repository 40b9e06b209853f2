"""What can happen to the cache between and during processes."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.runtime.processes import compilations_for_add, run_python, run_with_cache

ROOT = Path(__file__).parents[2]
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def test_several_processes_fill_an_empty_cache_at_once(tmp_path):
    def script(order):
        return f"""
            x, y = np.float32([6, 8]), np.float32([2, 4])
            for name in {order}:
                assert np.array_equal(getattr(nk, name)(x, y), getattr(np, name)(x, y))
            print(len(compiled))
        """

    names = ["add", "subtract", "multiply", "divide"]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda i: run_with_cache(tmp_path, script(names[i:] + names[:i])), range(3)))
    assert run_with_cache(tmp_path, script(names)) == "0"


@posix_only
def test_a_process_is_killed_while_writing(tmp_path):
    script = """
        import os, pathlib, signal

        def write_half(path, data):
            with open(path, "wb") as file:
                file.write(data[: len(data) // 2])
            os.kill(os.getpid(), signal.SIGKILL)

        pathlib.Path.write_bytes = write_half
        check_add()
    """
    with pytest.raises(AssertionError, match="exit code -9"):
        run_with_cache(tmp_path, script)
    assert len(list(tmp_path.rglob("nk_*"))) == 1
    assert compilations_for_add(tmp_path) > 0


@posix_only
def test_the_disk_is_full(tmp_path):
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        check_add()
    """
    run_with_cache(tmp_path, script, PYTHONDONTWRITEBYTECODE=1)
    assert not list(tmp_path.rglob("nk_*"))


def copy_of_the_package(folder, *edits):
    """Each edit is a file, a text in it, and what replaces that."""
    for package in ("numba_kernels", "shapes"):
        shutil.copytree(ROOT / package, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    for file, old, new in edits:
        path = folder / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
    return folder


def three_plus_three(location, cache):
    script = f"""
        import sys
        sys.path.insert(0, {str(location)!r})
        import numpy as np, numba_kernels as nk
        x = np.full(40, 3, np.float32)
        print(nk.add(x, x)[0])
    """
    return run_python(script, NUMBA_CACHE_DIR=cache)


ADD_MULTIPLIES = "shapes/elementwise/primitives.py", "a, b: a + b", "a, b: a * b"


def test_an_upgrade_never_runs_the_old_code(tmp_path, warm_cache):
    assert three_plus_three(copy_of_the_package(tmp_path / "new", ADD_MULTIPLIES), warm_cache) == "9.0"
    assert compilations_for_add(warm_cache) == 0


def test_nor_does_the_upgrade_of_a_zip(tmp_path):
    for edits, expected in (([], "6.0"), ([ADD_MULTIPLIES], "9.0")):
        archive = shutil.make_archive(
            tmp_path / expected, "zip", copy_of_the_package(tmp_path / expected, *edits)
        )
        assert three_plus_three(archive, tmp_path / "cache") == expected


def test_a_users_cached_function_compiles_again_after_an_upgrade(tmp_path, warm_cache):
    (tmp_path / "users.py").write_text("import numba\n@numba.njit(cache=True)\ndef call(f, x, y): f(x, y)")
    edit = "numba_kernels/kernels/launch/from_njit.py", "= range(5)", "= range(0, 5)"
    upgraded = copy_of_the_package(tmp_path / "new", edit)

    def cache_hits(package):
        script = f"""
            import sys
            sys.path[:0] = {str(package)!r}, {str(tmp_path)!r}
            import numpy as np, numba_kernels as nk, users
            x, y = np.ones((2, 40), np.float32)
            users.call(nk.bind(nk.add, x, 2.0), x, y)
            assert (y == 3).all()
            print(sum(users.call.stats.cache_hits.values()))
        """
        return run_python(script, NUMBA_CACHE_DIR=warm_cache)

    assert [cache_hits(package) for package in (ROOT, ROOT, upgraded)] == ["0", "1", "0"]


def warm(folder, *arguments):
    script = f"import sys, numba_kernels.__main__ as m; sys.exit(m.main({['warm', *map(str, arguments)]!r}))"
    return run_python(script, NUMBA_CACHE_DIR=folder, NUMBA_NUM_THREADS=1)


def test_a_model_compiles_nothing_after_warm(tmp_path):
    from onnx import TensorProto, helper, save

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ("n",)) for name in "xy")
    graph = helper.make_graph([helper.make_node("Add", ["x", "x"], ["y"])], "g", [x], [y])
    save(helper.make_model(graph), path := tmp_path / "model.onnx")
    assert "holds" in warm(tmp_path / "cache", path, "--size", "n=100")
    script = f"nk.load_onnx({str(path)!r})(np.ones(2**18, np.float32)); print(compiled)"
    assert run_with_cache(tmp_path / "cache", script, NUMBA_NUM_THREADS=2) == "[]"


@pytest.mark.slow
def test_warm_covers_machines_with_more_cores(tmp_path):
    from onnx import TensorProto, helper, numpy_helper, save

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, 64, 14, 14)) for name in "xy")
    weight = numpy_helper.from_array(np.resize(np.float32([0.3, -0.2]), (64, 64, 3, 3)), "w")
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)], "g", [x], [y], [weight]
    )
    save(helper.make_model(graph), path := tmp_path / "model.onnx")
    warm(tmp_path, path)
    script = f"""
        import os
        os.sched_getaffinity = lambda process: range(32)
        nk.load_onnx({str(path)!r})(np.ones((1, 64, 14, 14), np.float32))
        print(compiled)
    """
    assert run_with_cache(tmp_path, script) == "[]"


def test_another_build_of_the_same_python_has_its_own_code(warm_cache):
    script = """
        from importlib.machinery import EXTENSION_SUFFIXES
        EXTENSION_SUFFIXES[0] = EXTENSION_SUFFIXES[0].replace("-", "t-")
        check_add()
        print(bool(compiled))
    """
    assert run_with_cache(warm_cache, script) == "True"


@pytest.mark.slow
def test_warm_covers_a_common_convolution_and_fails_if_it_cannot_write(tmp_path):
    warm(tmp_path)
    script = """
        weight = np.resize(np.float32([0.3, -0.2]), (64, 64, 3, 3))
        nk.conv2d(np.ones((1, 64, 56, 56), np.float32), weight)
        print(compiled)
    """
    assert run_with_cache(tmp_path, script) == "[]"
    (tmp_path / "file").touch()
    with pytest.raises(AssertionError, match="could not be written"):
        warm(tmp_path / "file" / "cache")
