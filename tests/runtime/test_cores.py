"""Which cores the process may use, and what their number does to plans."""

import os
from dataclasses import replace

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops.targets import using
from numba_kernels.runtime.cores import quotas
from numba_kernels.runtime.host import host_target
from shapes.target import AVX2, AVX512, SSE2
from tests.runtime.processes import run_python
from tests.support.tasks import scatter_tasks, slice_any_block

V2, V1 = "cgroup2 cgroup2 rw", "cgroup cgroup rw,cpu,cpuacct"


@pytest.mark.parametrize(
    ("group", "root", "filesystem", "files", "expected"),
    [
        ("0::/", "/", V2, {"cpu.max": "150000 100000\n"}, [2]),
        ("0::/a/b", "/", V2, {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "50000 100000\n"}, [1]),
        ("0::/a", "/", V2, {"b/cpu.max": "50000 100000\n"}, []),
        ("3:cpu,cpuacct:/box/1", "/box/1", V1, {"cpu.cfs_quota_us": "400", "cpu.cfs_period_us": "100"}, [4]),
        ("3:cpu,cpuacct:/a", "/", V1, {"a/cpu.cfs_quota_us": "-1", "a/cpu.cfs_period_us": "100"}, []),
        ("3:cpuset:/a", "/", V1, {"a/cpu.cfs_quota_us": "100", "a/cpu.cfs_period_us": "100"}, []),
        ("nonsense", "/", V2, {}, []),
    ],
)
def test_quotas(tmp_path, group, root, filesystem, files, expected):
    mounts = (
        f"20 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 20 0:26 {root} {tmp_path / 'groups'} rw - {filesystem}\n"
    )
    for name, text in {
        "cgroup": group,
        "mountinfo": mounts,
        **{f"groups/{n}": t for n, t in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert quotas(tmp_path) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs an affinity mask")
@pytest.mark.parametrize(
    ("limit", "settings", "expected"),
    [
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", {}, "1 1"),
        ("cores.quotas = lambda: [1]", {}, "1 1"),
        ("cores.quotas = lambda: [1]", {"NUMBA_NUM_THREADS": 3}, "1 3"),
    ],
)
def test_plans_and_threads_keep_to_the_mask_and_the_quota(limit, settings, expected):
    script = f"""
        import os
        os.cpu_count = lambda: 64
        from numba_kernels.runtime import cores, host, threads
        {limit}
        print(host.host_target().cores, threads.most_workers())
    """
    assert run_python(script, **settings) == expected


def calls():
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    def layer(channels, side, size, **options):
        weight = normal(channels, channels // options.get("groups", 1), size, size)
        return nk.Conv2d(weight, padding=size // 2, **options), normal(1, channels, side, side)

    return {
        "linear": (nk.Linear(normal(768, 768)), normal(128, 768)),
        "few rows": (nk.matmul, normal(2, 1024), normal(1024, 4096)),
        "heads": (nk.matmul, normal(6, 256, 256), normal(6, 256, 64)),
        "pointwise": layer(512, 14, 1),
        "strided": layer(128, 28, 3, stride=2),
        "winograd": layer(64, 56, 3),
        "winograd in phases": layer(128, 27, 3),
        "depthwise": layer(32, 112, 3, groups=32),
        "sum": (nk.sum, normal(2**22)),
    }


@pytest.mark.parametrize("name", calls())
def test_the_number_of_cores_changes_no_bit(name):
    function, *arguments = calls()[name]
    results = []
    for cores in (1, 2, 16, 64, 192):
        with using(replace(host_target(), cores=cores)):
            results.append(function(*arguments).tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize("machine", [AVX2, AVX512], ids=str)
def test_many_cores_get_many_tasks(machine):
    with using(replace(machine, cores=16)):
        for name, call in calls().items():
            phases = nk.explain(*call).program.phases
            assert max(phases, key=lambda phase: phase.cycles).most_workers >= 12, name


@pytest.mark.parametrize("machine", [AVX2, AVX512, SSE2], ids=str)
@pytest.mark.parametrize("filters", [8, 16, 64])
def test_short_slices_add_in_the_order_of_their_block(machine, filters, monkeypatch):
    rng = np.random.default_rng(0)
    x, weight = (rng.standard_normal(shape, np.float32) for shape in ((2, 32, 7, 9), (filters, 32, 3, 3)))
    linear, results = nk.Linear(weight.reshape(filters, -1)), set()
    slice_any_block(monkeypatch)
    scatter_tasks(monkeypatch)
    for cores in (2, 16, 64):
        with using(replace(machine, cores=cores)):
            convolved = [nk.conv2d(x, weight, padding=1, algorithm=name) for name in ("direct", "winograd")]
            products = [linear(x.reshape(14, -1)[:rows]) for rows in (2, 3, 7, 14)]
        results.add(b"".join(result.tobytes() for result in convolved + products))
    assert len(results) == 1


def test_a_nan_is_redone_alike_however_slices_are_joined(monkeypatch):
    for name in ("winograd", "winograd in phases"):
        layer, x = calls()[name]
        x[0, 3, 9, 9] = np.nan
        results = []
        for scattered in (False, True):
            with using(replace(host_target(), cores=64)), monkeypatch.context() as patch:
                plan = nk.explain(layer, x)
                if scattered:
                    scatter_tasks(patch)
                results.append(layer(x))
        assert "winograd" in plan.kernel and np.isnan(results[0]).sum() == 9 * x.shape[1]
        np.testing.assert_array_equal(*results)
