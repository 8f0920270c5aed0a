"""Prompt release of the weights that dropped models, Sessions and traces leave behind.

A graph and its nodes refer to each other, so only the garbage collector can free them. It counts
objects and not bytes, and so may let gigabytes wait. Owners therefore report the bytes that they
drop, and the collector runs as soon as those are worth its time.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterable

from ..schemas.dtypes import invalid
from ..schemas.tensors import Literal
from .graph import Graph
from .tensor import Tensor

_MIN_BYTES = 4 << 20
_BYTES_PER_BLOCK = 16  # A collection takes time in proportion to the blocks of Python's heap.

_dropped_bytes = 0


class Reclaimer:
    """Calls `reclaim` when its owner is dropped.

    Make it the owner's last attribute, so that the others have let go by then.
    """

    __slots__ = ("_measure", "_passes")

    def __init__(self, measure: Callable[[], int], *, passes: int = 1) -> None:
        """`measure` counts the owner's bytes, and must not refer to the owner itself."""
        self._measure, self._passes = measure, passes

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            size = self._measure()
            del self._measure
            reclaim(size, passes=self._passes)


def reclaim(size: int, *, passes: int = 1) -> None:
    """Count bytes that may have become garbage, and collect once there are enough."""
    global _dropped_bytes
    _dropped_bytes += size
    if (
        _dropped_bytes >= _MIN_BYTES
        and _dropped_bytes >= _BYTES_PER_BLOCK * sys.getallocatedblocks()
    ):
        _dropped_bytes = 0
        for _ in range(passes):
            gc.collect()


def constant_bytes(graph: Graph) -> int:
    """Count the bytes of a graph's constants, and those of the functions that were built for it."""
    total, graphs, seen = 0, [graph], {id(graph)}
    for each in graphs:
        for op in each:
            if op.type == "Const":
                value = op.binding.attrs.get("value")
                if isinstance(value, Literal):
                    total += (value.shape.size or 0) * value.dtype.numpy.itemsize
            for function in op.binding.functions:
                definition = function.definition
                for body in list(definition.bodies.values()) if definition else ():
                    if isinstance(inner := getattr(body, "graph", None), Graph):
                        graphs += [inner] * (id(inner) not in seen)
                        seen.add(id(inner))
    return total


def tensor_bytes(tensors: Iterable[Tensor]) -> int:
    """Count the bytes that static shapes tell of. A handle stands for its variable."""
    facts = [x for tensor in tensors for x in tensor.fact.contents or [tensor.fact]]
    sized = [fact for fact in facts if fact.dtype.base is not invalid]
    return sum((x.shape.size or 0) * x.dtype.numpy.itemsize for x in sized)
