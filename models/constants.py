"""Make a private copy of a graph pass values where it passed variables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..function.bodies import body_of
from ..function.exporting import replace_functions
from ..function.inlining import simplify
from ..function.writing import prepared_function
from ..graph.body import Body
from ..graph.branching import BRANCHES, CALLS, LOOPS
from ..graph.builder import add_constant
from ..graph.library import FunctionLibrary
from ..graph.operation import GraphTensor, Operation
from ..graph.order import ASSIGNMENTS, ENTERS, MERGES, SWITCHES
from ..graph.overrides import GRADIENT_OP_TYPE, override_attrs
from ..graph.rewrites.draft import Options
from ..opdefs import registry
from ..opdefs.binding import bind_node, group
from ..opdefs.effects import Effect, effects_of
from ..opdefs.facts import Fact
from ..schemas import dtypes
from ..schemas.attrs import FunctionRef
from ..schemas.errors import FailedPreconditionError, UnimplementedError, import_extra
from ..schemas.providers import provider
from ..schemas.tensors import Literal

# Folding settles flags and shapes, and is kept from making the file larger.
SIMPLIFYING = Options(max_folded_bytes=1024)

_WITHOUT_INLINING = SIMPLIFYING._replace(inline=False)
_MAX_NESTING = 50
_PASSING = {"Identity", "IdentityN", "Switch", "Merge", "Enter", "Exit", "NextIteration"}
_READERS = {
    "ReadVariableOp": "Identity",
    "ResourceGather": "GatherV2",
    "ResourceGatherNd": "GatherNd",
    "VariableShape": "Shape",
    "_ReadVariablesOp": "IdentityN",
}
_QUESTIONS = {"VarIsInitializedOp", "IsVariableInitialized", "DisableCopyOnRead"}
_TABLE_LOOKUP = Effect.CREATES_TABLE | Effect.READS_TABLE
_ROUTING = SWITCHES | MERGES | ENTERS


def with_constants(body: Body, values: Mapping[Operation, Literal]) -> Body:
    """`body`, which is changed on the way, with a constant for each of these variable nodes."""
    for op, literal in values.items():
        become(op, "Const", (), value=literal, dtype=literal.dtype)
        _retype(op.outputs[0], Fact(literal.dtype, literal.shape))
    return _with_values(body, {op.outputs[0]: op.name for op in values}, ())


def _with_values(body: Body, standing: dict[GraphTensor, str], outer: tuple[Any, ...]) -> Body:
    """`standing` has the tensors that were a variable and are now its value, with its name.

    `outer` has the definitions of the functions that it lies in.
    """
    for op in body.operations():
        if op.defect:
            raise op.failure(op.defect)
        if effects_of(op.binding.spec) is Effect.WRITES_TABLE:
            raise _stateful(op, f"the table {op.inputs[0].op.name!r}")
        kinds = zip(op.inputs, op.binding.input_dtypes, strict=True)
        changed = [x for x, kind in kinds if x in standing and kind is not x.dtype]
        if op.binding.functions:
            _convert_call(op, standing, outer)
        elif changed:
            _convert(op, standing, standing[changed[0]])
    return simplify(_without_ordering_or_hints(body), _WITHOUT_INLINING)


def _convert(op: Operation, standing: dict[GraphTensor, str], variable: str) -> None:
    kind = op.type.removeprefix("Ref")
    if kind in ASSIGNMENTS and _origin(op.inputs[1]) is _origin(op.inputs[0]):
        # It writes back what was read, as the models that Keras exports from JAX do.
        kind, op.inputs = ("Identity", op.inputs[:1]) if op.outputs else ("NoOp", ())
    if kind == "NoOp":
        become(op, kind, ())
    elif kind in _PASSING:
        become(op, kind, op.inputs)
        sources = op.inputs if kind == "IdentityN" else op.inputs[:1] * (1 + (kind == "Switch"))
        for source, tensor in zip(sources, op.outputs, strict=False):
            if source in standing:
                standing[tensor] = standing[source]
                _retype(tensor, source.fact)
    elif kind == "ResourceGather":
        axis = add_constant(
            op.graph, Literal.of(op.attrs["batch_dims"]), f"{op.name}/axis", op.control_inputs
        )
        become(op, _READERS[kind], (*op.inputs, axis))
    elif kind in _READERS:
        become(op, _READERS[kind], op.inputs)
    elif kind in _QUESTIONS:
        op.control_inputs += (op.inputs[0].op,)
        become(op, "Const", (), value=Literal.of(True), dtype=dtypes.bool_)
    else:
        raise _stateful(op, f"the variable {variable!r}")


def _origin(tensor: GraphTensor) -> GraphTensor:
    """The tensor that has been passed on unchanged to become this one."""
    while True:
        op = tensor.op
        if op.type in ("Identity", "IdentityN", "StopGradient", "PreventGradient"):
            tensor = op.inputs[tensor.index]
        elif op.type == "Cast" and op.inputs[0].dtype is tensor.dtype:
            tensor = op.inputs[0]
        elif op.type == "XlaCallModule":
            import_extra("jax", "xla")
            passed = provider("stablehlo_passed_arguments")(op.binding)
            if tensor.index not in passed:
                return tensor
            tensor = op.inputs[passed[tensor.index]]
        else:
            return tensor


def _stateful(op: Operation, state: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"it changes {state}, in {op.type} {op.name!r}",
        hint="A frozen graph has no state to change. Use save_model to keep it.",
    )


def _convert_call(op: Operation, standing: dict[GraphTensor, str], outer: tuple[Any, ...]) -> None:
    arguments = op.inputs[1:] if op.type in BRANCHES else op.inputs
    variables = [standing[x] for x in arguments if x in standing]
    is_recursive = any(function.definition in outer for function in op.binding.functions)
    if op.type not in CALLS | BRANCHES | LOOPS or is_recursive or len(outer) > _MAX_NESTING:
        if variables:
            raise op.failure(UnimplementedError(f"takes {variables[0]!r}, and cannot be frozen"))
        return
    attrs = op.attrs
    callee = attrs["f"] if op.type in CALLS else None
    if link := callee and callee.definition.library.gradients.get(callee.name):
        if not variables:
            return
        # That function takes the variables. Under its name, the gradient is refused.
        op.binding = bind_node(op.binding.spec, {**attrs, GRADIENT_OP_TYPE: link})

    def converted(function: FunctionRef) -> FunctionRef:
        body = simplify(body_of(function, FunctionLibrary()), SIMPLIFYING)
        inner = {}
        for given, tensor in zip(arguments, body.inputs, strict=False):
            if given in standing and given.dtype is not tensor.dtype:
                inner[tensor] = standing[given]
                _retype(tensor, given.fact)
        result = _with_values(body, inner, (*outer, function.definition))
        if function is not attrs.get("cond"):
            for returned, tensor in zip(body.outputs, op.outputs, strict=False):
                if returned in inner:
                    standing[tensor] = inner[returned]
                    _retype(tensor, returned.fact)
        return prepared_function(function.name, result)

    replace_functions(op, converted)
    results: dict[str, Any] = {"Tout": tuple(x.dtype for x in op.outputs)}
    if attrs.get("output_shapes"):
        results["output_shapes"] = tuple(x.fact.shape for x in op.outputs)
    become(op, op.type, op.inputs, **results)


def _retype(tensor: GraphTensor, like: Fact) -> None:
    tensor.dtype, tensor.fact = like.dtype, Fact(like.dtype, like.shape)


def become(op: Operation, op_type: str, inputs: tuple[GraphTensor, ...], **given: Any) -> None:
    """Turn a node into another op. It keeps the attrs that both have, with its inputs' types."""
    spec = registry.get_spec(op_type)
    attrs = {k: v for k, v in {**op.attrs, **given}.items() if k in spec.attrs}
    attrs |= override_attrs(op.attrs) if op_type == op.type else {}
    layout = op.binding.input_layout if spec.has_list_input else (None,) * len(inputs)
    types = group([tensor.dtype.base for tensor in inputs], layout)
    for argument, dtype in zip(spec.op_def.input_arg, types, strict=True):
        if argument.type_list_attr:
            attrs[argument.type_list_attr] = tuple(dtype)
        elif argument.type_attr:
            attrs[argument.type_attr] = dtype[0] if argument.number_attr else dtype
    op.binding, op.type, op.inputs = bind_node(spec, attrs), op_type, inputs


def _without_ordering_or_hints(body: Body) -> Body:
    """Drop the control edges that only ordered reads, and the hints about devices and nodes."""
    observable: set[Operation] = set()  # Those with an effect, or that may not run.
    for op in body.operations():
        op.control_inputs = tuple(source for source in op.control_inputs if source in observable)
        has_effect = effects_of(op.binding.spec) not in _TABLE_LOOKUP
        is_observable = has_effect or op.type in _ROUTING or op.control_inputs
        if is_observable or any(tensor.op in observable for tensor in op.inputs):
            observable.add(op)
        op.device, declared = "", op.binding.spec.attrs
        if len(op.attrs) > len(declared):
            attrs = {name: op.attrs[name] for name in declared} | override_attrs(op.attrs)
            op.binding = bind_node(op.binding.spec, attrs)
    return body._replace(targets=tuple(op for op in body.targets if op in observable))
