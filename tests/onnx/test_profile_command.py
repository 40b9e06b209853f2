import numba
import numpy as np
import onnx
import pytest

from numba_kernels.__main__ import main
from tests.onnx.models import dense, pattern


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense(), "dense.onnx")
    np.save("good.npy", pattern(2, 5))
    np.save("wide.npy", pattern(2, 6))
    threads = numba.get_num_threads()
    yield
    numba.set_num_threads(threads)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("", "x: float32(1, 5)"),
        ("--size batch=2 --threads 1", "x: float32(2, 5)"),
        ("good.npy --algorithm direct", "x: float32(2, 5)"),
        ("x=good.npy --precision bfloat16", "dequantize"),
    ],
)
def test_prints_a_table(arguments, shown, capsys):
    assert main(["profile", "dense.onnx", *arguments.split()]) == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in (shown, "matmul", "GFLOP/s", "total"))


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("absent.onnx", "absent.onnx"),
        ("good.npy", "good.npy"),
        ("dense.onnx absent.npy", "absent.npy"),
        ("dense.onnx dense.onnx", "not a .npy file"),
        ("dense.onnx wide.npy", "(2, 6)"),
        ("dense.onnx good.npy wide.npy", "too many"),
        ("dense.onnx --size length=3", "length"),
        ("dense.onnx --size batch=0", "positive"),
        ("dense.onnx --algorithm fft", "direct"),
        ("dense.onnx --threads 100000", "threads"),
    ],
)
def test_a_mistake_is_a_message_and_no_traceback(arguments, named, capsys):
    with pytest.raises(SystemExit) as caught:
        main(["profile", *arguments.split()])
    assert caught.value.code != 0
    assert named in capsys.readouterr().err
