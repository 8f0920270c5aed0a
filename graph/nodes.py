"""A graph's node table: order, names and consumers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..schemas.errors import InvalidArgumentError
from .order import is_back_edge, sources_of

if TYPE_CHECKING:
    from .edits import Snapshot
    from .operation import GraphTensor, Operation

is_valid_name = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*").fullmatch


def check_name(name: str) -> None:
    if not isinstance(name, str) or not is_valid_name(name):
        raise InvalidArgumentError(
            f"{name!r} is not a valid node name",
            hint="Names use letters, digits and _ . / > -, and start with a letter, digit or dot.",
        )


class NodeTable:
    def __init__(self) -> None:
        self.by_name: dict[str, Operation] = {}
        self.edit_count = 0
        """Rises with every change that could alter the result of an existing operation."""
        self._ranks: dict[Operation, int] = {}
        self._unranked: dict[Operation, None] = {}
        self.undo_log: list[Snapshot] | None = None
        """While a transaction is open, the state of each operation before an edit in place."""
        self._taken: dict[str, None] = {}  # Lowercased, in order, so that it can be rolled back.
        self._next_suffix: dict[str, int] = {}
        # Most graphs are never asked for consumers, so this is made on the first request.
        self._readers: dict[object, dict[Operation, None]] | None = None

    def free_name(self, base: str) -> str:
        """`base`, or else `base_1`, `base_2`, ...: the first that is unused in any case."""
        key = base.lower()
        if key not in self._taken:
            return base
        suffix = self._next_suffix.get(key, 1)
        while f"{key}_{suffix}" in self._taken:
            suffix += 1
        self._next_suffix[key] = suffix
        return f"{base}_{suffix}"

    def reserve(self, name: str) -> None:
        self._taken[name.lower()] = None

    def add(self, op: Operation) -> None:
        self.by_name[op.name] = op
        self._taken[op.name.lower()] = None
        if self._readers is not None:
            self._link(op)

    def remove(self, op: Operation) -> None:
        self._unlink(op)
        del self.by_name[op.name]
        self._unranked.pop(op, None)
        self._ranks.pop(op, None)
        if self._readers:
            for source in (op, *op.outputs):
                self._readers.pop(source, None)

    def rewire(
        self, op: Operation, inputs: tuple[GraphTensor, ...], controls: tuple[Operation, ...]
    ) -> None:
        self._unlink(op)
        op.inputs, op.control_inputs = inputs, controls
        self._link(op)
        self.note_sources(op)
        self.note_edit(op)

    def redirect(self, op: Operation, old: GraphTensor, new: GraphTensor) -> None:
        """Make an operation read `new` in place of `old`.

        Like `rewire`, but it leaves the links of the other inputs, which may be thousands.
        """
        op.inputs = tuple([new if tensor is old else tensor for tensor in op.inputs])
        if self._readers is not None:
            self._readers.get(old, {}).pop(op, None)
            self._readers.setdefault(new, {})[op] = None
        self.note_sources(op)
        self.note_edit(op)

    def note_sources(self, op: Operation) -> None:
        """Note that it may now depend on operations that are newer than itself."""
        self._unranked[op] = None

    def rank(self, op: Operation) -> int:
        """A number that never falls along an edge, back edges aside. It starts as the serial."""
        ranks = self._ranks
        while self._unranked:
            reader = self._unranked.popitem()[0]
            limit = ranks.get(reader, reader.serial)
            for source in sources_of(reader):
                if ranks.get(source, source.serial) > limit and not is_back_edge(source, reader):
                    ranks[source] = limit
                    self._unranked[source] = None
        return ranks.get(op, op.serial)

    def note_edit(self, op: Operation) -> None:
        op.is_as_loaded = False
        self.edit_count += 1

    def readers_of(self, source: GraphTensor | Operation) -> Iterable[Operation]:
        """The consumers of a tensor, or the control outputs of an operation."""
        if self._readers is None:
            readers: dict[object, dict[Operation, None]] = {}
            for op in self.by_name.values():
                for read in (*op.inputs, *op.control_inputs):
                    readers.setdefault(read, {})[op] = None
            self._readers = readers  # Other threads may ask too, so publish it only when whole.
        return self._readers.get(source, ())

    def mark(self) -> tuple[int, int]:
        return len(self.by_name), len(self._taken)

    def added_since(self, mark: tuple[int, int]) -> list[Operation]:
        return list(itertools.islice(reversed(self.by_name.values()), len(self.by_name) - mark[0]))

    def roll_back(self, mark: tuple[int, int]) -> None:
        """Forget the operations and names added since `mark`."""
        while len(self.by_name) > mark[0]:
            self.remove(self.by_name[next(reversed(self.by_name))])
        while len(self._taken) > mark[1]:
            self._taken.popitem()
        self._next_suffix.clear()

    def _link(self, op: Operation) -> None:
        if self._readers is not None:
            for source in (*op.inputs, *op.control_inputs):
                self._readers.setdefault(source, {})[op] = None

    def _unlink(self, op: Operation) -> None:
        if self._readers is not None:
            for source in (*op.inputs, *op.control_inputs):
                self._readers.get(source, {}).pop(op, None)
