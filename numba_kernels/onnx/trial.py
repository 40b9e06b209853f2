"""Runs a model once on files or random input, for the command line."""

from collections.abc import Sequence
from pathlib import Path

import numba
import numpy as np
from tqdm import tqdm

from numba_kernels.graph.compiled import Algorithm, Precision
from numba_kernels.onnx import load_onnx
from numba_kernels.onnx.model import Model
from numba_kernels.onnx.ports import Port
from numba_kernels.runtime.compiler import compile_listeners
from shapes.errors import check_size


def _read_files(files: Sequence[str], names: list[str]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for text in files:
        name, _, path = text.partition("=")
        if name not in names or not path:
            name, path = next((name for name in names if name not in arrays), ""), text
        if not name:
            raise ValueError(f"{text} is one input too many: the model takes {names}.")
        try:
            with open(path, "rb") as file:
                arrays[name] = np.lib.format.read_array(file)
        except ValueError as error:
            raise ValueError(f"{path} is not a .npy file of numbers: {error}") from None
    return arrays


def _random_input(port: Port, sizes: dict[str, int], rng: np.random.Generator) -> np.ndarray:
    """Integers are 0 or 1, which suits indices and masks alike."""
    if port.shape is None:
        raise ValueError(f"input {port.name!r} has no declared shape, so it needs a .npy file.")
    shape = tuple(size if isinstance(size, int) else sizes.get(size or "", 1) for size in port.shape)
    check_size("profile", f"input {port.name!r}", shape, 8)
    dtype = port.dtype or np.dtype(np.float32)
    return np.asarray(
        rng.integers(2, size=shape) if dtype.kind in "biu" else rng.standard_normal(shape)
    ).astype(dtype)


def first_run(
    path: Path,
    files: Sequence[str],
    precision: Precision,
    algorithm: Algorithm,
    threads: int | None,
    sizes: dict[str, int],
) -> tuple[Model, dict[str, np.ndarray]]:
    if threads:
        numba.set_num_threads(threads)
    model = load_onnx(path, precision, algorithm)
    symbols = {size for port in model.inputs for size in port.shape or () if isinstance(size, str)}
    if unknown := sorted(sizes.keys() - symbols):
        raise ValueError(f"the model has no symbolic axes {unknown}; it has {sorted(symbols)}.")
    feed = _read_files(files, [port.name for port in model.inputs])
    for port in model.inputs:
        for symbol, size in zip(
            port.shape or (), feed[port.name].shape if port.name in feed else (), strict=False
        ):
            if isinstance(symbol, str):
                sizes.setdefault(symbol, size)
    rng = np.random.default_rng(0)
    feed |= {port.name: _random_input(port, sizes, rng) for port in model.inputs if port.name not in feed}
    with tqdm(desc="compiling", unit=" kernels", leave=False, delay=0.2) as bar:
        compile_listeners.append(lambda variant: bar.update())  # type: ignore[arg-type, return-value, unused-ignore]
        try:
            model.run(None, feed)
        finally:
            compile_listeners.pop()
    return model, feed
