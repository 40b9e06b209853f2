"""Time a loss with its gradients, or a whole step of Adam, beside PyTorch and JAX."""

import argparse
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from statistics import geometric_mean, median
from typing import Any

import numpy as np

from benchmarks.networks import host_cpu, in_own_process, peak_bytes
from benchmarks.process import Process, on_threads
from benchmarks.timing import sample, settled
from benchmarks.training_models import MODELS, Model, in_jax, in_nk, in_torch

CONTENDERS = "nk", "torch", "jax"
RATE, DECAYS, TOLERANCE = 1e-6, (0.9, 0.999), 5e-3
Forms = list[Callable[[], Any]]
"""Each gives the gradients, unless it takes a step."""


def adam(weight: Any, mean: Any, square: Any, gradient: Any, step: Any) -> tuple[Any, Any, Any]:
    mean, square = (
        mean + (1 - DECAYS[0]) * (gradient - mean),
        square + (1 - DECAYS[1]) * (gradient**2 - square),
    )
    deviation = (square / (1 - DECAYS[1] ** step)) ** 0.5
    return weight - RATE / (1 - DECAYS[0] ** step) * mean / (deviation + 1e-8), mean, square


def nk_forms(nk: Any, model: Model, steps: bool) -> Forms:
    (weights, x), both = model.arrays(), nk.value_and_grad(partial(model.loss, in_nk(nk)))

    @nk.compile
    def step(states: Any, x: Any, number: float) -> Any:
        loss, gradients = both([state[0] for state in states], x)
        for state, gradient in zip(states, gradients, strict=True):
            for array, new in zip(state, adam(*state, gradient, number), strict=True):
                array[...] = new
        return loss

    if steps:
        return [partial(step, [(own, np.zeros_like(own), np.zeros_like(own)) for own in weights], x, 100.0)]
    return [lambda: both(weights, x)[1]]


def torch_forms(torch: Any, model: Model, steps: bool) -> Forms:
    def form(order: Any) -> Callable[[], Any]:
        arrays, image = model.arrays()
        x, *weights = (
            own.clone(memory_format=order) if own.ndim == 4 else own
            for own in map(torch.from_numpy, (image, *arrays))
        )
        optimiser = steps and torch.optim.Adam([own.requires_grad_() for own in weights], RATE, fused=True)

        def run() -> Any:
            loss = model.loss(functions, [own.requires_grad_() for own in weights], x)
            if not optimiser:
                return torch.autograd.grad(loss, weights)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

        return run

    functions = in_torch(torch)
    return list(map(form, (torch.channels_last, torch.contiguous_format)[len(model.x) < 4 :]))


def jax_forms(jax: Any, model: Model, steps: bool) -> Forms:
    (weights, x), both = (
        jax.device_put(model.arrays()),
        jax.jit(jax.value_and_grad(partial(model.loss, in_jax(jax)))),
    )
    if not steps:
        return [lambda: jax.block_until_ready(both(weights, x))[1]]
    states = [(own, own * 0, own * 0) for own in weights]

    @partial(jax.jit, donate_argnums=0)
    def step(states: Any, x: Any, number: Any) -> Any:
        loss, gradients = both([state[0] for state in states], x)
        return loss, [adam(*state, own, number) for state, own in zip(states, gradients, strict=True)]

    def run() -> None:
        states[:] = jax.block_until_ready(step(states, x, 100.0))[1]

    return [run]


def compare(name: str, options: argparse.Namespace) -> float:
    """Our speed against the faster peer. Each model has new processes, so that their peaks are its own."""
    with ExitStack() as stack:
        processes = {
            own: stack.enter_context(closing(Process(on_threads(options.threads, is_ours=own == "nk"))))
            for own in CONTENDERS
            if own == "nk" or find_spec(own)
        }
        ours, *theirs = (process.turn(_load, own, name, options) for own, process in processes.items())
        for a, b in (pair for own in theirs if own for pair in zip(ours, own, strict=True)):
            if not np.linalg.norm(a - b) <= TOLERANCE * np.linalg.norm(b):
                raise SystemExit(f"{name}: our gradients differ from a peer's.")
        rounds = [
            [own.turn(_measure, options.seconds) for own in processes.values()] for _ in range(options.rounds)
        ]
        peaks = [own.turn(peak_bytes) / 2**20 for own in processes.values()]
    ours, *theirs = turns = np.transpose(rounds)
    speed = min(median(own / ours) for own in theirs)
    cells = (
        f"{own} {median(times) * 1e3:.2f} ms, {peak:.0f} MiB"
        for own, times, peak in zip(processes, turns, peaks, strict=True)
    )
    print(f"  {name:12}{speed:6.2f}x   {'; '.join(cells)}", flush=True)
    return speed


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.training", description=__doc__)
    parser.add_argument("--match", default="", help="only models whose name contains this")
    parser.add_argument("--steps", action="store_true", help="update the weights too, by Adam")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9, help="turns for each contender (default: 9)")
    parser.add_argument("--seconds", type=float, default=0.2, help="length of a turn (default: 0.2)")
    options = parser.parse_args()
    print(f"{in_own_process(host_cpu)}, threads: {options.threads}")
    if speeds := [compare(name, options) for name in MODELS if options.match in name]:
        print(f"  geometric mean {geometric_mean(speeds):.2f}x, worst {min(speeds):.2f}x")


# The rest runs in other processes.
_forms: Forms = []


def _load(contender: str, name: str, options: argparse.Namespace) -> list[np.ndarray]:
    library = import_module("numba_kernels" if contender == "nk" else contender)
    if contender == "torch":
        library.set_num_threads(options.threads)
    _forms[:] = {"nk": nk_forms, "torch": torch_forms, "jax": jax_forms}[contender](
        library, MODELS[name], options.steps
    )
    gradients, *_ = (form() for form in _forms)
    return [] if options.steps else list(map(np.asarray, gradients))


def _measure(seconds: float) -> float:
    return min(settled(sample(form, seconds)) for form in _forms)


if __name__ == "__main__":
    main()
