"""The checks of a single node."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from ..function.bodies import body_of
from ..function.call_sizes import check_call_size
from ..graph.branching import BRANCHES, CALLS, LOOPS, check_signature
from ..graph.editing.regions import Regions
from ..graph.graph import Graph
from ..graph.library import SHAPE_HINT
from ..graph.nodes import check_name
from ..graph.operation import Operation
from ..graph.rewrites.layout import is_channels_first
from ..graph.versions import check_not_removed
from ..opdefs import registry
from ..opdefs.rules import check_result_sizes
from ..schemas import protos
from ..schemas.devices import LOCAL_TASK, parse_device
from ..schemas.errors import Error, ShapeError
from ..schemas.shapes import Shape
from ..schemas.tensors import check_expansion
from .frozen_refs import frozen_ref
from .ports import can_run
from .problems import Finding

CHANNELS_FIRST, NO_KERNEL = "channels-first", "no-kernel"
_LOCAL_CPU = parse_device(f"{LOCAL_TASK}/device:CPU:0")
_CUT_AWAY = "Correct or replace the node, or cut it away if the outputs do not need it."


def findings(graph: Graph, *, is_function: bool) -> Iterator[tuple[Operation, Finding]]:
    """List a node's problems.

    In a function, TensorFlow ignores colocation hints and recorded shapes.
    """
    regions = Regions(graph)
    faults = regions.faults()
    for op in graph:
        found = [None if is_function else frozen_ref(op, regions)]
        if op in faults and not found[0]:
            found.append(_fault(op, faults[op]))
        elif not op.defect:
            found += [_invalid(op, is_function), _bad_call(op), _no_kernel(op), _layout(op)]
        found += [_pin(op), _input_order(op)]
        if not is_function:
            found += [_colocation(op), None if op in faults else _stale_shapes(op)]
        yield from ((op, finding) for finding in found if finding)


def _fault(op: Operation, error: Error) -> Finding:
    if not (registry.find_spec(op.type) or op.type in op.graph.library):
        remedy = "Replace it or cut it away, or define it with opweave.register_op."
        return Finding("unknown-op", f"nothing defines the op {op.type!r}", remedy)
    kind = "shape-mismatch" if isinstance(error, ShapeError) else "invalid-node"
    return Finding(kind, f"{op.type} {error.message}", error.hint or _CUT_AWAY)


def _invalid(op: Operation, is_function: bool) -> Finding | None:
    """Find what loading tolerates but TensorFlow or a limit refuses."""
    try:
        if not is_function:
            check_name(op.name)
            check_not_removed(op.binding.spec, op.graph.versions.producer)
        if op.type == "Const" and not op.binding.is_template:
            (value := op.attrs["value"]).check()
            check_expansion(value.dtype, value.shape.sizes, value.stored_bytes)
        check_result_sizes([x.fact for x in op.outputs], [x.fact for x in op.inputs])
    except Error as error:
        return Finding("invalid-node", f"{op.type}: {error.message}", error.hint or _CUT_AWAY)
    return None


def _bad_call(op: Operation) -> Finding | None:
    given = [tensor.dtype.base for tensor in op.inputs][op.type in BRANCHES :]
    for function in op.binding.functions:
        if not function.name:
            continue  # An optional function that is not set.
        if not (function.definition or function.name in op.graph.library):
            message = f"{op.type} calls {function.name!r}, which is not in the library"
            return Finding("bad-call", message, "Export the graph again, with its functions.")
        try:
            body = body_of(function, op.graph.library)
        except Error:
            continue  # That is reported of the function itself.
        try:
            if op.type in CALLS | BRANCHES | LOOPS:
                is_test = function is op.attrs.get("cond")
                check_signature(
                    function, body, given, None if is_test else op.binding.output_dtypes
                )
                check_call_size(function.name, body)
        except Error as error:
            return Finding("bad-call", error.message, error.hint or _CUT_AWAY)
    return None


def _no_kernel(op: Operation) -> Finding | None:
    if op.binding.spec.is_function or can_run(op.type):
        return None
    remedy = "TensorFlow may run it. Here, cut it away or supply opweave.register_kernel."
    return Finding(NO_KERNEL, f"opweave has no kernel for {op.type}", remedy)


def _layout(op: Operation) -> Finding | None:
    if not is_channels_first(op):
        return None
    message = f"{op.type} is channels-first, which TensorFlow may refuse to run on a CPU"
    return Finding(CHANNELS_FIRST, message, "Transpose around a channels-last one.", lambda _: None)


def _pin(op: Operation) -> Finding | None:
    try:
        if not op.device or parse_device(op.device).matches(_LOCAL_CPU):
            return None
        message = f"it is pinned to {op.device!r}, which another machine may not have"
    except Error as error:
        message = error.message
    return Finding("device-pin", message, "Clear its device.", lambda x: x.ClearField("device"))


def _input_order(op: Operation) -> Finding | None:
    is_control = [text[:1] == "^" for text in op.source.input] if op.source else []
    if is_control == sorted(is_control):
        return None
    message = "it lists a control input before a data input"
    return Finding("input-order", message, "List the control inputs last.", _sort_inputs)


def _sort_inputs(node: protos.NodeDef) -> None:
    node.input[:] = sorted(node.input, key=lambda text: text[:1] == "^")


def _colocation(op: Operation) -> Finding | None:
    if "_class" not in op.attrs:
        return None
    entries = op.attrs["_class"] if type(op.attrs["_class"]) is tuple else ()
    partners = [x.removeprefix("loc:@") for x in entries if type(x) is str]
    if not (gone := [name for name in partners if name not in op.graph.nodes.by_name]):
        return None
    message = f"it is colocated with {gone[0]!r}, which is not in the graph"
    fix = functools.partial(_set_colocation, names=[x for x in partners if x not in gone])
    return Finding("stale-colocation", message, "Drop that hint.", fix)


def _set_colocation(node: protos.NodeDef, names: list[str]) -> None:
    node.attr["_class"].list.s[:] = [f"loc:@{name}".encode() for name in names]
    if not names:
        del node.attr["_class"]


def _stale_shapes(op: Operation) -> Finding | None:
    if op.source is None or SHAPE_HINT not in op.source.attr or op.defect:
        return None
    claimed = op.source.attr[SHAPE_HINT].list.shape
    try:
        if len(claimed) < len(op.outputs):
            raise ShapeError(f"it records shapes for {len(claimed)} of {len(op.outputs)} outputs")
        for tensor, proto in zip(op.outputs, claimed, strict=False):
            if not tensor.fact.shape.is_compatible_with(shape := Shape.from_proto(proto)):
                raise ShapeError(f"it records the shape {shape}, but gives {tensor.fact.shape}")
    except Error as error:
        return Finding("stale-shape", error.message, "Drop its recorded shapes.", _drop_shapes)
    return None


def _drop_shapes(node: protos.NodeDef) -> None:
    if SHAPE_HINT in node.attr:
        del node.attr[SHAPE_HINT]
