"""Integer arithmetic that the planners share."""


def ceil_div(size: int, unit: int) -> int:
    return -(-size // unit)


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit


def even_chunk(size: int, limit: int, unit: int = 1) -> int:
    """The chunk, a multiple of `unit`, that cuts `size` into the fewest near-equal parts within `limit`."""
    parts = ceil_div(size, max(limit // unit, 1) * unit)
    return round_up(ceil_div(size, max(parts, 1)), unit) or unit
