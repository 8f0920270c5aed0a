"""Guess the inputs, outputs and initializers of a graph that has no signature."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from ...opdefs.effects import Effect, has_only, is_known_to
from ...schemas.errors import InvalidArgumentError
from ..graph import Graph
from ..operation import GraphTensor, Operation, known_value
from ..order import ASSIGNMENTS, EXITS, PLACEHOLDERS, VARIABLES
from ..tensor import Tensor
from .regions import Regions, downstream_of, in_order

NameList: TypeAlias = str | Tensor | Operation | Iterable[str | Tensor | Operation]

FEEDABLE = PLACEHOLDERS | {"PlaceholderWithDefault"}

_is_update = re.compile(r"(Resource)?(Sparse)?Apply[A-Z].*").fullmatch
_is_chore = re.compile(
    r"Assign.*|(Resource)?Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)|CountUpTo|Save.*|Restore.*"
    r"|MergeV2Checkpoints|.*Summary(V2)?|IsVariableInitialized|VarIsInitializedOp|Queue(Size|Is).*"
).fullmatch
_in_gradients = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/").search
_in_bookkeeping = re.compile(r"(save|report_uninitialized_\w+?)(_\d+)?/|saver_filename$").match
_HOLDERS = VARIABLES | FEEDABLE | {"Const"}


def tensor_named(graph: Graph, name: str) -> GraphTensor:
    """Find a tensor by name. A node's name stands for its first output."""
    item = graph[name]
    if isinstance(item, Operation) and not item.outputs:
        raise InvalidArgumentError(f"{name!r} is a {item.type!r} node, which has no result")
    return item.outputs[0] if isinstance(item, Operation) else item


def name_of(item: Any) -> str:
    """The name of a tensor or an operation, or the name itself."""
    if not isinstance(item, str | GraphTensor | Operation):
        raise InvalidArgumentError(f"expected a name, a tensor or an operation, not {item!r:.60}")
    return item if isinstance(item, str) else item.name


def listed(items: NameList) -> list[str]:
    if isinstance(items, str | Tensor) or not isinstance(items, Iterable):
        return [name_of(items)]
    return list(map(name_of, items))


def by_name(values: Mapping[Any, Any]) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        raise InvalidArgumentError(f"expected a dict with names for keys, not {values!r:.60}")
    return {name_of(item): value for item, value in values.items()}


def has_default(op: Operation) -> bool:
    """Whether it is a placeholder that falls back on a constant."""
    is_sound = op.type == "PlaceholderWithDefault" and not op.defect
    return is_sound and known_value(op.inputs[0]) is not None


def likely_outputs(graph: Graph) -> list[GraphTensor]:
    """The results that nothing reads, once training, saving and summaries are set aside."""
    regions = Regions(graph)
    operations = regions.operations
    chores = {op for op in operations if _is_chore(op.type) or _is_update(op.type)}
    training: set[Operation] = set()
    if any(_is_update(op.type) for op in chores):
        training = downstream_of(op for op in operations if _in_gradients(op.name))
    training |= {op for op in chores if op.type.endswith("Summary")}
    ignored = chores | training | {op for op in operations if _in_bookkeeping(op.name)}
    ignored |= downstream_of(op for op in operations if op.name == "saver_filename")
    ends = [op for op in operations if op not in ignored and _is_end(op, training)]
    ends = [op for op in ends if not _is_loop_leftover(op)]
    computed = [op for op in ends if not _only_holds(op)]
    if chores:  # Such a graph is full of small results that serve its variables.
        fed = downstream_of(op for op in operations if op.type in PLACEHOLDERS)
        computed = [op for op in computed if op in fed] or computed
    for candidates in (computed, ends):
        tensors = [tensor for op in candidates for tensor in _results(op)]
        if found := [x for x in tensors if regions.is_fetchable(x) and not x.dtype.is_handle]:
            return found
    return []


def _is_end(op: Operation, training: set[Operation]) -> bool:
    readers = [reader for tensor in op.outputs for reader in tensor.consumers]
    return bool(op.outputs) and training.issuperset(readers + op.control_outputs)


def _is_loop_leftover(op: Operation) -> bool:
    """Whether this is an unread output of a loop that has other outputs which are read."""
    if op.type not in EXITS or op.defect or len(switch := op.inputs[0].op.inputs) != 2:
        return False
    gates = [gate.outputs[0] for gate in switch[1].consumers if gate.outputs]
    return any(x.type in EXITS and x.outputs[0].consumers for gate in gates for x in gate.consumers)


def _only_holds(op: Operation) -> bool:
    """Whether it is a constant, a variable or a placeholder, or merely reads a variable."""
    if op.type in ("Identity", "ReadVariableOp") and op.inputs and not op.defect:
        source = op.inputs[0].op
        is_read = source.type in (*VARIABLES, "ReadVariableOp", "Const")
        return is_read and (op.name.startswith(source.name.partition("/")[0] + "/"))
    return op.type in _HOLDERS


def _results(op: Operation) -> Sequence[GraphTensor]:
    has_extras = op.type.startswith(("FusedBatchNorm", "Merge", "RefMerge"))
    return op.outputs[:1] if has_extras else op.outputs


def initializers(graph: Graph) -> list[Operation]:
    """The operations that give variables and tables their first values, with no feed or file."""
    setters = [
        op
        for op in graph
        if (op.type in ASSIGNMENTS or is_known_to(op.binding.spec, Effect.INITIALIZES_TABLE))
        and not op.defect
    ]
    if not setters:
        return []
    outside = (op for op in graph if op.type in PLACEHOLDERS or _reads_checkpoint(op))
    dependent = downstream_of(outside)
    found = {op for op in setters if op not in dependent and _sets_first_value(op)}
    return [op for op in in_order(graph, found) if op in found]


def _reads_checkpoint(op: Operation) -> bool:
    # An asset, such as a vocabulary, is read by a stateless op or straight into its table.
    return op.binding.spec.is_stateful and has_only(op.binding.spec, Effect.READS_FILE)


def _sets_first_value(op: Operation) -> bool:
    if op.type not in ASSIGNMENTS:
        return True
    variable = op.inputs[0].op
    groups = [x.name.rpartition("/")[2] for x in op.control_outputs if x.type == "NoOp"]
    names = op.name.rpartition("/")[2], *groups
    is_named_so = op.name.startswith(f"{variable.name}/") or any("init" in x for x in names)
    return variable.type in VARIABLES and is_named_so
