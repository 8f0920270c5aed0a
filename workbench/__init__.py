"""Inspect, run, check, repair, optimize, convert, compare and draw models. Each function takes a
Model, a Graph, or a path that `load` reads, and changes none of them.
"""

from typing import TYPE_CHECKING

from ..schemas.public import lazy_attributes

if TYPE_CHECKING:
    from .checking import check, fix
    from .comparing import Comparison, Divergence, diff_values
    from .converting import convert, freeze
    from .drawing import Drawing, draw
    from .inspection import NodeInfo, SignatureInfo, Summary, TensorInfo, find, inspect
    from .optimizing import Optimized, optimize
    from .precision import LayerLoss, PrecisionLoss, diff_precision
    from .problems import Problem
    from .running import Timing, profile, run
    from .samples import sample_inputs
    from .structure import Difference, diff

__all__ = [
    "Comparison",
    "Difference",
    "Divergence",
    "Drawing",
    "LayerLoss",
    "NodeInfo",
    "Optimized",
    "PrecisionLoss",
    "Problem",
    "SignatureInfo",
    "Summary",
    "TensorInfo",
    "Timing",
    "check",
    "convert",
    "diff",
    "diff_precision",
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
    # Each loads on first use, so that a look at a model does not wait for the optimizer.
    __getattr__ = lazy_attributes(
        globals(),
        {
            "checking": ["check", "fix"],
            "comparing": ["Comparison", "Divergence", "diff_values"],
            "converting": ["convert", "freeze"],
            "drawing": ["Drawing", "draw"],
            "inspection": ["NodeInfo", "SignatureInfo", "Summary", "TensorInfo", "find", "inspect"],
            "optimizing": ["Optimized", "optimize"],
            "precision": ["LayerLoss", "PrecisionLoss", "diff_precision"],
            "problems": ["Problem"],
            "running": ["Timing", "profile", "run"],
            "samples": ["sample_inputs"],
            "structure": ["Difference", "diff"],
        },
    )


def __dir__() -> list[str]:
    return __all__
