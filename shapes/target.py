"""Descriptions of machines. A plan for any target runs correctly on any CPU."""

from dataclasses import dataclass, replace

from shapes.costs import ZEN3, Costs
from shapes.dtypes import ITEM_BYTES

BLOCK = 16
"""Channels in a block of the NCHW16c layout."""


@dataclass(frozen=True)
class Tile:
    """The sums that stay in registers: `rows` outputs by `vectors` vectors of `lanes` filters or columns."""

    rows: int
    vectors: int
    lanes: int = BLOCK

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def __str__(self) -> str:
        return f"{self.rows} x {self.vectors} vectors of {self.lanes}"


@dataclass(frozen=True)
class Target:
    name: str
    tile: Tile
    register_bytes: int
    l1_bytes: int
    l2_bytes: int
    cores: int = 2
    """Those that the process may use, never the threads in use. They decide only how fine the tasks are."""
    l2_share: float = 1
    """How much of a host's L2 counts as `l2_bytes`."""
    bf16_dot: bool = False
    word_dot: bool = False
    """Whether it multiplies pairs of 16-bit words faster than floats."""
    widens_bytes: bool = False
    """Whether it must widen bytes to words to multiply them exactly, as x86 must without VNNI."""
    matrix_dot: bool = False
    """Whether it multiplies whole matrices of bytes."""
    prefetches_streams: bool = True
    """Whether a thin float product prefetches its rows. On Zen 3 that takes up to 1.5 times as long."""
    costs: Costs = ZEN3

    def __str__(self) -> str:
        return self.name

    def tile_for(self, dtype: str) -> Tile:
        """Eight-byte elements get half the columns, and so fill the same registers."""
        if ITEM_BYTES[dtype] < 8:
            return self.tile
        if self.tile.vectors > 1:
            return replace(self.tile, vectors=self.tile.vectors // 2)
        return replace(self.tile, lanes=BLOCK // 2)

    def register_lanes(self, dtype: str) -> int:
        return min(self.register_bytes // ITEM_BYTES[dtype], BLOCK)

    def products_per_cycle(self, dtype: str) -> int:
        """Peak multiply-adds of one core, taking two vector units."""
        return 2 * self.register_lanes(dtype)


KIB = 1024
AVX512 = Target("avx512", Tile(6, 4), 64, 32 * KIB, 1024 * KIB, widens_bytes=True)
_AVX512_VNNI = replace(AVX512, word_dot=True, widens_bytes=False)
AVX512_BF16 = replace(_AVX512_VNNI, name="avx512-bf16", bf16_dot=True)
AVX512_AMX = replace(_AVX512_VNNI, name="avx512-amx", l2_share=0.5, matrix_dot=True)
"""On Emerald Rapids, blocks for all 2 MiB of L2 cost ResNet-50 5%, and the bfloat16 dot product takes
1.7 times as long as widening to float32."""
AVX2 = Target(
    "avx2", Tile(6, 1), 32, 32 * KIB, 512 * KIB, word_dot=True, widens_bytes=True, prefetches_streams=False
)
NEON = Target("neon", Tile(6, 1), 16, 64 * KIB, 1024 * KIB)
SSE2 = Target("sse2", Tile(2, 1), 16, 32 * KIB, 256 * KIB, widens_bytes=True)
ARM_2X2 = replace(NEON, name="arm-2x2", tile=Tile(2, 2))
ALL_TARGETS = (AVX512, AVX512_BF16, AVX512_AMX, AVX2, NEON, SSE2, ARM_2X2)
