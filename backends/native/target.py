"""The processor that code is generated for."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from ...schemas.concurrency import Lock

LLVM_LOCK = Lock(blocks_fork=True)
"""Held for every call into LLVM, which a child must not inherit in mid-call."""
LANES_VARIABLE = "OPWEAVE_VECTOR_LANES"
FEATURES_VARIABLE = "OPWEAVE_DISABLED_FEATURES"
_ARM = ("aarch64", "arm64")
_CAPABILITIES = {"dotprod": (16, 20), "bf16": (26, 14)}  # Bits of AT_HWCAP and AT_HWCAP2.


@dataclass(frozen=True)
class Target:
    """A processor, and the vector registers that kernels are tiled for."""

    triple: str
    cpu: str
    features: str
    lanes: int  # float32 values in a vector register
    registers: int

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_masks(self) -> bool:
        """Whether a masked load or store costs about as much as a plain one."""
        return "+avx512bw" in self.features and self.lanes == 16

    def has(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"

    def for_elements(self, dtype: str) -> Target:
        """The same processor, with `lanes` counting values of 32 or 64 bits."""
        return replace(self, lanes=self.lanes // 2) if dtype.endswith("64") else self

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(_ARM)


def host_target() -> Target:
    """Describe this machine. For tests, the environment can hide features and set the width."""
    return _host_target(os.environ.get(LANES_VARIABLE, ""), os.environ.get(FEATURES_VARIABLE, ""))


@functools.cache
def _host_target(forced_lanes: str, disabled: str) -> Target:
    with LLVM_LOCK:
        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
        try:
            features = dict(llvm.get_host_cpu_features())
        except RuntimeError:  # Some systems name their processor but do not list its features.
            features = {}
    if triple.startswith(_ARM):
        features |= _arm_dot_products()
    # The rest of AVX-512 builds on its foundation.
    prefixes = tuple("avx512" if x == "avx512f" else x for x in disabled.replace(",", " ").split())
    features = {name: is_on and not name.startswith(prefixes) for name, is_on in features.items()}
    return describe(triple, cpu, features, forced_lanes)


def _arm_dot_products() -> dict[str, bool]:
    """LLVM does not look for these."""
    if sys.platform != "linux":
        return {"dotprod": True} if sys.platform == "darwin" else {}
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.argtypes, getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
    return {name: bool(getauxval(word) >> bit & 1) for name, (word, bit) in _CAPABILITIES.items()}


def describe(triple: str, cpu: str, features: Mapping[str, bool], forced_lanes: str = "") -> Target:
    """Make a target that uses no instruction which the processor may lack."""
    if triple.startswith(_ARM):
        # Kernels are tiled for NEON, and virtual machines misreport the scalable extensions.
        features = {**features, "sve": False, "sme": False}
    # LLVM turns on what a feature builds on, and turns off what builds on it, in the order given.
    # So the absent ones go last.
    flags = sorted(("+" if is_on else "-") + name for name, is_on in features.items())
    lanes = 4 if not features.get("avx") else 16 if features.get("avx512f") else 8
    if forced_lanes in ("4", "8", "16"):
        lanes = int(forced_lanes)
    registers = 16 if triple.startswith("x86_64") and lanes < 16 else 32
    return Target(triple, cpu, ",".join(flags), lanes, registers)
