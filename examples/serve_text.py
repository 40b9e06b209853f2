"""Embed sentences with MiniLM, and continue a prompt with distilgpt2. Nearly every call has a new shape.

The folder is written by `python -m benchmarks.export_models FOLDER minilm distilgpt2`.
"""

import argparse
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import numba_kernels as nk

ENCODER_TOKENIZER, DECODER_TOKENIZER = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"
SENTENCES = "A cat sleeps on the sofa.", "The kitten is having a nap.", "Interest rates rose again this year."


def embed(model: Any, tokenizer: Tokenizer, sentences: Sequence[str]) -> np.ndarray:
    """A unit vector for each. `model` may be an onnxruntime session too, here and below."""
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(list(sentences))
    ids, mask = np.array([e.ids for e in encodings]), np.array([e.attention_mask for e in encodings])
    (states,) = model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
    pooled = (states * mask[..., None]).sum(1)
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def generate(model: Any, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest token, again and again."""
    ports = [port for port in model.get_inputs() if port.name.startswith("past")]
    cache = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in ports}
    ids, seen = np.array([prompt]), 0
    while True:
        positions = np.arange(seen, seen := seen + ids.size)[None]
        feed = {"input_ids": ids, "attention_mask": np.ones((1, seen), np.int64), "position_ids": positions}
        logits, *present = model.run(None, feed | cache)
        ids, cache = logits[:, -1:].argmax(-1), dict(zip(cache, present, strict=True))
        yield ids.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--prompt", default="The best way to learn a language is")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate (default: 40)")
    given = parser.parse_args()

    encoder = nk.load_onnx(given.folder / "minilm.onnx")
    vectors = embed(encoder, Tokenizer.from_pretrained(ENCODER_TOKENIZER), SENTENCES)
    for sentence, likeness in zip(SENTENCES, vectors @ vectors[0], strict=True):
        print(f"{likeness:5.2f}  {sentence}")

    decoder, tokenizer = (
        nk.load_onnx(given.folder / "distilgpt2.onnx"),
        Tokenizer.from_pretrained(DECODER_TOKENIZER),
    )
    tokens = islice(generate(decoder, tokenizer.encode(given.prompt).ids), given.tokens)
    print(given.prompt + tokenizer.decode(list(tokens)))


if __name__ == "__main__":
    main()
