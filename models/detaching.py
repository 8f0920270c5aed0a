"""Copies of a loaded model's functions that can be mixed with those of any other model."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from ..function.library_function import check_may_wrap
from ..graph.graph import Graph
from ..graph.library import Definition, FunctionLibrary
from ..graph.renaming import rename_functions
from ..schemas import protos


def detached(graph: Graph, names: Iterable[str]) -> dict[str, Definition]:
    """For each of the graph's functions of these names, a copy whose name follows from its content.

    TensorFlow numbers the functions of each process from 1, so different models share names.
    """
    reached = {name for name in graph.library.reachable(names) if name in graph.library}
    part, graph_def = FunctionLibrary(), protos.GraphDef()
    part.copy_from(graph.library, reached)
    part.write_to(graph_def.library)
    gradients = graph_def.library.registered_gradients
    for index in reversed(range(len(gradients))):
        if gradients[index].gradient_func not in reached:
            del gradients[index]
    data = graph_def.SerializeToString(deterministic=True)
    suffix = hashlib.blake2b(data, digest_size=6).hexdigest()
    renamed = {name: f"{name}_{suffix}" for name in reached}
    kinds = {x.registered_op_type: f"{x.registered_op_type}_{suffix}" for x in gradients}
    rename_functions(graph_def, renamed, kinds)
    library = FunctionLibrary()
    library.add_proto(graph_def.library, tolerant=True)
    copies = {name: library.get(new) for name, new in renamed.items()}
    if copies:
        check_may_wrap(next(iter(copies.values())), graph)  # It looks at the whole library.
    return copies
