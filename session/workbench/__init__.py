"""Inspect, run, check, repair, optimize, convert, compare and draw models. Each function takes a
Model, a Graph, or a path that `load` reads, and changes none of them.

This package is `opweave.workbench`.
"""

import importlib as _importlib
from typing import TYPE_CHECKING, Any

# Each loads on first use, so that a look at a model does not wait for the optimizer.
_MODULES = {
    "checking": ("check", "fix"),
    "comparing": ("Comparison", "Divergence", "diff_values"),
    "converting": ("convert", "freeze"),
    "drawing": ("Drawing", "draw"),
    "inspection": ("NodeInfo", "SignatureInfo", "Summary", "TensorInfo", "find", "inspect"),
    "optimizing": ("Optimized", "optimize"),
    "problems": ("Problem",),
    "running": ("Timing", "profile", "run"),
    "samples": ("sample_inputs",),
    "structure": ("Difference", "diff"),
}
if TYPE_CHECKING:
    from .checking import check, fix
    from .comparing import Comparison, Divergence, diff_values
    from .converting import convert, freeze
    from .drawing import Drawing, draw
    from .inspection import NodeInfo, SignatureInfo, Summary, TensorInfo, find, inspect
    from .optimizing import Optimized, optimize
    from .problems import Problem
    from .running import Timing, profile, run
    from .samples import sample_inputs
    from .structure import Difference, diff

__all__ = [
    "Comparison",
    "Difference",
    "Divergence",
    "Drawing",
    "NodeInfo",
    "Optimized",
    "Problem",
    "SignatureInfo",
    "Summary",
    "TensorInfo",
    "Timing",
    "check",
    "convert",
    "diff",
    "diff_values",
    "draw",
    "find",
    "fix",
    "freeze",
    "inspect",
    "optimize",
    "profile",
    "run",
    "sample_inputs",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(_importlib.import_module(f".{module}", __name__), name)
        raise AttributeError(f"module 'opweave.workbench' has no attribute {name!r}")
