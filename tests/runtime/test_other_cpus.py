"""The portable form of the code, which a modern host would never run."""

import pickle

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops.targets import using
from numba_kernels.runtime.host import host_machine
from shapes.target import AVX512
from tests.runtime.processes import run_python, run_with_cache
from tests.support import data


def test_each_family_without_any_extension(warm_cache):
    script = """
        import pytest
        from numba_kernels.runtime.host import host_target

        check_add()
        assert compiled, "the host's code was taken from the cache"
        assert host_target().name in ("sse2", "neon")
        print(int(pytest.main(["-p", "no:cacheprovider", "tests/ops/contract/test_each_family.py"])))
    """
    assert run_with_cache(warm_cache, script, NUMBA_CPU_NAME="generic").splitlines()[-1] == "0"


def test_a_layer_used_under_one_target_opens_under_another(tmp_path):
    rng = np.random.default_rng(0)
    layer, x = nk.Linear(data.integers(rng, (70, 19))), data.integers(rng, (9, 19))
    with using(AVX512):
        (tmp_path / "stored").write_bytes(pickle.dumps((layer, x, layer(x))))
    script = f"""
        import pickle
        layer, x, expected = pickle.load(open({str(tmp_path / "stored")!r}, "rb"))
        print(np.array_equal(layer(x), expected))
    """
    assert run_with_cache(tmp_path, script, NUMBA_CPU_NAME="generic") == "True"


@pytest.mark.skipif(host_machine().is_arm, reason="names x86 CPUs")
@pytest.mark.parametrize(
    ("cpu", "features", "expected"),
    [
        ("haswell", "", "avx2"),
        ("znver4", "", "avx512-bf16"),
        ("sapphirerapids", "", "avx512-amx"),
        ("skylake-avx512", "-avx512f", "avx2"),
        ("generic", "+avx512bw", "avx512"),
        ("nehalem", "", "sse2"),
    ],
)
def test_a_cpus_name_implies_its_features(cpu, features, expected):
    script = "from numba_kernels.runtime.host import host_target; print(host_target())"
    assert run_python(script, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features) == expected


@pytest.mark.skipif(host_machine().is_arm, reason="names x86 CPUs")
@pytest.mark.parametrize(
    ("cpu", "tile"),
    [("haswell", "words"), ("alderlake", "quads"), ("skylake-avx512", "words"), ("cascadelake", "quads")],
)
def test_bytes_are_widened_only_without_vnni(cpu, tile):
    script = """
        import numpy as np
        import numba_kernels as nk

        print(nk.explain(nk.matmul, np.ones((8, 64), "u1"), np.ones((64, 64), "i1"), dtype=np.int32))
    """
    assert tile in run_python(script, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES="").replace("matmul.quads", "")
