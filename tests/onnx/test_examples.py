"""The examples that speak and read, on pretrained files."""

import json
import wave
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import numba_kernels as nk

pytestmark = pytest.mark.download


def test_piper_speaks_as_in_onnxruntime(tmp_path):
    example, session = (
        pytest.importorskip("examples.speak"),
        pytest.importorskip("onnxruntime").InferenceSession,
    )
    voice, settings = (example.hf_hub_download(example.VOICES, example.VOICE + end) for end in ("", ".json"))
    table, models = (
        json.loads(Path(settings).read_bytes())["phoneme_id_map"],
        (nk.load_onnx(voice), session(voice)),
    )
    for length in (12, None, 30):
        ids = example.phoneme_ids(example.GREETING[:length], table)
        ours, theirs = (example.speak(model, ids, (0, 1, 0)) for model in models)
        assert_allclose(ours, theirs, atol=1e-3)
    example.write_wav(tmp_path / "speech.wav", ours, 22050)
    with wave.open(str(tmp_path / "speech.wav")) as file:
        assert file.getnframes() == len(ours)


def test_ppocr_reads_the_lines():
    example = pytest.importorskip("examples.read_text")
    from PIL import Image, ImageDraw, ImageFont

    try:
        models = [nk.load_onnx(example.pretrained(role)) for role in ("det", "rec")]
    except ModuleNotFoundError as error:
        pytest.skip(str(error))
    lines, picture = (
        ["Invoice 2041", "Three boxes of paper", "Total 58.20"],
        Image.new("RGB", (500, 240), "white"),
    )
    for number, line in enumerate(lines):
        ImageDraw.Draw(picture).text((20, 20 + 70 * number), line, "black", ImageFont.load_default(32))
    assert [line.replace(" ", "") for line in example.read(*models, picture)] == [
        line.replace(" ", "") for line in lines
    ]
