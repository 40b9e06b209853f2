"""What lies outside an axis. A kernel maps such a position to one inside, and pads no copy."""

CONSTANT, NEAREST, MIRROR, REFLECT, WRAP = range(5)
"""Before a b c d come, in that order: k k k, a a a, d c b, c b a and b c d."""

PADDING_MODES = {"zeros": CONSTANT, "reflect": MIRROR, "replicate": NEAREST, "circular": WRAP}
"""By PyTorch's names."""
