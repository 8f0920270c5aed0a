"""The variables and tables that a Session holds for the nodes of its graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..graph.operation import Operation
from ..graph.order import VARIABLES
from ..opdefs.kernels import instantiate
from ..schemas.checkpoints.writing import Item
from ..schemas.dtypes import Array, DType
from ..schemas.errors import Error, UnimplementedError
from ..session.kernels.handles import behind
from ..session.kernels.hash_tables import Table
from ..session.kernels.variables import VariableResource, variable_of

if TYPE_CHECKING:
    from ..session.session import Session

MUTABLE_TABLE_OPS = frozenset(
    f"{kind}{version}"
    for kind in ("MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
    for version in ("", "V2")
)
TABLE_OPS = MUTABLE_TABLE_OPS | {"HashTable", "HashTableV2"}


def holds_state(op: Operation) -> bool:
    """Whether a checkpoint should have its value. A static table is filled by the init op."""
    return not op.defect and (op.type in VARIABLES or op.type in MUTABLE_TABLE_OPS)


def variable_in(session: Session, op: Operation) -> VariableResource:
    """The cell itself, since fetching would copy every weight."""
    return variable_of(_handle(session, op), op.attrs["dtype"])


def table_in(session: Session, op: Operation) -> Table:
    return behind(_handle(session, op), Table)


def table_contents(session: Session, op: Operation) -> tuple[Array, Array]:
    """The keys and values, as LookupTableImport takes them."""
    try:
        return table_in(session, op).export()
    except Error as error:
        raise op.failure(error) from None


def table_op(name: str, table: Operation) -> str:
    """The version of an op such as LookupTableImport that takes this table's handle."""
    return name if table.outputs[0].dtype.is_ref else f"{name}V2"


def items_of(session: Session, op: Operation) -> list[Item]:
    """What a checkpoint should hold for a variable, if it has a value, or for a table."""
    if op.type in VARIABLES:
        value = variable_in(session, op).value
        arrays = [] if value is None else [value]
    else:
        arrays = list(table_contents(session, op))
    return [Item(key, x, dtype) for (key, dtype), x in zip(keys_of(op), arrays, strict=False)]


def values_of(session: Session) -> dict[str, list[Item]]:
    """What each variable and mutable table holds, by node. A variable's array is not copied."""
    nodes = [op for op in session.graph if holds_state(op) and not failure_of(session, op)]
    return {op.name: items for op in nodes if (items := items_of(session, op))}


def set_values(session: Session, values: Mapping[str, list[Item]]) -> None:
    """Set those nodes that an edit has left with their names and types."""
    for op in filter(holds_state, session.graph):
        items = values.get(op.name, [])
        if [item.dtype for item in items] == [dtype for _, dtype in keys_of(op)]:
            set_value(session, op, [item.array for item in items])


def set_value(session: Session, op: Operation, arrays: Sequence[Array]) -> None:
    if op.type in VARIABLES:
        variable_in(session, op).adopt(*arrays)
    else:
        table_in(session, op).load(*arrays)


def block(session: Session, op: Operation, error: Error) -> None:
    """Make reading a variable or a table raise this error, until it is given a value."""
    failure = error.with_traceback(None)
    if op.type in VARIABLES:
        variable = variable_in(session, op)
        variable.value, variable.failure = None, failure
    else:
        table = table_in(session, op)
        table.clear()
        table.failure = failure


def failure_of(session: Session, op: Operation) -> Error | None:
    """The error that blocks a node, if it is a variable or a table that has one."""
    if op.defect:
        return None
    if op.type in VARIABLES:
        variable = variable_in(session, op)
        return variable.failure if variable.failure and variable.value is None else None
    return table_in(session, op).failure if op.type in TABLE_OPS else None


def keys_of(op: Operation) -> list[tuple[str, DType]]:
    if op.type in VARIABLES:
        return [(op.name, op.attrs["dtype"])]
    return [(f"{op.name}-{part}s", op.attrs[f"{part}_dtype"]) for part in ("key", "value")]


def _handle(session: Session, op: Operation) -> Any:
    if session.cluster:
        raise UnimplementedError(
            f"{op.name!r} is held by a worker, and the Session cannot hand it over",
            hint="Run the graph's own save or restore op, with a path that the workers can reach.",
        )
    inputs = [session.run(tensor) for tensor in op.inputs]  # A dense table's reserved keys.
    return instantiate(op.binding, op.name, session.runtime, op.lineage)(*inputs)
