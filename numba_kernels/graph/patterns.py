"""Patterns that read as formulas, and fusions: rules that are tried wherever their pattern matches.

A sum matches in either order. A product matches in any order and grouping, with its numbers multiplied out,
so `0.5 * x * y` also finds `(y / 2) * x`.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from itertools import permutations, product
from typing import TypeAlias

from numba_kernels.graph.ir import Graph, Node, Value
from numba_kernels.graph.rewrite import Editor, rewrite
from numba_kernels.ops.traits import Trait
from shapes.elementwise.expression import X

Bound: TypeAlias = dict[str, object]
"""What each name in a pattern stands for."""
Producer = Callable[[Value], Node | None]
Term: TypeAlias = "Pattern | float"
_PRODUCTS = "multiply", "divide"
_DEEPEST_PRODUCT = 4


def scalar_of(value: Value) -> float | None:
    weights = value.constant
    return float(weights.array.reshape(())) if weights and weights.array.size == 1 else None


def _is_near(found: float, wanted: float, value: Value) -> bool:
    """Exporters round their constants, but a float64 graph must not lose digits."""
    tolerance = 0 if wanted == 1 else 1e-12 if value.type_name == "float64" else 1e-5
    return math.isclose(found, wanted, rel_tol=tolerance)


def _bind(bound: Bound, name: str, found: object) -> Iterator[Bound]:
    if not name or bound.get(name, found) == found:
        yield {**bound, name: found}


class Pattern:
    def matches(self, producer: Producer, value: Value, bound: Bound) -> Iterator[Bound]:
        """Each way in which it fits the value, given what is already bound."""
        raise NotImplementedError

    def needs(self) -> set[str]:
        """Operators without which a graph cannot hold it."""
        return set()

    def could_end_in(self, node: Node) -> bool:
        """Judging by its operator alone."""
        return True

    def __add__(self, other: Term) -> "Pattern":
        return Made(lambda node: node.op == "add", (self, _pattern(other)), commutes=True)

    def __sub__(self, other: Term) -> "Pattern":
        return op("subtract", self, other)

    def __mul__(self, other: Term) -> "Pattern":
        first, second = _product(self), _product(other)
        return Product(first.number * second.number, first.factors + second.factors)

    def __truediv__(self, other: Term) -> "Pattern":
        return self * (Product(1, ((other, -1),)) if isinstance(other, Pattern) else 1 / other)

    def __pow__(self, count: int) -> "Pattern":
        return Product(1, ((self, 1),) * count)

    __radd__, __rmul__ = __add__, __mul__


def _pattern(term: Term) -> Pattern:
    return term if isinstance(term, Pattern) else Product(term, ())


def _product(term: Term) -> "Product":
    pattern = _pattern(term)
    return pattern if isinstance(pattern, Product) else Product(1, ((pattern, 1),))


def _all_match(pairs: Sequence[tuple[Pattern, Value]], producer: Producer, bound: Bound) -> Iterator[Bound]:
    if not pairs:
        yield bound
        return
    (pattern, value), *rest = pairs
    for more in pattern.matches(producer, value, bound):
        yield from _all_match(rest, producer, more)


@dataclass(frozen=True)
class Named(Pattern):
    """Any value that passes the test and fits the `form`. Each use of a name stands for the same value."""

    name: str
    test: Callable[[Value], object] = lambda value: True
    form: Pattern | None = None

    def matches(self, producer: Producer, value: Value, bound: Bound) -> Iterator[Bound]:
        for more in _bind(bound, self.name, value) if self.test(value) else ():
            yield from self.form.matches(producer, value, more) if self.form else [more]


@dataclass(frozen=True)
class Made(Pattern):
    """The output of a node whose operator passes the test, and whose first operands fit `operands`."""

    test: Callable[[Node], bool]
    operands: tuple[Pattern, ...] = ()
    name: str = ""
    """For the node."""
    options: Mapping[str, object] = field(default_factory=dict)
    """The value that each must have, or a `Named` to bind it to."""
    commutes: bool = False
    op: str = ""

    def needs(self) -> set[str]:
        return {self.op}.union(*(pattern.needs() for pattern in self.operands)) - {""}

    def could_end_in(self, node: Node) -> bool:
        return self.test(node)

    def matches(self, producer: Producer, value: Value, bound: Bound) -> Iterator[Bound]:
        if not ((node := producer(value)) and self.test(node)):
            return
        ways = list(_bind(bound, self.name, node))
        for option, wanted in self.options.items():
            if isinstance(wanted, Named):
                ways = [more for way in ways for more in _bind(way, wanted.name, node.options[option])]
            elif node.options[option] != wanted:
                return
        orders = permutations(node.operands) if self.commutes else [node.operands]
        for way, operands in product(ways, orders):
            yield from _all_match(list(zip(self.operands, operands, strict=False)), producer, way)


def op(name: str, *operands: Term, **options: object) -> Pattern:
    return Made(lambda node: node.op == name, tuple(map(_pattern, operands)), options=options, op=name)


_Factoring = tuple[float, tuple[tuple[Value, int], ...]]


def _factorings(producer: Producer, value: Value, most: int, depth: int) -> Iterator[_Factoring]:
    """Each way to read a value as a number times up to `most` others, each to the power 1 or -1."""
    if most:
        yield 1, ((value, 1),)
    if (number := scalar_of(value)) is not None:
        yield number, ()
    node = producer(value)
    if not (depth and node and node.op in _PRODUCTS):
        return
    left, right = node.operands
    for first, factors in _factorings(producer, left, most, depth - 1):
        rest = _factorings(producer, right, most - len(factors), depth - 1 if node.op == "multiply" else 0)
        for second, others in rest:
            if node.op == "multiply":
                yield first * second, factors + others
            elif second:
                yield first / second, factors + tuple((divisor, -1) for divisor, _ in others)


@dataclass(frozen=True)
class Product(Pattern):
    number: float
    factors: tuple[tuple[Pattern, int], ...]
    """Each with its power, 1 or -1."""

    def needs(self) -> set[str]:
        return set().union(*(pattern.needs() for pattern, _ in self.factors))

    def could_end_in(self, node: Node) -> bool:
        return node.op in _PRODUCTS

    def matches(self, producer: Producer, value: Value, bound: Bound) -> Iterator[Bound]:
        powers = [power for _, power in self.factors]
        for number, factors in _factorings(producer, value, len(powers), _DEEPEST_PRODUCT):
            if len(factors) == len(powers) and _is_near(number, self.number, value):
                for order in permutations(factors):
                    if [power for _, power in order] == powers:
                        pairs = [(own[0], found[0]) for own, found in zip(self.factors, order, strict=True)]
                        yield from _all_match(pairs, producer, bound)


@dataclass(frozen=True)
class Fusion:
    patterns: tuple[Pattern, ...]
    rule: Callable[..., Node | str | None]
    parameters: tuple[str, ...]


def fuses(*patterns: Pattern) -> Callable[[Callable[..., Node | str | None]], Fusion]:
    """The rule's parameters are names in the patterns, or `root`, the last node matched, or `editor`.

    It returns the node to take the root's place, or the reason why it declines, or None if there is nothing
    to say. Unless it takes `root`, it is not tried on arithmetic that ends in an activation.
    """
    return lambda rule: Fusion(patterns, rule, tuple(signature(rule).parameters))


def _is_activated(node: Node) -> bool:
    return node.has(Trait.BINARY) and node.activation != X


def apply_fusions(graph: Graph, fusions: Sequence[Fusion]) -> None:
    """At each node, the first that matches and does not decline."""
    present = {node.op for node in graph.nodes}
    possible = [(f, pattern) for f in fusions for pattern in f.patterns if pattern.needs() <= present]
    by_op: dict[object, list[tuple[Fusion, Pattern]]] = {}

    def fuse(editor: Editor, root: Node) -> Node | None:
        if (kind := (root.op, root.operator)) not in by_op:
            by_op[kind] = [(f, pattern) for f, pattern in possible if pattern.could_end_in(root)]

        def producer(value: Value) -> Node | None:
            if value is root.output:
                return root
            return None if (node := editor.producer(value)) and _is_activated(node) else node

        for fusion, pattern in by_op[kind]:
            if _is_activated(root) and "root" not in fusion.parameters:
                continue
            for bound in pattern.matches(producer, root.output, {"root": root, "editor": editor}):
                outcome = fusion.rule(*(bound[name] for name in fusion.parameters))
                if isinstance(outcome, str):
                    editor.decline("not fused", root, outcome)
                elif outcome and outcome.output.is_like(root.output):
                    return outcome
        return None

    if possible:
        rewrite(graph, fuse)
