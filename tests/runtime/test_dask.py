"""Batch inference and filters on a cluster of worker processes, on loopback."""

import os
from contextlib import contextmanager

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import numba_kernels as nk
from tests.support.checks import assert_same

distributed = pytest.importorskip("distributed")


@contextmanager
def cluster_in(folder):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": folder}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def apply_layer(batch, holder):
    return holder[0](batch)


def count_packings(dask_worker):
    from numba_kernels.ops import weights

    dask_worker.packings, pack = [], weights.run_packing
    weights.run_packing = lambda *args: dask_worker.packings.append(1) or pack(*args)


def die_once(batch, marker, block_id=None):
    if block_id[0] == 7 and not marker.exists():
        marker.touch()
        os._exit(1)
    return batch


def as_model(weight):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    nodes = [helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)]
    graph = helper.make_graph(nodes, "g", [x], [y], [numpy_helper.from_array(weight, "w")])
    return nk.load_onnx(helper.make_model(graph))


@pytest.mark.parametrize("make", [nk.Linear, as_model])
def test_each_worker_packs_once_and_the_job_survives_the_loss_of_one(tmp_path, make):
    import dask.array

    rng = np.random.default_rng(0)
    layer, rows = (
        make(rng.standard_normal((32, 48), np.float32)),
        rng.standard_normal((640, 48), np.float32),
    )
    expected = np.concatenate([layer(batch) for batch in np.split(rows, 16)])
    with cluster_in(tmp_path) as client:
        client.run(count_packings)
        shared = dask.delayed([layer], traverse=False)
        batches, meta = dask.array.from_array(rows, chunks=(40, -1)), expected[:0]

        def infer(batches):
            return batches.map_blocks(apply_layer, shared, chunks=(40, 32), meta=meta).compute()

        assert_same(infer(batches), expected)
        assert max(client.run(lambda dask_worker: len(dask_worker.packings)).values()) == 1
        assert_same(infer(batches.map_blocks(die_once, tmp_path / "died", meta=rows[:0])), expected)
        assert (tmp_path / "died").exists()


def test_a_volume_filtered_in_chunks_equals_the_whole(tmp_path):
    import dask.array

    volume = np.random.default_rng(0).random((50, 60, 70), np.float32)
    filters = [
        (nk.ndimage.gaussian_filter, 8, "none", {"sigma": 2}),
        (nk.ndimage.maximum_filter, 5, "none", {"size": 11, "mode": "constant"}),
        (nk.ndimage.laplace, 1, "periodic", {"mode": "wrap"}),
    ]
    with cluster_in(tmp_path):
        chunks = dask.array.from_array(volume, chunks=(25, 20, 35))
        for function, depth, boundary, options in filters:
            filtered = chunks.map_overlap(
                function, depth=depth, boundary=boundary, meta=volume[:0], **options
            )
            assert_same(filtered.compute(), function(volume, **options))
