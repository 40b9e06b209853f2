"""What this machine is, as Numba sees it: NUMBA_CPU_NAME and NUMBA_CPU_FEATURES apply."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from numba.core.registry import cpu_target

from shapes.target import AVX2, AVX512, AVX512_BF16, KIB, NEON, SSE2, Target


class Machine(NamedTuple):
    """What code is generated for, in LLVM's terms."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))


@cache
def host_machine() -> Machine:
    return Machine(*cpu_target.target_context.codegen().magic_tuple())


def cpu_name() -> str:
    machine = host_machine()
    return f"{machine.cpu} ({machine.triple.partition('-')[0]}, {host_target()})"


def _cache_sizes() -> dict[str, int]:
    """Linux lists them. Elsewhere the target's typical sizes stand."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            level, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
            if kind != "Instruction" and level in ("1", "2") and (kib := int(size.removesuffix("K"))):
                sizes[f"l{level}_bytes"] = kib * KIB
        except (OSError, ValueError):
            continue
    return sizes


@cache
def host_target() -> Target:
    machine = host_machine()
    if machine.has("avx512f"):
        target = AVX512_BF16 if machine.has("avx512bf16") else AVX512
    elif machine.has("avx2"):
        target = AVX2
    else:
        target = NEON if machine.is_arm else SSE2
    sizes = _cache_sizes()
    l1_bytes, l2_bytes = sizes.get("l1_bytes", target.l1_bytes), sizes.get("l2_bytes", target.l2_bytes)
    return replace(target, cores=os.cpu_count() or 1, l1_bytes=l1_bytes, l2_bytes=l2_bytes)
