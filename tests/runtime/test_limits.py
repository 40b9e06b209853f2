"""Refusals and caches under a watch on memory."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads and limits memory as Linux does")


def test_absurd_calls_are_refused_under_a_cap_on_memory_and_time(run):
    script = """
        import resource

        check_add()
        with open("/proc/self/statm") as status:
            mapped_bytes = int(status.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes + 2**28,) * 2)
        spent = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
        resource.setrlimit(resource.RLIMIT_CPU, (spent + 10,) * 2)
        one, long = np.ones((1, 1, 1, 1), np.float32), np.broadcast_to(np.float32(1), (10**7, 1))
        for call in (
            lambda: nk.conv2d(one, one, padding=10**9),
            lambda: nk.conv2d(one, one, stride=2**63),
            lambda: nk.max_pool2d(one, 2**40),
            lambda: nk.add(long, long.T),
            lambda: nk.matmul(long, long.T),
            lambda: nk.gaussian((10**7, 10**7)),
            lambda: nk.expand(one, (10**7,) * 4),
            lambda: nk.reshape(one, (1,) * 65),
            lambda: nk.split(one[:0], 10**12),
            lambda: nk.compile(lambda x: x + x.T)(long[: 10**6]),
        ):
            try:
                call()
            except nk.ShapeError:
                print("refused")
    """
    assert run(script).split() == ["refused"] * 10


@pytest.mark.slow
def test_memory_stays_flat_over_100_000_shapes(run):
    script = """
        import resource

        x, peaks = np.ones((400, 250), np.float32), []
        for rows in range(1, 401):
            for columns in range(1, 251):
                (nk.add if rows % 2 else nk.matmul)(x[:rows, :columns], x[0, :columns])
            if rows in (100, 400):
                peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
        print(peaks[1] - peaks[0])
    """
    assert int(run(script, timeout=1200)) < 30
