"""The normal form of a whole size. Two sizes with one form are equal, and need no guard to say so."""

from typing import TypeAlias

from shapes.symbolic.operations import ADD, FLOOR_DIVIDE, MODULO, MULTIPLY, SUBTRACT

Polynomial: TypeAlias = dict[tuple[int, ...], int]
"""The coefficient of each product of atoms. An atom is the number of a size that is not taken apart."""
_MOST_TERMS = 6


def _sum(a: Polynomial, b: Polynomial, sign: int) -> Polynomial:
    total = dict(a)
    for atoms, coefficient in b.items():
        if joined := total.pop(atoms, 0) + sign * coefficient:
            total[atoms] = joined
    return total


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for left, factor in a.items():
        row = {tuple(sorted(left + right)): factor * other for right, other in b.items()}
        total = _sum(total, row, 1) if total else row
    return total


def _divided(a: Polynomial, b: Polynomial) -> tuple[Polynomial, int] | None:
    """The quotient and a constant remainder, if they are the same for all values."""
    if len(b) != 1:
        return None
    ((divisors, factor),) = b.items()
    quotient = {}
    for atoms, coefficient in a.items():
        left = list(atoms)
        for atom in divisors:
            if atom not in left:
                return None
            left.remove(atom)
        if atoms and coefficient % factor:
            return None
        if whole := coefficient // factor:
            quotient[tuple(left)] = whole
    return quotient, a.get((), 0) % factor


def combined(operation: int, a: Polynomial, b: Polynomial) -> Polynomial | None:
    """None if the result is an atom."""
    if operation in (ADD, SUBTRACT):
        result = _sum(a, b, 1 if operation == ADD else -1)
    elif operation == MULTIPLY:
        result = _product(a, b)
    elif operation in (FLOOR_DIVIDE, MODULO) and (parts := _divided(a, b)):
        result = parts[0] if operation == FLOOR_DIVIDE else constant(parts[1])
    else:
        return None
    return result if len(result) <= _MOST_TERMS else None


def constant(value: int) -> Polynomial:
    return {(): value} if value else {}
