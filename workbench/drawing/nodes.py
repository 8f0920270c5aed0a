"""Describe a graph's nodes, and decide which of them need no box of their own."""

from __future__ import annotations

import functools
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from ...graph.editing.roles import FEEDABLE
from ...graph.operation import GraphTensor, Operation
from ...graph.order import ENTERS, EXITS, MERGES, NEXT_ITERATIONS, SWITCHES, VARIABLES
from ...opdefs.effects import Effect, is_known_to
from ...schemas.attrs import FunctionRef
from ...schemas.errors import Error
from ...schemas.shapes import Shape
from ...schemas.tensors import Literal
from .items import Item, as_text

TIMES = "\N{MULTIPLICATION SIGN}"
IDENTITIES = frozenset({"Identity", "IdentityN"})
_MAX_VALUES_SHOWN = 8
_ROLES = {
    "input": "|".join(sorted(FEEDABLE)),
    "state": "|".join(sorted({*VARIABLES, "Const"})),
    "flow": "|".join(sorted({*SWITCHES, *MERGES, *ENTERS, *EXITS, *NEXT_ITERATIONS, "LoopCond"})),
    "layer": r".*(Conv[23]?[Dd]|MatMul|Einsum|LSTM|GRU|RNN|FFT).*|Conv|ResourceGather.*",
    "activation": r"(Leaky)?Relu6?|Elu|Selu|Sigmoid|Tanh|Erfc?|(Log)?Softmax|Softplus|Softsign",
    "pooling": r".*(Pool|Norm|Resize).*|LRN|Mean|Sum|Max|Min|Prod|ArgM(ax|in)|TopK.*",
    "shaping": r"ShapeN?|Size|Rank|Reshape|Squeeze|ExpandDims|Transpose|(Un)?[Pp]ack|Concat(V2)?"
    r"|(Strided)?Slice|SplitV?|Tile|(Mirror)?Pad(V2)?|Cast|IdentityN?|BroadcastTo|Fill|Range",
}


def describe(op: Operation, item: Item) -> None:
    """Fill in what an item says of its node, apart from its links to other items."""
    spec = op.binding.spec
    item.type = as_text(op.type)
    item.role = "call" if op.binding.functions or spec.is_function else _role(op.type)
    item.outputs = [described(tensor) for tensor in op.outputs]
    attrs = sorted(x for x in op.attrs.items() if x[0] != "_output_shapes")
    item.attrs = [(as_text(name), as_text(_attr(value))) for name, value in attrs]
    item.attrs += [("device", as_text(op.device))] if op.device else []
    item.forwards = op.type in IDENTITIES or op.type in ENTERS or op.type == "ReadVariableOp"
    item.writes = writes_variables(op)
    if op.type == "Const" and isinstance(value := op.attrs.get("value"), Literal):
        item.value = as_text(_values(value))


def writes_variables(op: Operation) -> bool:
    may_write = op.binding.spec.is_stateful or any(x.dtype.is_ref for x in op.inputs)
    return may_write and is_known_to(op.binding.spec, Effect.WRITES_VARIABLE)


def callees(op: Operation) -> Iterator[tuple[str, FunctionRef]]:
    """The functions that a node names, each with its attr. That is empty for a plain call."""
    spec = op.binding.spec
    if spec.is_function:
        yield "", FunctionRef(op.type, {x: op.attrs[x] for x in spec.attrs if x in op.attrs})
    for attr in spec.attrs if op.binding.functions else ():
        if isinstance(value := op.attrs.get(attr), FunctionRef):
            yield "" if attr == "f" else attr, value
        elif type(value) is tuple:
            listed = enumerate(value)
            yield from ((f"{attr}[{i}]", x) for i, x in listed if isinstance(x, FunctionRef))


def op_of(source: GraphTensor | Operation) -> Operation:
    return source if isinstance(source, Operation) else source.op


def origin(tensor: GraphTensor, hidden: Container[Operation]) -> GraphTensor:
    """Follow a tensor back through the hidden nodes that only pass it on."""
    while tensor.op in hidden and tensor.op.inputs:
        tensor = tensor.op.inputs[tensor.index]
    return tensor


@functools.lru_cache(maxsize=1024)
def _role(op_type: str) -> str:
    return next((x for x, types in _ROLES.items() if re.fullmatch(types, op_type[:100])), "op")


def embedded_nodes(operations: Sequence[Operation], kept: Container[Operation]) -> set[Operation]:
    """Constants and the reads of variables, which are shown inside the nodes that use them."""
    found: set[Operation] = set()
    for op in operations:
        if op.defect or op in kept or not op.outputs or not op.outputs[0].consumers:
            continue
        source = op.inputs[0].op if op.inputs else op
        is_stored = source in found or source.type in VARIABLES or _is_handle_argument(source)
        if op.type == "Const" or (op.type in ("Identity", "ReadVariableOp") and is_stored):
            found.add(op)
    return found


def trailing_identities(
    operations: Sequence[Operation], results: Iterable[Operation], kept: Container[Operation] = ()
) -> set[Operation]:
    """The identities that only hand tensors on to the results, whose boxes stand for them."""
    found: set[Operation] = set()
    ends = set(results)
    for op in reversed(operations):
        if op.type in IDENTITIES and not op.defect and op not in kept:
            readers = [reader for tensor in op.outputs for reader in tensor.consumers]
            if (readers or op in ends) and found.issuperset(readers):
                found.add(op)
    return found


def _is_handle_argument(op: Operation) -> bool:
    return op.type == "Placeholder" and not op.defect and op.outputs[0].dtype == "resource"


def _held(tensor: GraphTensor) -> tuple[Any, Shape]:
    """A tensor's dtype and shape, or for a variable's handle, those of the variable."""
    if tensor.dtype == "resource" and len(contents := tensor.fact.contents or ()) == 1:
        return contents[0].dtype, contents[0].shape
    return tensor.dtype.base, tensor.shape


def described(tensor: GraphTensor, hint: Shape | None = None) -> str:
    dtype, shape = _held(tensor)
    if hint is not None and not tensor.dtype.is_handle and shape.is_compatible_with(hint):
        shape = shape.merge_with(hint)
    text = str(dtype) if dtype.is_handle else f"{dtype}{shape}"
    return as_text(text if dtype is tensor.dtype.base else f"resource of {text}")


def sizes(tensor: GraphTensor) -> str:
    dtype, shape = _held(tensor)
    if shape.dims is None or dtype.is_handle:
        return ""
    return TIMES.join("?" if size is None else str(size) for size in shape.dims) or "scalar"


def parameter_count(tensor: GraphTensor) -> int:
    """The size of a constant or a variable, if it looks like weights."""
    dtype, shape = _held(tensor)
    is_weight = dtype.is_floating or dtype.is_complex or dtype.is_quantized
    return (shape.size or 0) if is_weight and shape.rank else 0


def _values(literal: Literal) -> str:
    try:
        is_small = (literal.shape.size or 0) <= _MAX_VALUES_SHOWN
        return " ".join(str(literal.array).split()) if is_small else ""
    except Error:
        return ""


def _attr(value: Any) -> str:
    if type(value) is tuple:
        return f"[{', '.join(map(_attr, value))}]"
    if isinstance(value, FunctionRef):
        attrs = ", ".join(f"{name}={_attr(value.attrs[name])}" for name in sorted(value.attrs))
        return f"{value.name}({attrs})" if attrs else value.name
    if isinstance(value, Literal):
        return " = ".join(filter(None, [f"{value.dtype}{value.shape}", _values(value)]))
    return str(value)
