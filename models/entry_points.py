"""The functions that a model's object graph offers, read without restoring anything."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from ..schemas import protos
from ..schemas.errors import Error, InvalidArgumentError, first_few
from .traces import Trace, traces_of, usual_traces

if TYPE_CHECKING:
    from .model import Model

FUNCTIONS = ("function", "bare_concrete_function")
_INTERNAL = frozenset({"signatures", "keras_api", "call_and_return_all_conditional_losses"})


def object_paths(objects: protos.SavedObjectGraph, *, public: bool = False) -> dict[int, str]:
    """The shortest way from the root to each object, such as 'encoder.layers.0'."""
    paths = {0: ""} if objects.nodes else {}
    pending = [*paths]
    for index in pending:  # It grows as more is found.
        node = objects.nodes[index]
        is_closed = public and node.WhichOneof("kind") in FUNCTIONS  # It holds its own traces.
        for child in () if is_closed else node.children:
            is_new = 0 <= child.node_id < len(objects.nodes) and child.node_id not in paths
            if is_new and (not public or _is_public(child.local_name)):
                paths[child.node_id] = f"{paths[index]}.{child.local_name}".removeprefix(".")
                pending.append(child.node_id)
    return paths


def _is_public(name: str) -> bool:
    return name == "__call__" or not (name.startswith("_") or name in _INTERNAL)


def callable_functions(objects: protos.SavedObjectGraph) -> dict[str, int]:
    """The position of each public function that has a trace, by its path. The root's come first."""
    return {
        path: index
        for index, path in object_paths(objects, public=True).items()
        if objects.nodes[index].function.concrete_functions
        or objects.nodes[index].HasField("bare_concrete_function")
    }


def named_traces(objects: protos.SavedObjectGraph) -> dict[str, Trace]:
    """Each callable function's trace by its path. Several are 'path#0', 'path#1' and so on."""
    found: dict[str, Trace] = {}
    for path, index in callable_functions(objects).items():
        with contextlib.suppress(Error):  # Calling that function tells what is wrong.
            traces = traces_of(objects.nodes[index], objects)
            found |= {f"{path}#{i}" if len(traces) > 1 else path: x for i, x in enumerate(traces)}
    return found


def trace_named(objects: protos.SavedObjectGraph, name: str) -> Trace | None:
    """An object stands for its `__call__`, and a function for the trace for its defaults."""
    functions, (path, _, number) = callable_functions(objects), name.partition("#")
    index = functions.get(path, functions.get(f"{path}.__call__"))
    if index is None:
        return None
    traces = traces_of(objects.nodes[index], objects)
    found = (
        [x for i, x in enumerate(traces) if str(i) == number] if number else usual_traces(traces)
    )
    if len(found) == 1:
        return found[0]
    listed = "".join(f"\n    {path}#{i} {trace}" for i, trace in enumerate(traces))
    raise InvalidArgumentError(
        f"{name!r} does not tell which trace of the function is meant", hint=f"Name one:{listed}"
    )


def choices_described(model: Model) -> str:
    functions = callable_functions(model.metadata.proto.object_graph_def)
    kinds = {"signatures": [*model.signatures], "functions": [*functions]}
    listed = [f"Its {kind}: {first_few([*map(repr, x)])}." for kind, x in kinds.items() if x]
    return " ".join(listed) or "It has no signature and no function either."
