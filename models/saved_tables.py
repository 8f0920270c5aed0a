"""The lookup tables of a loaded object."""

from __future__ import annotations

import contextlib
from typing import Any

from ..function.inlining import simplify
from ..function.tables import MutableHashTable, Table
from ..graph.operation import known_value
from ..graph.tensor import EagerTensor, Tensor
from ..schemas.concurrency import cached_property
from ..schemas.errors import Error, NotFoundError
from ..session.kernels import hash_tables
from .constants import SIMPLIFYING
from .saved_functions import Capture, LoadedTrace
from .shared_state import SharedState
from .traces import Parameters, Trace


class SavedTable(Table):
    def __init__(self, handle: EagerTensor, index: int, state: SharedState, capture: Capture):
        held = handle.array.flat[0]
        self.key_dtype, self.value_dtype = held.key_dtype, held.value_dtype
        self.resource_handle, self._origin = handle, (index, state, capture)

    @cached_property
    def _default(self) -> Tensor:
        """A file has the default value only where a function passes it to a lookup."""
        index, state, capture = self._origin
        for name, saved in sorted(state.objects.concrete_functions.items()):
            with contextlib.suppress(Error):
                if index in saved.bound_inputs:
                    trace = Trace(name, state.objects, Parameters())
                    loaded = LoadedTrace("lookup", trace, state.session, capture)
                    if (default := self._default_in(loaded)) is not None:
                        return default
        raise NotFoundError(
            "the model does not say what this table gives for a key that it lacks",
            hint="Use ops.raw.LookupTableFindV2(table.resource_handle, keys, default_value).",
        )

    def _default_in(self, trace: LoadedTrace) -> Tensor | None:
        definition, captures, _ = trace.wrapper(is_portable=False)
        body = simplify(definition.body, SIMPLIFYING)
        outer: dict[Any, Any] = dict(zip(reversed(body.inputs), reversed(captures), strict=False))
        for op in body.operations():
            is_lookup = op.type == "LookupTableFindV2" and not op.defect
            is_own = is_lookup and outer.get(op.inputs[0]) is self.resource_handle
            if is_own and (value := known_value(op.inputs[2])) is not None:
                return EagerTensor(value, self.value_dtype)
        return None


class SavedMutableTable(SavedTable, MutableHashTable):
    pass


def as_table(handle: EagerTensor, index: int, state: SharedState, capture: Capture) -> Any:
    """The resource as a table, if it is one, and no wrapper that changes what another gives."""
    if any(child.local_name == "_table" for child in state.objects.nodes[index].children):
        return None
    held = handle.array.flat[0] if handle.array.size else None
    if not isinstance(held, hash_tables.Table):
        return None
    kind = SavedTable if isinstance(held, hash_tables.StaticTable) else SavedMutableTable
    return kind(handle, index, state, capture)
