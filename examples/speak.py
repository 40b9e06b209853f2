"""Write speech to a WAV file with a Piper voice, from phonemes such as `espeak-ng -q --ipa TEXT` prints."""

import argparse
import json
import wave
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

import numba_kernels as nk

VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
GREETING = "həlˈoʊ wˈɜːld. ðɪs vˈɔɪs ɹˈʌnz ɪn pjˈʊɹ pˈaɪθɑːn."  # noqa: RUF001


def phoneme_ids(phonemes: str, table: dict[str, list[int]]) -> list[int]:
    """Between the marks for the start and the end, with a pause after each."""
    if unknown := sorted(set(phonemes) - set(table)):
        raise ValueError(f"the voice has no phonemes {unknown}.")
    return [number for symbol in f"^{phonemes}" for number in table[symbol] + table["_"]] + table["$"]


def speak(model: Any, ids: list[int], scales: tuple[float, float, float]) -> np.ndarray:
    """Samples from -1 to 1. The scales are of the sound's noise, of its length, and of the rhythm's noise."""
    feed = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32(scales)}
    return model.run(None, feed)[0].ravel()


def write_wav(path: Path, samples: np.ndarray, rate: int) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, len(samples), "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--phonemes", default=GREETING)
    parser.add_argument("--voice", type=Path, help="an ONNX file, beside its .json (default: fetch LJSpeech)")
    given = parser.parse_args()

    voice, settings = (
        f"{given.voice}{end}" if given.voice else hf_hub_download(VOICES, VOICE + end)
        for end in ("", ".json")
    )
    config = json.loads(Path(settings).read_bytes())
    scales = tuple(config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w"))
    samples = speak(nk.load_onnx(voice), phoneme_ids(given.phonemes, config["phoneme_id_map"]), scales)
    write_wav(given.out, samples, rate := config["audio"]["sample_rate"])
    print(f"{given.out}: {len(samples) / rate:.1f} s of speech")


if __name__ == "__main__":
    main()
