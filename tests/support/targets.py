"""The machines that property tests plan for. Any of them runs on any CPU."""

from dataclasses import replace

import pytest

from shapes.target import ALL_TARGETS, AVX2, AVX512, AVX512_BF16

# Caches so small that small inputs cross every blocking edge.
CRAMPED = replace(AVX2, l1_bytes=1024, l2_bytes=4096)

_OTHERS = {
    "cramped": CRAMPED,
    "1-core": replace(AVX2, cores=1),
    "16-cores": replace(AVX512, cores=16),
    # Bytes are in quads here, and in words on the other three.
    "64-cores": replace(CRAMPED, cores=64, widens_bytes=False),
}
every_target = pytest.mark.parametrize(
    "target", [*ALL_TARGETS, *_OTHERS.values()], ids=[*map(str, ALL_TARGETS), *_OTHERS]
)
# bfloat16 is widened on one, and packed in pairs on the others.
bfloat16_targets = pytest.mark.parametrize(
    "target",
    [AVX2, AVX512_BF16, replace(AVX512_BF16, l1_bytes=1024, l2_bytes=4096)],
    ids=["widened", "pairs", "cramped-pairs"],
)


def sweeps(quick, slow):
    """Gives a test `seeds`: a few by default, and many others under the `slow` marker."""
    many = pytest.param(range(quick, quick + slow), id="many", marks=pytest.mark.slow)
    return pytest.mark.parametrize("seeds", [pytest.param(range(quick), id="few"), many])
