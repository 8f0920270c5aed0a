"""Find every problem of a model at once, and mend those that have one right remedy."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator

from ..function.editing import apply_rewrites
from ..graph.editing.regions import downstream_of
from ..graph.export import outline_of
from ..graph.graph import Graph
from ..graph.library import SHAPE_HINT, functions_reached
from ..graph.operation import GraphTensor, Operation
from ..graph.order import VARIABLES
from ..graph.rewrites.layout import use_channels_last
from ..graph.tolerant_import import reloaded
from ..models.entry_points import callable_functions, named_traces
from ..models.model import Model
from ..models.signatures import flat_names
from ..models.state import failure_of
from ..models.traces import traces_of
from ..opdefs.effects import Effect, has_only
from ..schemas import protos
from ..schemas.dtypes import as_dtype
from ..schemas.errors import Error
from ..schemas.messages import as_message
from ..schemas.shapes import Shape
from .node_checks import CHANNELS_FIRST, NO_KERNEL, findings
from .ports import Source, as_model, flat_keys, function_bodies
from .problems import Finding, Problem

_MAX_ROUNDS = 16


def check(source: Source) -> list[Problem]:
    """Whatever would keep the model from loading in TensorFlow, or from running there or here."""
    model = as_model(source)
    graph = model.graph
    is_needed = _test_of_need(model)
    problems = [
        Problem(x.kind, op.name, x.message, x.remedy, x.fix is not None, function)
        for function, op, x in _all_findings(graph)
        if x.kind != NO_KERNEL or is_needed(function, op)
    ]
    for definition, body in function_bodies(graph):
        if isinstance(body, Error):
            remedy = body.hint or "Export the graph again."
            problems.append(
                Problem("invalid-function", None, body.message, remedy, False, definition.name)
            )
    try:
        graph.versions.check_readable()
    except Error as error:
        problems.append(Problem("version", None, error.message, "Export it from an older release."))
    return [
        *problems,
        *_signature_problems(model),
        *_function_problems(model),
        *_state_problems(model),
    ]


def _test_of_need(model: Model) -> Callable[[str | None, Operation], bool]:
    """Whether a signature needs a node, or in a model that has none, a saved function.

    What only training would run need have no kernel.
    """
    try:
        needed = {op for x in model.signatures.values() for op in x.body().operations()}
    except Error:
        needed = set()
    called = functions_reached(model.graph, needed)
    if not model.signatures:
        traces = named_traces(model.metadata.proto.object_graph_def).values()
        called = model.graph.library.reachable(trace.name for trace in traces)
    return lambda function, op: not (needed or called) or op in needed or function in called


def _all_findings(graph: Graph) -> Iterator[tuple[str | None, Operation, Finding]]:
    yield from ((None, op, finding) for op, finding in findings(graph, is_function=False))
    for definition, body in function_bodies(graph):
        if body and not isinstance(body, Error):
            yield from ((definition.name, *x) for x in findings(body.graph, is_function=True))


def _signature_problems(model: Model) -> Iterator[Problem]:
    graph, stored = model.graph, model.metadata.proto.signature_def
    for name, signature in model.signatures.items():
        for side in ("inputs", "outputs"):
            infos = getattr(stored[name], side) if name in stored else {}
            for key, tensor in flat_keys(getattr(signature, side)).items():
                subject = f"{key!r} of the signature {name!r}"
                if tensor not in graph:
                    message = f"{subject} is {tensor!r}, which is not in the graph"
                    yield Problem("signature", None, message, "Set it with Model.add_signature.")
                elif key in infos and (claim := _false_claim(infos[key], graph[tensor])):
                    message = f"{subject} is said to be {claim}, but is {graph[tensor].describe()}"
                    remedy = "Describe it as the graph has it."
                    yield Problem("signature", graph[tensor].op.name, message, remedy, True)


def _function_problems(model: Model) -> Iterator[Problem]:
    objects = model.metadata.proto.object_graph_def
    functions = callable_functions(objects)
    if objects.nodes and not (functions or model.signatures):
        message = "it has no signature, and no function with a trace: there is nothing to call"
        remedy = "Export it with signatures, or give its functions an input_signature."
        yield Problem("signature", None, message, remedy)
    for path, index in functions.items():
        try:
            for trace in traces_of(objects.nodes[index], objects):
                model.graph.library.get(trace.name)
        except Error as error:
            message = f"the saved function {path!r}: {error.message}"
            yield Problem("invalid-function", None, message, "Export the model again.")


def _false_claim(info: protos.TensorInfo, tensor: GraphTensor | Operation) -> str:
    if isinstance(tensor, Operation) or tensor.op.defect or not info.HasField("tensor_shape"):
        return ""
    try:
        dtype, shape = as_dtype(info.dtype).base, Shape.from_proto(info.tensor_shape)
    except Error as error:
        return f"something invalid ({error.message})"
    is_true = dtype is tensor.dtype.base and shape.is_compatible_with(tensor.fact.shape)
    return "" if is_true else f"{dtype}{shape}"


def _state_problems(model: Model) -> Iterator[Problem]:
    graph, metadata = model.graph, model.metadata
    variables = [op for op in graph if op.type in VARIABLES and not op.defect]
    for op in graph:
        if op.type in ("HashTable", "HashTableV2") and _is_only_read(op):
            remedy = "Keep its initializer when pruning, as opweave's prune and freeze do."
            yield Problem("no-value", op.name, "nothing fills this lookup table", remedy)
    if metadata.file is None:
        for op in variables:
            if _is_only_read(op):
                remedy = "Freeze the checkpoint or the SavedModel that this graph came from."
                yield Problem("no-value", op.name, "nothing gives this variable a value", remedy)
        return
    if variables and not metadata.has_checkpoint:
        message = f"it has variables, but there is no checkpoint at {metadata.checkpoint!r}"
        yield Problem("no-value", None, message, "Copy the model with all its files.")
        return
    failures: dict[str | None, Error]
    try:
        with model.session(backend="numpy") as session:
            failures = {op.name: x for op in graph if (x := failure_of(session, op))}
    except Error as error:
        failures = {None: error}
    for node, failure in failures.items():
        remedy = failure.hint or "Copy the model with all its files, or mend that node."
        yield Problem("no-value", node, failure.message, remedy)


def _is_only_read(op: Operation) -> bool:
    """Another node may share its state by name, and any other reader might write to it."""
    consumers = op.outputs[0].consumers
    reads = Effect.READS_VARIABLE | Effect.READS_TABLE
    readers = [x for x in consumers if x.type == "Identity" or has_only(x.binding.spec, reads)]
    if op.defect or not consumers or len(readers) < len(consumers):
        return False
    if any(x.outputs[0].dtype.is_handle for x in consumers if x.outputs):
        return False
    name = op.attrs["shared_name"]
    return not name or not any(
        x is not op and x.type == op.type and x.attrs.get("shared_name") == name for x in op.graph
    )


def fix(source: Source) -> Model:
    """A copy without the problems that `check` calls fixable. It gives the same results.

    Those are ref ops on frozen variables, stale colocation hints and shapes, device pins,
    channels-first ops, the order of inputs, and signatures that misdescribe their tensors.
    """
    model = as_model(source)
    graph = repaired(model.graph)
    if any(finding.kind == CHANNELS_FIRST for _, _, finding in _all_findings(graph)):
        graph = apply_rewrites(graph, [use_channels_last])
    result = model.with_graph(graph)
    if any(problem.is_fixable for problem in _signature_problems(result)):
        result.metadata = copy.copy(model.metadata)
        result.metadata.proto = as_message(protos.MetaGraphDef, model.metadata.proto)
        for name, signature in result.signatures.items():
            if all(
                x in graph for x in flat_names(signature.inputs) + flat_names(signature.outputs)
            ):
                result.metadata.proto.signature_def[name].CopyFrom(signature.as_proto())
    return result


def repaired(graph: Graph) -> Graph:
    """With every fix that adds no node. One can bring the next to light, so it goes in rounds."""
    for _ in range(_MAX_ROUNDS):
        fixes = [x for x in _all_findings(graph) if x[2].fix and x[2].kind != CHANNELS_FIRST]
        if not fixes:
            break
        graph_def = (outline := outline_of(graph)).graph_def
        holders: dict[str | None, Iterable[protos.NodeDef]] = {None: graph_def.node}
        holders.update((x.signature.name, x.node_def) for x in graph_def.library.function)
        nodes = {(name, node.name): node for name, held in holders.items() for node in held}
        for function, op, finding in fixes:
            if finding.fix:
                finding.fix(nodes[function, op.name])
        # What was worked out from a wrong shape is no more to be trusted.
        for op in downstream_of(op for _, op, finding in fixes if finding.kind == "stale-shape"):
            if SHAPE_HINT in nodes[None, op.name].attr:
                del nodes[None, op.name].attr[SHAPE_HINT]
        graph = reloaded(outline, graph)
    return graph
