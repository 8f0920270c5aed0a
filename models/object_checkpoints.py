"""Checkpoints of Modules, in the form that `tf.train.Checkpoint` writes and reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..function.module import Trackable, children
from ..function.tables import MutableHashTable
from ..function.variable import Variable
from ..graph.seam import apply
from ..graph.tensor import EagerTensor
from ..schemas import dtypes, protos
from ..schemas.checkpoints.writing import Item
from ..schemas.dtypes import Array
from ..schemas.errors import DataLossError, InvalidArgumentError, NotFoundError, first_few
from ..schemas.shapes import Shape
from .model import Model
from .tracking import (
    OBJECT_GRAPH_KEY,
    TABLE,
    TABLE_PARTS,
    VARIABLE_VALUE,
    Tracked,
    checkpoint_key,
    path_text,
    track,
)

_BOOKKEEPING = (OBJECT_GRAPH_KEY, checkpoint_key(("save_counter",), VARIABLE_VALUE))


class Unmatched(NamedTuple):
    """What `restore_checkpoint` could not pair up, each by its path, such as 'layers/0/w'."""

    missing: list[str]
    """The Variables and tables for which the checkpoint has no value."""
    unused: list[str]
    """The checkpoint's values for which there is no Variable or table."""


def holds_objects(values: Any) -> bool:
    """Whether it is a Module, or a dict with more than arrays and Variables in it."""
    if not isinstance(values, Mapping):
        return isinstance(values, Trackable | Model)
    return any(isinstance(x.value, Trackable | MutableHashTable) for x in track(values))


def object_items(root: Any) -> list[Item]:
    """The values of all that the root holds, and the record of how it holds them."""
    objects = _objects(root)
    graph, items = protos.TrackableObjectGraph(), []
    for value, path, edges in objects:
        node = graph.nodes.add()
        for name, position in edges.items():
            node.children.add(node_id=position, local_name=name)
        if isinstance(value, Variable):
            key = checkpoint_key(path, VARIABLE_VALUE)
            node.attributes.add(name=VARIABLE_VALUE, full_name=value.name, checkpoint_key=key)
            items.append(Item(key, _array(value.read_value()), value.dtype))
        elif isinstance(value, MutableHashTable):
            key = checkpoint_key(path, TABLE)
            node.attributes.add(name=TABLE, checkpoint_key=key)
            parts = zip(TABLE_PARTS, value.export(), strict=True)
            items += [Item(key + part, _array(x), x.dtype) for part, x in parts]
    return [*items, object_graph_item(graph)]


def object_graph_item(graph: protos.TrackableObjectGraph) -> Item:
    """The checkpoint's entry for a record, which this completes with where the values lie."""
    parents: dict[int, list[int]] = {}
    for position, node in enumerate(graph.nodes):
        node.has_checkpoint_values.value = bool(node.attributes)
        for child in node.children:
            parents.setdefault(child.node_id, []).append(position)
    pending = [position for position, node in enumerate(graph.nodes) if node.attributes]
    for position in pending:
        for parent in parents.pop(position, ()):
            graph.nodes[parent].has_checkpoint_values.value = True
            pending.append(parent)
    return Item(OBJECT_GRAPH_KEY, np.array(graph.SerializeToString(), object), dtypes.string)


def read_object_graph(checkpoint: Mapping[str, Array]) -> protos.TrackableObjectGraph:
    from google.protobuf.message import DecodeError  # See protos.py on start-up.

    try:
        graph = protos.TrackableObjectGraph.FromString(checkpoint[OBJECT_GRAPH_KEY].item())
    except (DecodeError, TypeError, ValueError):
        graph = protos.TrackableObjectGraph()
    count = len(graph.nodes)
    if not count or not all(0 <= x.node_id < count for node in graph.nodes for x in node.children):
        raise DataLossError("the checkpoint's record of its objects is damaged")
    return graph


def restore(root: Any, checkpoint: Mapping[str, Array], partial: bool) -> Unmatched:
    """Every value is read and checked before the first is assigned."""
    objects = _objects(root)
    stateful = {
        i: x for i, x in enumerate(objects) if isinstance(x.value, Variable | MutableHashTable)
    }
    by_object = OBJECT_GRAPH_KEY in checkpoint
    keys = dict(
        _keys_by_object(objects, checkpoint) if by_object else _keys_by_name(stateful, checkpoint)
    )
    used = {key for listed in keys.values() for key in listed}.union(_BOOKKEEPING)
    unused = (x for x in checkpoint if x not in used and not x.endswith("/OBJECT_CONFIG_JSON"))
    unmatched = Unmatched(
        ["/".join(x.path) for position, x in stateful.items() if position not in keys],
        list(dict.fromkeys(key.partition("/.ATTRIBUTES/")[0] for key in unused)),
    )
    if any(unmatched) and not (partial and keys):
        raise _mismatch(unmatched, bool(keys))
    values = {position: [checkpoint[key] for key in listed] for position, listed in keys.items()}
    problems = [x for i, arrays in values.items() if (x := _misfit(stateful[i], arrays))]
    if problems:
        raise InvalidArgumentError(first_few(problems, 4))
    for position, arrays in values.items():
        target = stateful[position].value
        if isinstance(target, Variable):
            target.assign(*arrays)
        else:
            apply("LookupTableImportV2", [target.resource_handle, *arrays])
    return unmatched


def _objects(root: Any) -> list[Tracked]:
    root = root.root if isinstance(root, Model) else root
    if not isinstance(root, Trackable | Mapping):
        raise InvalidArgumentError(f"needs a Module or a dict, not {root!r:.60}")
    objects = track(root)
    for key, value in children(root) or () if isinstance(root, Mapping) else ():
        if str(key) not in objects[0].children:
            raise InvalidArgumentError(
                f"{key!r} is {value!r:.60}, which holds no Variable",
                hint="Beside a Module, keep such a value in a Variable too.",
            )
    for value, path, _ in objects:
        handle = getattr(
            value, "handle" if isinstance(value, Variable) else "resource_handle", None
        )
        if isinstance(value, Variable | MutableHashTable) and not isinstance(handle, EagerTensor):
            raise InvalidArgumentError(f"{path_text(path)} is part of a graph, and has no value")
    return objects


def _array(tensor: Any) -> Array:
    if not isinstance(tensor, EagerTensor):
        raise InvalidArgumentError("a checkpoint cannot be written inside a trace")
    return tensor.array


def _keys_by_object(
    objects: Sequence[Tracked], checkpoint: Mapping[str, Array]
) -> Iterator[tuple[int, list[str]]]:
    """Walk both graphs together, so that any of the paths to a shared Variable finds it."""
    nodes = read_object_graph(checkpoint).nodes
    pending, seen, matched = [(0, 0)], {(0, 0)}, set()
    for ours, theirs in pending:
        value, _, edges = objects[ours]
        stored = {x.name: x.checkpoint_key for x in nodes[theirs].attributes}
        keys = []
        if isinstance(value, Variable) and VARIABLE_VALUE in stored:
            keys = [stored[VARIABLE_VALUE]]
        elif isinstance(value, MutableHashTable) and TABLE in stored:
            keys = [stored[TABLE] + part for part in TABLE_PARTS]
        if keys and ours not in matched:
            matched.add(ours)
            yield ours, keys
        for child in nodes[theirs].children:
            pair = edges.get(child.local_name, -1), child.node_id
            if pair[0] >= 0 and pair not in seen:
                seen.add(pair)
                pending.append(pair)


def _keys_by_name(
    stateful: Mapping[int, Tracked], checkpoint: Mapping[str, Array]
) -> Iterator[tuple[int, list[str]]]:
    """With no record of objects, a key is a Variable's path, or else a name that only it has."""
    variables = {i: x for i, x in stateful.items() if isinstance(x.value, Variable)}
    names = [x.value.name for x in variables.values()]
    for position, (variable, path, _) in variables.items():
        if (key := "/".join(path)) in checkpoint:
            yield position, [key]
        elif variable.name in checkpoint and names.count(variable.name) == 1:
            yield position, [variable.name]


def _misfit(tracked: Tracked, arrays: Sequence[Array]) -> str:
    target = tracked.value
    if isinstance(target, Variable):
        wanted = [(target.dtype, target.shape)]
    else:
        rows = Shape([len(arrays[0]) if arrays[0].ndim else None])
        wanted = [(x.dtype, rows + x.shape[1:]) for x in target.export()]
    for (dtype, shape), array in zip(wanted, arrays, strict=True):
        if array.dtype != dtype.numpy or not shape.is_compatible_with(array.shape):
            stored = f"{dtypes.of_numpy(array.dtype)}{Shape(array.shape)}"
            return f"{path_text(tracked.path)} needs {dtype}{shape} but is stored as {stored}"
    return ""


def _mismatch(unmatched: Unmatched, has_matches: bool) -> NotFoundError:
    missing, unused = ([*map(repr, paths)] for paths in unmatched)
    parts = [f"it has no value for {first_few(missing)}"] * bool(missing)
    parts += [f"nothing takes its {first_few(unused)}"] * bool(unused)
    hint = "A layer that builds itself must be called first. "
    if has_matches:
        hint += "To restore what does match, pass partial=True."
    else:
        hint += "If it was saved as Checkpoint(model=m), restore {'model': m}."
    return NotFoundError(", and ".join(parts), hint=hint)
