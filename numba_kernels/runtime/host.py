"""What this machine is, as Numba sees it: NUMBA_CPU_NAME and NUMBA_CPU_FEATURES apply."""

import ctypes
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm
import numba
from numba.core.registry import cpu_target

from numba_kernels.runtime.cores import usable_cores
from shapes.target import AVX2, AVX512, AVX512_AMX, AVX512_BF16, KIB, NEON, SSE2, Target


class Machine(NamedTuple):
    """What code is generated for, in LLVM's terms."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        if f"+{feature}" in self.features.split(","):
            return True
        # The host's own list is whole. One that the user gave adds to what the CPU's name implies.
        return numba.config.CPU_FEATURES is not None and not self.is_arm and _implies(self, feature)

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))


@cache
def _implies(machine: Machine, feature: str) -> bool:
    """LLVM has no call for this, but it inlines a function only into one that has all its features."""
    module = llvm.parse_assembly(f"""
        target triple = "{machine.triple}"
        @touched = global i32 0
        define void @needy() "target-cpu"="generic" "target-features"="+{feature}" {{
            store volatile i32 0, ptr @touched
            ret void
        }}
        define void @caller() {{
            call void @needy()
            ret void
        }}
    """)
    generator = llvm.Target.from_triple(machine.triple).create_target_machine(machine.cpu, machine.features)
    passes = llvm.create_pass_builder(generator, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    return "@needy" not in str(module.get_function("caller"))


def _may_use_matrices() -> bool:
    """Linux lends AMX's registers to a process that asks, unless it has too small a signal stack."""
    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    arguments = map(ctypes.c_long, (arch_prctl, request_permission, tile_data))
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(*arguments) == 0


@cache
def host_machine() -> Machine:
    machine = Machine(*cpu_target.target_context.codegen().magic_tuple())
    if machine.has("amx-int8") and not _may_use_matrices():
        others = (feature for feature in machine.features.split(",") if feature not in ("", "+amx-int8"))
        return machine._replace(features=",".join([*others, "-amx-int8"]))
    return machine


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
    if machine.has("avx512f") and machine.has("amx-tile"):
        target = replace(AVX512_AMX, matrix_dot=machine.has("amx-int8"))
    elif machine.has("avx512f"):
        target = AVX512_BF16 if machine.has("avx512bf16") else AVX512
        target = replace(target, word_dot=machine.has("avx512vnni"))
    elif machine.has("avx2"):
        target = AVX2
    else:
        target = NEON if machine.is_arm else SSE2
    if machine.has("avx512vnni") or machine.has("avxvnni"):
        target = replace(target, widens_bytes=False)
    sizes = _cache_sizes()
    l1_bytes = sizes.get("l1_bytes", target.l1_bytes)
    l2_bytes = int(sizes.get("l2_bytes", 0) * target.l2_share) or target.l2_bytes
    return replace(target, cores=usable_cores(), l1_bytes=l1_bytes, l2_bytes=l2_bytes)
