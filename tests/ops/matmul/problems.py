"""Seeded operands for each kind of product."""

from tests.support import data, reference
from tests.support.data import pick

EDGES = (1, 2, 5, 6, 7, 13, 15, 16, 17, 31, 33, 49, 64, 65, 97)

# Choices of (batch size, rows, depth, columns).
KINDS = {
    "edges": ((1, 2, 3), EDGES, EDGES, EDGES),
    "large": ((), (70, 131, 260), (129, 300, 530), (80, 145, 270)),
    "small_batched": ((3, 7), (7, 12, 49), (8, 32, 49), (9, 32, 49)),
    "small": ((2, 5), (1, 3, 6, 7, 11), (5, 8, 33, 40), (1, 2, 4, 5, 8, 12, 16, 21)),
    "short_dots": ((1, 3), (5, 6, 7, 40), (8, 9, 16, 23, 31), (1,)),
    "tiny": ((1, 5, 19), (2, 3, 4), (2, 3, 4), (2, 3, 4)),
    "matrix_vector": ((1, 2), (3, 67, 300), (1, 17, 64, 515), (1,)),
    "vector_matrix": ((1, 2), (1,), (1, 17, 64, 515), (3, 67, 300)),
    "narrow": ((), (130, 1001), (3, 16, 70), (2, 3, 5, 8)),
    "short": ((), (2, 3, 5), (3, 16, 70), (130, 1001)),
    "long_narrow": ((1, 2), (2100, 5003), (6, 17, 200), (1, 2, 6, 12)),
    "long_columns": ((1, 2), (128, 301), (16, 50, 8200), (2, 3, 4)),
    "deep_short": ((), (1, 2, 4), (8200, 9001), (129, 200)),
    "deep": ((), (1, 2, 4, 9), (4099, 20001), (1, 3, 8, 17)),
    "empty": ((0, 1, 2), (0, 4), (0, 3), (0, 17)),
}


def draw_operands(rng, kind, dtype):
    batch_sizes, *choices = KINDS[kind]
    rows, depth, columns = (pick(rng, sizes) for sizes in choices)
    batch = tuple(pick(rng, batch_sizes) for _ in range(rng.integers(4 if batch_sizes else 1)))
    flags = dict(transpose_a=rng.random() < 0.5, transpose_b=rng.random() < 0.5)
    operands = []
    for matrix, free, flag in zip(
        [(rows, depth), (depth, columns)], (rows, columns), flags.values(), strict=True
    ):
        shape = (depth,) if free == 1 and rng.random() < 0.5 else data.broadcastable(rng, batch) + matrix
        operands.append(reference.swapped(data.integers(rng, shape, dtype), flag))
    return *operands, flags
