"""New names for the functions of a GraphDef that clash with different ones in a library."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping

from ..schemas import protos
from .library import Definition, FunctionLibrary
from .overrides import GRADIENT_OP_TYPE, named_by_node

# In these attrs, the two halves of a function that TensorFlow has differentiated name each other.
_PARTNERS = ("forward_function_name", "backward_function_name")


def rename_clashing_functions(graph_def: protos.GraphDef, library: FunctionLibrary) -> None:
    """Change a GraphDef so that its functions can join the library. Equal ones stay shared."""
    functions, gradient_types = _clashes(graph_def.library, library)
    if not (functions or gradient_types):
        return
    # With a suffix that follows from the contents, a second import shares the first's functions.
    data = graph_def.library.SerializeToString(deterministic=True)
    suffix = hashlib.blake2b(data, digest_size=4).hexdigest()
    rename_functions(
        graph_def,
        {name: f"{name}_{suffix}" for name in functions},
        {name: f"{name}_{suffix}" for name in gradient_types},
    )


def _clashes(theirs: protos.FunctionDefLibrary, ours: FunctionLibrary) -> tuple[set[str], set[str]]:
    """The functions and the names of registered gradients that mean something else here."""
    links = {x.function_name: x.gradient_func for x in theirs.gradient}
    shared = {x.signature.name: x for x in theirs.function if x.signature.name in ours}
    functions = {
        name
        for name, function in shared.items()
        if ours.differs_from(function)
        or (name in links and ours.gradients.get(name, links[name]) != links[name])
    }
    uses = {name: {*Definition(x, ours).names_used, links.get(name)} for name, x in shared.items()}
    overrides = {name: set(map(named_by_node, x.node_def)) for name, x in shared.items()}
    while True:  # A function that reads the same is still another if it calls another.
        gradient_types = {
            entry.registered_op_type
            for entry in theirs.registered_gradients
            if (known := [x.name for x in ours.registered_gradients(entry.registered_op_type)])
            and (entry.gradient_func in functions or entry.gradient_func not in known)
        }
        more = {x for x in shared if uses[x] & functions or overrides[x] & gradient_types}
        if more <= functions:
            return functions, gradient_types
        functions |= more


def rename_functions(
    graph_def: protos.GraphDef, names: Mapping[str, str], gradient_types: Mapping[str, str]
) -> None:
    """Rename functions and registered gradients, wherever the GraphDef mentions them."""
    library = graph_def.library
    nodes = [*graph_def.node]
    for function in library.function:
        function.signature.name = names.get(function.signature.name, function.signature.name)
        nodes += function.node_def
        _rename_in_attrs(function.attr.values(), names)
        for attr in [function.attr[x] for x in _PARTNERS if x in function.attr]:
            if (partner := attr.s.decode(errors="replace")) in names:
                attr.s = names[partner].encode()
    for node in nodes:
        node.op = names.get(node.op, node.op)
        _rename_in_attrs(node.attr.values(), names)
        if (override := named_by_node(node)) and override in gradient_types:
            node.attr[GRADIENT_OP_TYPE].s = gradient_types[override].encode()
    for link in library.gradient:
        link.function_name = names.get(link.function_name, link.function_name)
        link.gradient_func = names.get(link.gradient_func, link.gradient_func)
    for entry in library.registered_gradients:
        entry.gradient_func = names.get(entry.gradient_func, entry.gradient_func)
        kind = entry.registered_op_type
        entry.registered_op_type = gradient_types.get(kind, kind)


def _rename_in_attrs(attrs: Iterable[protos.AttrValue], names: Mapping[str, str]) -> None:
    pending = list(attrs)
    for attr in pending:  # A function's own attrs may name functions.
        for function in [attr.func] if attr.HasField("func") else attr.list.func:
            function.name = names.get(function.name, function.name)
            pending += function.attr.values()
