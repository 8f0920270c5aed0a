"""The processor that code is generated for."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass

import llvmlite.binding as llvm

from ...schemas.concurrency import Lock

LLVM_LOCK = Lock(blocks_fork=True)
"""Held for every call into LLVM, which a child must not inherit in mid-call."""
LANES_VARIABLE = "OPWEAVE_VECTOR_LANES"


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
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))


def host_target() -> Target:
    """Describe this machine. `OPWEAVE_VECTOR_LANES` overrides its vector width."""
    return _host_target(os.environ.get(LANES_VARIABLE, ""))


@functools.cache
def _host_target(forced_lanes: str) -> Target:
    with LLVM_LOCK:
        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # Some systems name their processor but do not list its features.
            features = ""
    present = features.split(",")
    lanes = 16 if "+avx512f" in present else 8 if "+avx" in present else 4
    if forced_lanes in ("4", "8", "16"):
        lanes = int(forced_lanes)
    registers = 16 if triple.startswith("x86_64") and lanes < 16 else 32
    return Target(triple, cpu, features, lanes, registers)
