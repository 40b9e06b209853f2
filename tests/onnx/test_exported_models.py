"""Real models, from the folder that NK_MODELS names."""

import os
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numba_kernels as nk
from notebooks import resnet

FOLDER = os.environ.get("NK_MODELS")
PATHS = sorted(Path(FOLDER).glob("*.onnx")) if FOLDER else []
ESPRESSO = 967
DECODERS = "distilgpt2", "llama"
pytestmark = [
    pytest.mark.peer,
    pytest.mark.skipif(
        not PATHS, reason="set NK_MODELS to a folder that `python -m benchmarks.export_models FOLDER` wrote"
    ),
]


def random_input(port, rng):
    shape = [size if isinstance(size, int) else (2, 19)[axis > 0] for axis, size in enumerate(port.shape)]
    if port.dtype.kind == "f":
        return rng.standard_normal(shape).astype(port.dtype)
    # Masks and token types are 0 or 1.
    return rng.integers(1000 if port.name == "input_ids" else 2, size=shape).astype(port.dtype)


@pytest.mark.parametrize("path", [p for p in PATHS if p.stem not in DECODERS], ids=lambda path: path.stem)
def test_matches_onnxruntime(path):
    session = pytest.importorskip("onnxruntime").InferenceSession(path, providers=["CPUExecutionProvider"])
    model, rng = nk.load_onnx(path), np.random.default_rng(0)
    saved = path.with_suffix(".npz")
    feed = dict(np.load(saved)) if saved.exists() else {p.name: random_input(p, rng) for p in model.inputs}
    for ours, theirs in zip(model.run(None, feed), session.run(None, feed), strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=2e-4 * np.abs(theirs).max(), equal_nan=False, strict=True)


def both(name):
    path = Path(FOLDER) / f"{name}.onnx"
    return nk.load_onnx(path), pytest.importorskip("onnxruntime").InferenceSession(path)


@pytest.mark.parametrize("name", DECODERS)
def test_the_example_generates_onnxruntimes_tokens(name):
    example, models = pytest.importorskip("examples.serve_text"), both(name)
    for prompt in ([464], [464, 1266, 835, 284, 2193, 257, 3303, 318], list(range(300, 370))):
        ours, theirs = (list(islice(example.generate(model, prompt), 60)) for model in models)
        assert ours == theirs


@pytest.mark.download
def test_the_example_embeds_as_onnxruntime_does():
    example, models = pytest.importorskip("examples.serve_text"), both("minilm")
    tokenizer = example.Tokenizer.from_pretrained(example.ENCODER_TOKENIZER)
    for count in (3, 1, 2):
        ours, theirs = (example.embed(model, tokenizer, example.SENTENCES[:count]) for model in models)
        assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.download
@pytest.mark.parametrize("name", ["resnet50", "swin_t"])
def test_bfloat16_keeps_the_top_class(name):
    pytest.importorskip("PIL")
    image = resnet.preprocess(pytest.importorskip("skimage.data").coffee())
    path = Path(FOLDER) / f"{name}.dynamo.onnx"
    classes = [nk.load_onnx(path, precision)(image).argmax() for precision in ("float32", "bfloat16")]
    assert classes == [ESPRESSO, ESPRESSO]
