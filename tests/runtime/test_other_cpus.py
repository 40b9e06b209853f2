"""The portable form of the code, which a modern host would never run."""

from tests.runtime.processes import run_with_cache


def test_convolution_and_float16_without_any_extension(warm_cache):
    script = """
        from numba_kernels.runtime.host import host_target
        from tests.support import data, reference
        from tests.support.checks import assert_same

        check_add()
        assert compiled, "the host's code was taken from the cache"

        rng = np.random.default_rng(0)
        x, weight = data.integers(rng, (1, 19, 7, 9)), data.integers(rng, (32, 19, 3, 3))
        expected = reference.conv2d(x, weight, padding=1).astype(np.float32)
        assert_same(nk.conv2d(x, weight, padding=1, algorithm="direct"), expected)

        halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
        for factor in np.float16([1, 1.5, 0.5, 1 + 2**-10]):  # ties, subnormals and overflow
            with np.errstate(all="ignore"):
                assert_same(nk.multiply(halves, factor), halves * factor)
        print(host_target())
    """
    assert run_with_cache(warm_cache, script, NUMBA_CPU_NAME="generic") in ("sse2", "neon")
