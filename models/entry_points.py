"""The functions that a model's object graph offers, read without restoring anything."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..schemas import protos
from ..schemas.errors import first_few

if TYPE_CHECKING:
    from .model import Model

FUNCTIONS = ("function", "bare_concrete_function")
_INTERNAL = frozenset({"signatures", "keras_api", "call_and_return_all_conditional_losses"})


def object_paths(objects: protos.SavedObjectGraph, *, public: bool = False) -> dict[int, str]:
    """The shortest way from the root to each object, such as 'encoder.layers.0'."""
    paths, pending = {0: ""}, [0] if objects.nodes else []
    for index in pending:  # It grows as more is found.
        for child in objects.nodes[index].children:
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


def choices_described(model: Model) -> str:
    functions = callable_functions(model.metadata.proto.object_graph_def)
    kinds = {"signatures": model.signatures, "functions, under `root`": functions}
    listed = [f"Its {kind}: {first_few([*map(repr, x)])}." for kind, x in kinds.items() if x]
    return " ".join(listed) or "It has no signature and no function either."
