"""What each precision gains in speed, and costs on real text: Python's language reference, from `pydoc_data`.

The folder is written by `python -m benchmarks.export_models FOLDER minilm distilgpt2`.
"""

import argparse
import re
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.networks import host_cpu, in_own_process
from benchmarks.process import Process, on_threads

PRECISIONS = "float32", "int8", "int4"
TOKENS, WINDOW, WINDOWS, SENTENCES = 64, 256, 16, 200
_models: dict[str, Any] = {}


def sentences() -> list[str]:
    """The plain prose among them."""
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    return list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][a-z ,;-]{40,200}\.", text)))


def _load(folder: Path, precision: Any) -> tuple[np.ndarray, float]:
    """The sentences' embeddings, and the decoder's perplexity."""
    import numba_kernels as nk
    from examples import serve_text as example

    encoder, decoder = (nk.load_onnx(folder / f"{name}.onnx", precision) for name in ("minilm", "distilgpt2"))
    _models["decoder"], tokenizer = decoder, example.Tokenizer.from_pretrained(example.ENCODER_TOKENIZER)
    vectors = np.concatenate([example.embed(encoder, tokenizer, [own]) for own in sentences()[:SENTENCES]])
    ids = example.Tokenizer.from_pretrained(example.DECODER_TOKENIZER).encode(" ".join(sentences())).ids
    cache = {port.name: np.zeros((1, 12, 0, 64), np.float32) for port in decoder.inputs[3:]}
    surprises, positions = [], np.arange(WINDOW)[None]
    for window in np.reshape(ids[: WINDOW * WINDOWS], (WINDOWS, 1, WINDOW)):
        logits = decoder(window, np.ones_like(window), positions, **cache)[0][0]
        surprises.append(-nk.log_softmax(logits)[positions[0, :-1], window[0, 1:]])
    _seconds_a_token()
    return vectors, float(np.exp(np.mean(surprises)))


def _seconds_a_token() -> float:
    from examples.serve_text import generate

    next(tokens := generate(_models["decoder"], [464, 1266, 835, 284, 2193]))
    start = perf_counter()
    generated = list(islice(tokens, TOKENS))
    return (perf_counter() - start) / len(generated)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.precisions", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    print(f"{in_own_process(host_cpu)}, threads: {options.threads}")
    with ExitStack() as stack:
        environment = on_threads(options.threads, is_ours=True)
        processes = {name: stack.enter_context(closing(Process(environment))) for name in PRECISIONS}
        results = {name: process.turn(_load, options.folder, name) for name, process in processes.items()}
        rounds = [
            {name: own.turn(_seconds_a_token) for name, own in processes.items()}
            for _ in range(options.rounds)
        ]
    print(f"{'':8}{'ms a token':>12}{'speed':>8}{'perplexity':>12}{'mean cosine':>13}{'least':>8}")
    for name, (vectors, perplexity) in results.items():
        cosines, seconds = (vectors * results["float32"][0]).sum(1), median(times[name] for times in rounds)
        speed = median(times["float32"] / times[name] for times in rounds)
        costs = f"{perplexity:12.1f}{cosines.mean():13.4f}{cosines.min():8.4f}"
        print(f"{name:8}{seconds * 1e3:12.2f}{speed:7.2f}x{costs}")


if __name__ == "__main__":
    main()
