"""A FunctionDef's nodes as a graph."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..graph import overrides
from ..graph.body import Body
from ..graph.builder import add_placeholder
from ..graph.graph import Graph
from ..graph.library import Definition, FunctionLibrary
from ..graph.operation import GraphTensor
from ..graph.records import Record, Reference, read_records
from ..graph.tolerant_import import add_records, is_of_unknown_type
from ..opdefs import registry
from ..opdefs.binding import Binding, bind_node, group
from ..opdefs.facts import Fact
from ..schemas import dtypes, protos
from ..schemas.attrs import AttrPlaceholder, Attrs, FunctionRef, attr_key
from ..schemas.errors import Error, InvalidArgumentError, did_you_mean
from ..schemas.shapes import SCALAR, UNKNOWN, Shape

_INDEX = re.compile("0|[1-9][0-9]{0,9}")


def definition_of(function: FunctionRef, library: FunctionLibrary) -> Definition:
    """Resolve a func attr to its Definition.

    Where a library holds a copy of it, that copy finds its callees among the library's.
    """
    own, held = function.definition, library.find(function.name)
    if own is None:
        return library.get(function.name)
    return held if held and (held is own or held.function_def is own.function_def) else own


def body_of(function: FunctionRef, library: FunctionLibrary) -> Body:
    """The body that a func attr stands for. It is shared, so do not change it."""
    definition = definition_of(function, library)
    if () in definition.bodies:  # It has no attrs of its own.
        return definition.bodies[()]
    spec = definition.spec  # Its failure names the function already.
    attrs = {k: v for k, v in function.attrs.items() if k in spec.attrs}
    try:
        binding = Binding(spec, attrs)
        key = tuple(attr_key(binding.attrs[name]) for name in spec.attrs)
        if key not in definition.bodies:
            body = definition.bodies.setdefault(key, _Reader(definition, binding).body())
            for op in filter(is_of_unknown_type, body.graph):
                registry.when_registered(op.type, definition, lambda stale: stale.bodies.clear())
    except Error as error:
        raise error.within(f"function {definition.name!r}") from None
    return definition.bodies[key]


class _Reader:
    def __init__(self, definition: Definition, binding: Binding) -> None:
        self.function_def, self.binding = definition.function_def, binding
        self.graph = Graph()
        self.graph.library = definition.library
        self.records = read_records(self.function_def.node_def)
        self.arguments: dict[str, list[GraphTensor]] = {}
        self._layouts: dict[str, dict[str, range] | None] = {}

    def body(self) -> Body:
        for name in self.records:
            self.graph.nodes.reserve(name)
        self._add_arguments()
        for record in self.records.values():
            record.attrs = _substituted(record.attrs, self.binding.attrs, record)
        for record in self.records.values():
            self._resolve_inputs(record)
            if overrides.CAPTURE_NAMES in record.attrs and record.type == "IdentityN":
                self._add_captures(record)
        add_records(self.graph, self.records)
        inputs = tuple(tensor for tensors in self.arguments.values() for tensor in tensors)
        return Body(self.graph, inputs, self._results(), self._targets())

    def _add_arguments(self) -> None:
        spec, signature = self.binding.spec, self.function_def.signature
        types = group(self.binding.input_dtypes, self.binding.input_layout)
        for index, (argument, given) in enumerate(zip(spec.inputs, types, strict=True)):
            if argument.name in self.arguments or argument.name in self.records:
                raise InvalidArgumentError(f"uses the name {argument.name!r} twice")
            if argument.is_list:
                facts = [Fact(dtype, UNKNOWN) for dtype in given]
            else:
                facts = [self._claimed(index, given, signature.input_arg[index])]
            self.arguments[argument.name] = [
                add_placeholder(self.graph, fact, argument.name) for fact in facts
            ]

    def _claimed(self, index: int, dtype: dtypes.DType, argument: protos.OpDef.ArgDef) -> Fact:
        """The shape and handle data that the file records for an argument.

        Plans do not rely on them.
        """
        attrs = (
            self.function_def.arg_attr[index].attr if index in self.function_def.arg_attr else {}
        )
        shapes = attrs["_output_shapes"].list.shape if "_output_shapes" in attrs else []
        try:
            if dtype.is_handle:
                held = [(x.dtype, Shape.from_proto(x.shape)) for x in argument.handle_data]
                return Fact(dtype, SCALAR, tuple(Fact(dtypes.as_dtype(t), s) for t, s in held))
            return Fact(dtype, Shape.from_proto(shapes[0]) if shapes else UNKNOWN)
        except Error:
            return Fact(dtype, UNKNOWN)

    def _resolve_inputs(self, record: Record) -> None:
        record.inputs = []
        for text in record.node.input:
            try:
                record.inputs += [] if text[:1] == "^" else self._references(text)
            except Error as error:
                record.defect = record.defect or error
        names = (self.arguments.get(name) for name in record.controls)
        record.controls = [
            name
            for control, tensors in zip(record.controls, list(names), strict=True)
            for name in ([control] if tensors is None else [x.op.name for x in tensors])
        ]

    def _add_captures(self, record: Record) -> None:
        """Make inputs of the tensors that a node's gradient captures, so that they stay with it."""
        attrs = dict(record.attrs)
        names, types = attrs.pop(overrides.CAPTURE_NAMES), attrs.pop(overrides.CAPTURE_TYPES, None)
        if not all(type(x) is tuple for x in (names, types, attrs.get("T"))):
            return
        references = []
        for name, _, index in (str(text).rpartition(":") for text in names):
            if self.arguments.get(name):
                references.append((self.arguments[name][0].op.name, 0))
            elif name in self.records and _INDEX.fullmatch(index):
                references.append((name, int(index)))
        if len(references) == len(names) == len(types):  # Otherwise only its gradient fails.
            record.inputs += references
            record.attrs = attrs | {"T": attrs["T"] + types, overrides.CAPTURES: len(names)}

    def _references(self, text: str) -> list[Reference]:
        """Resolve a reference in a function body: `x`, `x:0`, `node:out` or `node:out:0`."""
        name, *rest = text.split(":")
        if name in self.arguments and len(rest) < 2:
            whole: Sequence[GraphTensor | int] = self.arguments[name]
        elif name not in self.records:
            hint = did_you_mean(name, [*self.arguments, *self.records])
            raise InvalidArgumentError(f"{text!r} names no node or argument", hint=hint)
        elif (layout := self._layout(name)) is None:
            return [(name, 0)]  # That node has a defect of its own, and is met first.
        elif rest and rest[0] in layout:
            whole = layout[rest.pop(0)]
        else:
            forms = " or ".join(f"{name}:{output}:0" for output in layout)
            raise InvalidArgumentError(
                f"{text!r} names no output", hint=forms and f"Write {forms}."
            )
        if rest:
            index = rest[0]
            is_number = len(rest) == 1 and _INDEX.fullmatch(index)
            if not (is_number and int(index) < len(whole)):
                raise InvalidArgumentError(
                    f"{text!r} is not among that argument's {len(whole)} tensors"
                )
            whole = [whole[int(index)]]
        return [(name, x) if isinstance(x, int) else (x.op.name, 0) for x in whole]

    def _layout(self, name: str) -> dict[str, range] | None:
        """The flat indices of each of a node's output arguments."""
        if name not in self._layouts:
            record = self.records[name]
            try:
                binding = bind_node(self.graph.library.get_spec(record.type), record.attrs)
            except Error:
                self._layouts[name] = None
                return None
            layout, start = {}, 0
            for argument, length in zip(binding.spec.outputs, binding.output_layout, strict=True):
                layout[argument.name] = range(start, start + (1 if length is None else length))
                start = layout[argument.name].stop
            self._layouts[name] = layout
        return self._layouts[name]

    def _results(self) -> tuple[GraphTensor, ...]:
        tensors = []
        for argument in self.binding.spec.outputs:
            try:
                if argument.name not in self.function_def.ret:
                    raise InvalidArgumentError("has no entry in ret")
                references = self._references(self.function_def.ret[argument.name])
            except Error as error:
                raise error.within(f"result {argument.name!r}") from None
            tensors += [self.graph[name].outputs[index] for name, index in references]
        wanted = list(self.binding.output_dtypes)
        for tensor, dtype in zip(tensors, wanted, strict=False):
            if tensor.dtype is dtypes.invalid:
                tensor.dtype = tensor.fact.dtype = dtype
        if (actual := [tensor.dtype.base for tensor in tensors]) != wanted:
            raise InvalidArgumentError(f"declares the results {wanted}, but returns {actual}")
        return tuple(tensors)

    def _targets(self) -> tuple[Any, ...]:
        control_ret = self.function_def.control_ret
        names = [control_ret.get(x, "") for x in self.function_def.signature.control_output]
        for output, name in zip(self.function_def.signature.control_output, names, strict=True):
            if name not in self.records:
                raise InvalidArgumentError(f"its control output {output!r} names no node")
        if not names:  # Functions from before control outputs rely on every stateful node running.
            return tuple(op for op in self.graph if op.binding.spec.is_stateful and not op.defect)
        return tuple(self.graph[name] for name in names)


def _substituted(attrs: Attrs, values: Mapping[str, Any], record: Record) -> dict[str, Any]:
    def substitute(value: Any) -> Any:
        if type(value) is AttrPlaceholder:
            if value.name not in values:
                problem = f"uses the attr ${value.name}, which its function does not have"
                record.defect = InvalidArgumentError(problem)
            return values.get(value.name, value)
        if type(value) is FunctionRef and value.attrs:
            return FunctionRef(value.name, _substituted(value.attrs, values, record))
        return tuple(map(substitute, value)) if type(value) is tuple else value

    return {name: substitute(value) for name, value in attrs.items()}
