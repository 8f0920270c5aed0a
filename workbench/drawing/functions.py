"""Add a library's functions to an outline, and tie their arguments to their callers' tensors."""

from __future__ import annotations

from collections.abc import Sequence

from ...function.bodies import body_of
from ...graph.body import Body
from ...graph.branching import BRANCHES, CALLS, LOOPS
from ...graph.editing.regions import in_order
from ...graph.operation import Operation
from ...schemas.attrs import FunctionRef
from ...schemas.errors import Error
from . import nodes
from .items import ROOT
from .scopes import grouped, worth_lifting
from .tree import Result, Tree
from .wiring import Wiring

_MAX_UNREAD_SHOWN = 4


def add_functions(tree: Tree) -> None:
    ends = _fill(tree)
    # The arguments of a function that is in use do not name the callers that are not.
    bound = {name: list(callers) for name, callers in tree.callers.items()}
    if unused := sorted(set(tree.graph.library) - tree.functions.keys()):
        box = tree.add_scope(ROOT, "unused", "inlined or unused functions")
        for name, home in zip(unused, tree.homes(box, unused), strict=True):
            tree.add_function(home, FunctionRef(name))
        ends |= _fill(tree)
    for name, callers in tree.callers.items():
        for op, attr in callers:
            tree.items[tree.positions[op]].calls.append((attr, tree.functions[name]))
        for op, attr in bound.get(name, callers) if name in ends else ():
            _bind(tree, op, attr, *ends[name])


def _fill(tree: Tree) -> dict[str, tuple[list[int], list[int]]]:
    """Fill the functions' scopes, and return the positions of their arguments and results."""
    ends = {}
    while tree.unfilled:
        function = tree.unfilled.popleft()
        try:
            body = body_of(function, tree.graph.library)
        except Error:
            continue  # `check` says why, unless it is a generic function that nothing calls.
        ends[function.name] = _add_body(tree, function.name, body)
    return ends


def _add_body(tree: Tree, name: str, body: Body) -> tuple[list[int], list[int]]:
    scope, operations = tree.functions[name], in_order(body.graph)
    arguments = [tensor.op for tensor in body.inputs]
    hidden = nodes.embedded_nodes(operations, ())
    hidden |= nodes.trailing_identities(operations, (x.op for x in body.outputs))
    is_loop = any(op.type in LOOPS and attr == "body" for op, attr in tree.callers.get(name, ()))
    unchanged = _unchanged(body, hidden) if is_loop else set()
    hidden |= {op for op in arguments if _is_only_read(op, hidden)}

    used = [x for op in operations if op not in hidden for x in op.inputs]
    used += [x for index, x in enumerate(body.outputs) if index not in unchanged]
    read = hidden | {nodes.origin(tensor, hidden).op for tensor in used}
    unread = [op for op in arguments if op not in read]
    apart = hidden.union(unread if len(unread) > _MAX_UNREAD_SHOWN else ())
    shown = [op for op in operations if op not in apart]
    tree.add_members(scope, grouped(shown, worth_lifting([x for x in arguments if x not in apart])))
    if len(unread) > _MAX_UNREAD_SHOWN:
        tree.add_members(tree.add_scope(scope, "unread", "unread arguments"), grouped(unread))

    names = [x.name for x in tree.graph.library.get(name).function_def.signature.output_arg]
    names = names if len(names) == len(body.outputs) else [*map(str, range(len(body.outputs)))]
    pairs = zip(names, body.outputs, strict=True)
    results = tree.add_results(scope, [Result(key, x, nodes.described(x)) for key, x in pairs])
    handed_back = {x: arguments[index] for index, x in enumerate(results) if index in unchanged}
    Wiring(tree, operations, hidden, results, handed_back).connect(name)
    for op in arguments:
        tree.items[tree.positions[op]].type = "Argument"
        tree.items[tree.positions[op]].attrs = []
    return [tree.positions[op] for op in arguments], list(results)


def _unchanged(body: Body, hidden: set[Operation]) -> set[int]:
    identities = {op for op in hidden if op.type in nodes.IDENTITIES}
    pairs = enumerate(zip(body.inputs, body.outputs, strict=False))
    return {index for index, (given, x) in pairs if nodes.origin(x, identities) is given}


def _is_only_read(argument: Operation, hidden: set[Operation]) -> bool:
    readers = argument.outputs[0].consumers
    return hidden.issuperset(readers) and any(x.type == "ReadVariableOp" for x in readers)


def _bind(
    tree: Tree, op: Operation, attr: str, arguments: Sequence[int], results: Sequence[int]
) -> None:
    """Tell a function's arguments and results what they are to this caller."""
    caller = tree.positions[op]
    if op.type in CALLS | BRANCHES | LOOPS or op.binding.spec.is_function:
        given = zip(range(op.type in BRANCHES, len(op.inputs)), arguments, strict=False)
        returned = enumerate(() if attr == "cond" else results[: len(op.outputs)])
        for index, position in (*given, *returned):
            tree.items[position].bindings.append((caller, index))
