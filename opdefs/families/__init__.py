"""One module for each family of ops, with its shape rules and pure kernels.

A family is imported when one of its ops is first needed. index.txt, which scripts/list_kernels.py
writes, says where to look first.
"""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Mapping
from typing import TypeVar

from ...schemas.concurrency import import_module
from ...schemas.providers import provider

T = TypeVar("T")

_ROOT = __name__.removesuffix(".opdefs.families")
_searched: set[str] = set()


def load_family_of(op_type: str) -> None:
    """Import the one module that the index names for this op, if there is one."""
    if family := _index().get(op_type):
        _load(f"{_ROOT}.{family}")


def find_in_families(table: Mapping[str, T], op_type: str) -> T | None:
    """An op's entry in a table that the families fill as they are imported."""
    load_family_of(op_type)  # An entry is of no use while another thread runs its module.
    if op_type not in table:
        load_all_families()
    return table.get(op_type)


def load_all_families() -> None:
    for package in (__name__, provider("stateful_kernels").__name__):
        for module in () if package in _searched else family_modules(package):
            _load(module)
        _searched.add(package)


@functools.cache
def _load(module: str) -> None:
    import_module(module)


def family_modules(package: str) -> list[str]:
    path = import_module(package).__path__
    return [module.name for module in pkgutil.iter_modules(path, f"{package}.")]


@functools.cache
def _index() -> dict[str, str]:
    lines = (pkgutil.get_data(__name__, "index.txt") or b"").decode().splitlines()
    return {op_type: module for module, *op_types in map(str.split, lines) for op_type in op_types}
