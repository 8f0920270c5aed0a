"""One module for each family of ops, with its shape rules and pure kernels.

A family is imported when an op that no loaded family defines is first needed.
"""

from __future__ import annotations

import importlib
import pkgutil
import threading
from collections.abc import Iterator, Mapping
from typing import TypeVar

T = TypeVar("T")

_COMMON: tuple[str, ...] = ("basic", "elementwise", "arrays", "slicing", "casts", "choices")
_COMMON += ("reductions", "matmul", "activations")
_packages = [__name__]
_lock = threading.RLock()


def add_family_package(name: str) -> None:
    """Look for kernels in another package too: those of stateful ops live above this layer."""
    _packages.append(name)


def find_in_families(table: Mapping[str, T], op_type: str) -> T | None:
    """An op's entry in a table that the families fill as they are imported."""
    if op_type not in table:
        with _lock:
            for module in _modules():
                importlib.import_module(module)
                if op_type in table:
                    break
    return table.get(op_type)


def load_all_families() -> None:
    find_in_families({}, "")


def _modules() -> Iterator[str]:
    yield from (f"{__name__}.{name}" for name in _COMMON)
    for package in _packages:
        path = importlib.import_module(package).__path__
        yield from (module.name for module in pkgutil.iter_modules(path, f"{package}."))
