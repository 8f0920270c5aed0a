"""A branch that chooses a Variable or a container gives a copy, where Python gives the object.

That differs only if one of them is changed afterwards, which these checks refuse.
"""

from __future__ import annotations

from typing import Any

from ...graph.operation import GraphTensor
from ...schemas.errors import Error
from .. import nest
from ..variable import Variable
from .state import Snapshot


class Copies:
    def __init__(self) -> None:
        self._reads: list[tuple[Variable, GraphTensor, Error]] = []
        self._stale: list[tuple[GraphTensor, int, Error]] = []
        self._containers: list[tuple[Any, Snapshot, Error]] = []

    def __bool__(self) -> bool:
        return bool(self._stale or self._containers)

    def add_read(self, variable: Variable, tensor: Any, error: Error) -> None:
        self._reads.append((variable, tensor, error))

    def add_container(self, original: Any, copy: Any, error: Error) -> None:
        self._containers.append((original, Snapshot((), {}, (original, copy)), error))

    def note_update(self, variable: Variable) -> None:
        self._stale += [
            (x, len(x.consumers), error) for v, x, error in self._reads if v is variable
        ]

    def check(self, variables: Snapshot, result: Any) -> None:
        """As a function returns."""
        for tensor, readers, error in self._stale:
            if len(tensor.consumers) > readers or any(x is tensor for x in nest.flatten(result)[0]):
                raise error
        for original, snapshot, error in self._containers:
            if id(original) in variables.objects and snapshot.changes():
                raise error
