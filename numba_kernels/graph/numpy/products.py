"""Products. Each is a matmul between transposes and reshapes, which the passes turn into strides."""

from collections import Counter
from collections.abc import Iterable
from math import prod
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np

from numba_kernels.graph.aliasing import Order
from numba_kernels.graph.numpy.operands import axes_of, delivered, lifted
from numba_kernels.graph.protocol import refuse, traces
from numba_kernels.graph.traced import Traced
from shapes import options
from shapes.integers import typical
from shapes.symbolic.size import present


@traces(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Traced:
    a, b = lifted("tensordot", a), lifted("tensordot", b)
    ours, theirs = axes if options.is_sequence(axes) else (range(-axes, 0), range(axes))
    ours, theirs = axes_of(ours, a.ndim), axes_of(theirs, b.ndim)
    if (depths := [a.shape[axis] for axis in ours]) != [b.shape[axis] for axis in theirs]:
        raise ValueError(
            f"np.tensordot: axes {ours} of shape {a.shape} do not match axes {theirs} of {b.shape}."
        )
    a, b = np.moveaxis(a, ours, range(-len(ours), 0)), np.moveaxis(b, theirs, range(len(ours)))
    rows, columns = a.shape[: a.ndim - len(ours)], b.shape[len(ours) :]
    product = a.reshape((prod(rows), prod(depths))) @ b.reshape((prod(depths), prod(columns)))
    return product.reshape(rows + columns).copied("tensordot")


@traces(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = lifted("dot", a), lifted("dot", b)
    if not (a.ndim and b.ndim):
        return delivered("np.dot", a * b, out)
    result = a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))
    return delivered("np.dot", result.as_result(), out, "no")


@traces(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(lifted("outer", a).reshape((-1, 1)), lifted("outer", b).reshape((1, -1)), out)


@traces(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    return tensordot(a, b, (-1, -1)).as_result() if np.ndim(a) and np.ndim(b) else dot(a, b)


class _Term(NamedTuple):
    labels: list[str]
    x: Any

    def in_order(self, labels: Iterable[str]) -> Any:
        """With an axis of size 1 for each label that it lacks."""
        labels = list(labels)
        turned = self.x.transpose([self.labels.index(own) for own in labels if own in self.labels])
        return turned[(*(slice(None) if own in self.labels else None for own in labels), ...)]

    def only(self, wanted: Iterable[str]) -> "_Term":
        """Summed over its other labels."""
        kept = [own for own in self.labels if own in set(wanted)]
        summed = tuple(axis for axis, own in enumerate(self.labels) if own not in kept)
        return _Term(kept, self.x.sum(summed, self.x.dtype) if summed else self.x)


def _labelled(text: str, x: Traced, spare: list[str]) -> _Term:
    """With no label twice, and none for an axis of size 1, which broadcasts."""
    before, dots, after = text.partition("...")
    count = x.ndim - len(before + after)
    labels = [*before, *spare[len(spare) - count :][: count * bool(dots)], *after]
    while twice := [own for own, times in Counter(labels).items() if times > 1]:
        first = labels.index(twice[0])
        axes = first, labels.index(twice[0], first + 1)
        x, labels = x.diagonal(0, *axes), [*(own for i, own in enumerate(labels) if i not in axes), twice[0]]
    kept = [axis for axis, size in enumerate(x.shape) if size != 1]
    return _Term([labels[axis] for axis in kept], x.reshape([x.shape[axis] for axis in kept]))


def _contracted(a: _Term, b: _Term, wanted: list[str], sizes: dict[str, int]) -> _Term:
    a, b = a.only(wanted + b.labels), b.only(wanted + a.labels)
    batch, depth = (
        [own for own in a.labels if own in b.labels and (own in wanted) == stays] for stays in (True, False)
    )
    rows, columns = ([own for own in x.labels if own not in batch + depth] for x in (a, b))
    labels = batch + rows + columns
    if not depth:
        return _Term(labels, a.in_order(labels) * b.in_order(labels))
    if not (rows or columns):
        return _Term(a.labels, a.x * b.in_order(a.labels)).only(wanted)

    def matrices(term: _Term, first: list[str], second: list[str]) -> Any:
        shape = (
            *(sizes[own] for own in batch),
            *(prod(sizes[own] for own in part) for part in (first, second)),
        )
        return term.in_order(batch + first + second).reshape(shape)

    return _Term(
        labels,
        (matrices(a, rows, depth) @ matrices(b, depth, columns)).reshape([sizes[own] for own in labels]),
    )


def _path(terms: list[_Term], output: list[str], sizes: dict[str, int]) -> list[Any]:
    """For the class of each size, so that the order of the sums is the same whichever size was traced."""
    if len(terms) < 3:
        return [range(len(terms))]
    text = f"{','.join(''.join(term.labels) for term in terms)}->{''.join(output)}"
    arrays = (np.broadcast_to(0, [typical(sizes[own]) for own in term.labels]) for term in terms)
    return np.einsum_path(text, *arrays, optimize=("greedy", 2**62))[0][1:]


@traces(np.einsum)
def einsum(
    subscripts: Any, /, *operands: Any, out: Any = None, dtype: Any = None, optimize: Any = False
) -> Any:
    if not isinstance(subscripts, str):
        refuse("np.einsum with lists of axes", "Write its subscripts as a string.")
    arrays = [lifted("einsum", own) for own in operands]
    # NumPy's own errors are the clearest. Only axes that broadcast need their sizes.
    rank = np.einsum(subscripts, *(np.zeros([min(present(n), 1) for n in x.shape]) for x in arrays)).ndim
    texts, arrow, given = subscripts.replace(" ", "").partition("->")
    letters = texts.replace(".", "").replace(",", "")
    given = given if arrow else "..." + "".join(sorted(own for own in letters if letters.count(own) == 1))
    spare = [own for own in ascii_letters if own not in letters][: rank - len(given.replace(".", ""))]
    common = np.result_type(*(x.dtype for x in arrays)) if dtype is None else dtype
    terms = [
        _labelled(text, lifted("einsum", x, common), spare)
        for text, x in zip(texts.split(","), arrays, strict=True)
    ]
    sizes: dict[str, int] = {}
    for label, size in (pair for term in terms for pair in zip(term.labels, term.x.shape, strict=True)):
        if sizes.setdefault(label, size) != size:
            raise ValueError(f"np.einsum: the axis {label!r} has the sizes {sizes[label]} and {size}.")
    output = list(given.replace("...", "".join(spare)))
    for step in _path(terms, [own for own in output if own in sizes], sizes):
        term, *chosen = (terms.pop(i) for i in sorted(step, reverse=True))
        while chosen:
            other = chosen.pop()
            term = _contracted(
                other, term, output + [own for rest in terms + chosen for own in rest.labels], sizes
            )
        terms.append(term)
    result = terms[0].only(output).in_order(output).copied("einsum").as_result()
    result.place.memory.order = Order.UNKNOWN
    if len(arrays) == 1 and set(letters) <= set(output) and result.ndim:
        result.as_view_of(arrays[0])
    return delivered("np.einsum", result, out, "safe")
