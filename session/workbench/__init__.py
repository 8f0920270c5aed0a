"""Inspect, run, check, repair, optimize, convert, compare and draw models.

This package is `opweave.workbench`. Each function takes a Model, a Graph, or a path that `load`
reads, and changes none of them.
"""

import importlib as _importlib
from typing import TYPE_CHECKING, Any

# Each loads on first use, so that a look at a model does not wait for the optimizer.
_MODULES = {
    "check": "checking",
    "convert": "converting",
    "diff": "structure",
    "diff_values": "comparing",
    "draw": "drawing",
    "find": "inspection",
    "fix": "checking",
    "freeze": "converting",
    "inspect": "inspection",
    "optimize": "optimizing",
    "profile": "running",
    "run": "running",
    "sample_inputs": "samples",
}
if TYPE_CHECKING:
    from .checking import check, fix
    from .comparing import diff_values
    from .converting import convert, freeze
    from .drawing import draw
    from .inspection import find, inspect
    from .optimizing import optimize
    from .running import profile, run
    from .samples import sample_inputs
    from .structure import diff

__all__ = [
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


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'opweave.workbench' has no attribute {name!r}")
        return getattr(_importlib.import_module(f".{_MODULES[name]}", __name__), name)
