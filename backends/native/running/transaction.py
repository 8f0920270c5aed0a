"""The variables of a region. In each run they change all together, or not at all."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ....schemas.concurrency import no_fork
from ....session.kernels.variables import VariableResource, while_locked
from ..launch import FIRST_EXTERNAL_BASE
from ..lowering import VariableUse
from ..memory import Array
from ..program import Calls
from .workspace import Workspace

_Compute: TypeAlias = Callable[[Sequence[Array], "Transaction"], list[Array] | None]
_BOOLS = np.array(False), np.array(True)


class Variables:
    """Finds the variables behind a region's handles, and keeps other writers out as it runs."""

    def __init__(self, use: VariableUse, input_count: int) -> None:
        self._handles, self._writable, self._flagged = use.handles, use.writable, use.flagged
        input_count += len(use.flagged)
        self._addresses: list[tuple[Callable[[], Any], int]] = [(lambda: None, 0)] * input_count

    def run(self, compute: _Compute, inputs: Sequence[Array]) -> list[Array] | None:
        """Call `compute` with values in place of handles, or return None if there are none."""
        variables: dict[int, VariableResource] = {}
        for position in self._handles:
            handle = inputs[position]
            variables[position] = variable = None if handle.shape else handle.item()  # type: ignore[assignment]
            if not isinstance(variable, VariableResource):
                return None
        written = [variables[position] for position in self._writable]
        if written and len(set(variables.values())) < len(variables):
            everyone = list(variables.values())
            if any(everyone.count(variable) > 1 for variable in written):
                return None  # The code would take them for two variables.
        transaction = Transaction(variables, list(inputs), self._addresses)
        return while_locked(written, transaction.run, compute, self._flagged)


class Transaction:
    """One run."""

    __slots__ = ("_addresses", "_arrays", "_variables")

    def __init__(
        self,
        variables: dict[int, VariableResource],
        inputs: list[Any],
        addresses: list[tuple[Callable[[], Any], int]],
    ) -> None:
        self._variables, self._arrays, self._addresses = variables, inputs, addresses

    def run(self, compute: _Compute, flagged: Sequence[int]) -> list[Array] | None:
        arrays = self._arrays
        for position in flagged:
            arrays.append(_BOOLS[self._variables[position].lacks_negative_zeros])
        for position, variable in self._variables.items():
            arrays[position] = variable.value
            if arrays[position] is None:
                return None
        return compute(arrays, self)

    def locate(self, held: Sequence[Array]) -> list[int]:
        """The addresses of the inputs' contiguous forms, in which a scalar is a vector."""
        pairs = enumerate(zip(self._arrays, self._addresses, strict=True))
        return [
            address if known() is array else self._address(n, held[n] if array.ndim else array)
            for n, (array, (known, address)) in pairs
        ]

    def _address(self, position: int, array: Array) -> int:
        """numpy is slow to tell, and a variable mostly has the same array as in the last run."""
        known, address = self._addresses[position]
        if known() is not array:
            address = array.ctypes.data
            self._addresses[position] = weakref.ref(array), address
        return address

    def finish(
        self, calls: Calls, workspace: Workspace, held: list[Any], outputs: list[Array]
    ) -> bool:
        """Complete the outputs and write the variables. False if that could not be begun."""
        use, arrays = calls.program.variables, self._arrays
        for index, position in use.returned.items():
            outputs.insert(index, arrays[position])
        if calls.commit is None:
            return True
        frame, variables = workspace.frame, self._variables
        with no_fork.lock:
            try:
                for position, only_adds in use.changed.items():
                    held[position] = arrays[position] = None  # They would count as readers.
                    value = variables[position].begin_overwriting(0, only_adds)
                    frame[FIRST_EXTERNAL_BASE + position] = self._address(position, value)
                calls.program.execute(calls.commit, workspace.address)
            except MemoryError:
                return False
            finally:
                for position in use.changed:
                    variables[position].end_overwriting()
        return True
