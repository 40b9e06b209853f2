"""Elementwise expressions: small hashable trees of primitives.

One is the spec of a map's loop, and so the key of its code. Activations and epilogues are expressions too.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from shapes import dtypes
from shapes.elementwise.primitives import PRIMITIVES
from shapes.symbolic.size import varies


@dataclass(frozen=True)
class Expression:
    def __add__(self, other: "Expression | float") -> "Call":
        return call("add", self, other)

    def __sub__(self, other: "Expression | float") -> "Call":
        return call("subtract", self, other)

    def __mul__(self, other: "Expression | float") -> "Call":
        return call("multiply", self, other)

    def parts(self) -> Iterator["Expression"]:
        """Itself, and everything in it. A part that is shared comes once."""
        seen, pending = {id(self)}, [self]
        while pending:
            yield (part := pending.pop())
            for argument in part.arguments if isinstance(part, Call | Block) else ():
                if id(argument) not in seen:
                    seen.add(id(argument))
                    pending.append(argument)

    def rebuilt(self, change: Callable[["Expression"], "Expression"]) -> "Expression":
        """With `change` applied to each part, innermost first. Parts that were shared stay so."""
        done: dict[int, Expression] = {}

        def rebuild(part: Expression) -> Expression:
            if id(part) not in done:
                new = part
                if isinstance(part, Call):
                    new = Call(part.primitive, tuple(map(rebuild, part.arguments)), part.dtype)
                elif isinstance(part, Block):
                    new = Block(tuple(map(rebuild, part.arguments)))
                done[id(part)] = change(new)
            return done[id(part)]

        return rebuild(self)

    def substituted(self, old: "Expression", new: "Expression") -> "Expression":
        return self.rebuilt(lambda part: new if part == old else part)

    def typed(self, dtype: str) -> "Expression":
        """With the calls that have no type yet done in the one that arithmetic on `dtype` takes."""
        working = dtypes.working(dtype)
        return self.rebuilt(lambda p: replace(p, dtype=working) if isinstance(p, Call) and not p.dtype else p)

    @property
    def cycles(self) -> float:
        """Roughly, for one element, beyond moving it."""
        return sum(PRIMITIVES[part.primitive].cycles for part in self.parts() if isinstance(part, Call))

    @property
    def is_long(self) -> bool:
        return any(PRIMITIVES[part.primitive].is_long for part in self.parts() if isinstance(part, Call))


@dataclass(frozen=True, repr=False)
class Source(Expression):
    """An element of one of the arrays."""

    position: int

    def __repr__(self) -> str:
        return f"x{self.position}"


@dataclass(frozen=True, repr=False)
class Scalar(Expression):
    """A number. It reaches the loop at run time, so a new one compiles nothing."""

    value: int | float = field(compare=False)
    _text: str = field(init=False)
    """What is compared, since 1 and 1.0, or 0.0 and -0.0, are equal but not alike, and a symbolic number
    is like no other."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "_text", str(id(self.value)) if varies(self.value) else repr(self.value))

    def __reduce__(self) -> tuple[type, tuple[int | float]]:
        return Scalar, (self.value,)

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, repr=False)
class Slot(Expression):
    """The place of a scalar, in a spec."""

    position: int
    dtype: str

    def __repr__(self) -> str:
        return f"{self.dtype}#{self.position}"


@dataclass(frozen=True, repr=False)
class Call(Expression):
    """The arguments are converted to `dtype`, and the primitive is applied to them."""

    primitive: str
    arguments: tuple[Expression, ...]
    dtype: str = ""

    def __repr__(self) -> str:
        return (
            f"{self.primitive}{f'[{self.dtype}]' * bool(self.dtype)}({', '.join(map(repr, self.arguments))})"
        )


@dataclass(frozen=True, repr=False)
class Step(Expression):
    """The value of an earlier expression in its block."""

    position: int

    def __repr__(self) -> str:
        return f"t{self.position}"


@dataclass(frozen=True, repr=False)
class Block(Expression):
    """Expressions in order, of which the last is its value. It is never a part of another.

    As a tree, a formula that uses its values twice could take exponential time to hash or to print.
    """

    arguments: tuple[Expression, ...]

    def __repr__(self) -> str:
        return f"{{{'; '.join(f't{i} = {step}' for i, step in enumerate(self.arguments))}}}"


X, Y = Source(0), Source(1)


def append_steps(steps: list[Expression], expression: Expression, sources: Sequence[Expression]) -> Step:
    """Adds an expression, or a block's, with these for its sources. Returns its value."""
    first = len(steps)

    def moved(part: Expression) -> Expression:
        if isinstance(part, Source):
            return sources[part.position]
        return Step(first + part.position) if isinstance(part, Step) else part

    own = expression.rebuilt(moved)
    steps += own.arguments if isinstance(own, Block) else [own]
    return Step(len(steps) - 1)


def rounded(expression: Expression, dtype: str) -> Expression:
    """As it would be if it were stored in that type."""
    is_so = isinstance(expression, Call) and expression.dtype == dtype
    if is_so and PRIMITIVES[expression.primitive].result != "bool":  # type: ignore[attr-defined]
        return expression
    return Call("identity", (expression,), dtype)


def call(primitive: str, *arguments: Expression | float) -> Call:
    if len(arguments) != (arity := PRIMITIVES[primitive].arity):
        raise TypeError(f"{primitive}: takes {arity} operands, not {len(arguments)}.")
    return Call(primitive, tuple(a if isinstance(a, Expression) else Scalar(a) for a in arguments))


@dataclass(frozen=True)
class Number:
    """A scalar as a kernel gets it: in both forms, since a float cannot hold every 64-bit integer."""

    real: float = 0.0
    whole: int = 0

    @classmethod
    def of(cls, value: int | float, dtype: str) -> "Number":
        """Integer types saturate, which is what a bound needs."""
        if dtype in dtypes.FLOATS:
            return cls(value * 1.0)
        low, high = dtypes.integer_range(dtype)
        return cls(float(value), int(min(max(value, low), high)))


def with_slots(expression: Expression, dtype: str) -> tuple[Expression, tuple[Number, ...]]:
    """The expression typed for a result of `dtype`, with slots for its scalars, and what fills them."""
    numbers: list[Number] = []

    def slot(part: Expression, dtype: str) -> Expression:
        if not isinstance(part, Scalar):
            return part
        numbers.append(Number.of(part.value, dtype))
        return Slot(len(numbers) - 1, dtype)

    def fill(part: Expression) -> Expression:
        if not isinstance(part, Call):
            return part
        own = part.dtype or dtypes.working(dtype)
        return Call(part.primitive, tuple(slot(argument, own) for argument in part.arguments), own)

    return slot(expression.rebuilt(fill), dtypes.working(dtype)), tuple(numbers)
