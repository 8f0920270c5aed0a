"""`Graph.import_graph_def`: any defect refuses the whole GraphDef."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ..opdefs.binding import Binding, bind_node
from ..opdefs.facts import Fact
from ..opdefs.failures import node_failure
from ..opdefs.rules import infer
from ..schemas import protos
from ..schemas.attrs import check_kind
from ..schemas.dtypes import DType
from ..schemas.errors import Error, InvalidArgumentError
from ..schemas.messages import as_message
from ..schemas.shapes import UNKNOWN
from .edits import COLOCATION
from .export import unread_fields
from .nodes import check_name
from .operation import GraphTensor, Operation
from .records import CONTROL, Record, Reference, in_building_order, parse_reference, read_records
from .versions import Versions, check_not_removed, has_ambiguous_shape
from .wiring import find_node, find_output, input_facts, missing_node

if TYPE_CHECKING:
    from .graph import Graph


_Inputs: TypeAlias = tuple[tuple[GraphTensor, ...], list[Fact]]


class Options(NamedTuple):
    prefix: str
    input_map: Mapping[str, Any]
    return_elements: Sequence[str]
    control_inputs: tuple[Operation, ...]
    uniquify_names: bool
    uniquify_prefix: bool
    default_device: str
    validate_colocation: bool


class ImportResult(NamedTuple):
    """What `Graph.import_graph_def` returns."""

    elements: list[Any]
    """The tensors and operations that `return_elements` named, in that order."""
    unused_input_map_keys: list[str]
    """The keys of `input_map` that name nothing in the GraphDef."""


def import_graph_def(graph: Graph, source: Any, options: Options) -> ImportResult:
    graph_def = as_message(protos.GraphDef, source)
    versions = Versions.from_proto(graph_def.versions)
    versions.check_readable()
    graph.library.add_proto(graph_def.library)
    importer = _Importer(graph, read_records(graph_def.node), options, versions.producer)
    importer.build_all()
    elements = [importer.element(name) for name in options.return_elements]
    unused = [key for key in options.input_map if not importer.holds(parse_reference(key))]
    if not len(graph) and not options.prefix:  # Those fields may refer to the whole by its names.
        graph.unread_fields = unread_fields(graph_def)
    for name in importer.records:
        graph.nodes.add(importer.ops[name])
    graph.versions = graph.versions.joined_with(versions)
    return ImportResult(elements, unused)


def extend(graph: Graph, source: Any) -> None:
    graph_def = as_message(protos.GraphDef, source)
    existing = graph.nodes.by_name
    read = {text: parse_reference(text) for node in graph_def.node for text in node.input}
    input_map = {
        text: existing[name] if index == CONTROL else find_output(existing, (name, index))
        for text, (name, index) in read.items()
        if name in existing
    }
    import_graph_def(graph, graph_def, Options("", input_map, (), (), False, False, "", False))


class _Importer:
    def __init__(
        self, graph: Graph, records: dict[str, Record], options: Options, producer: int
    ) -> None:
        self.graph, self.records, self.options, self.producer = graph, records, options, producer
        self.names = _new_names(graph, records, options)
        self.mapped = _checked_input_map(graph, options.input_map)
        self.ops: dict[str, Operation] = {}
        self._bindings: dict[tuple[str, DType], Binding] = {}

    def build_all(self) -> None:
        looped = []
        try:
            for record in in_building_order(self.records):
                op = self.ops[record.name] = self._build(record)
                if len(op.inputs) != len(record.inputs):
                    looped.append(record)
            for record in looped:
                op = self.ops[record.name]
                op.inputs = tuple(map(self._tensor, record.inputs))
                op.binding.check_inputs([tensor.dtype for tensor in op.inputs])
        except Exception as exception:
            raise self._failure(exception, record) from exception.__cause__

    def element(self, text: str) -> GraphTensor | Operation:
        try:
            if text in self.ops or ":" not in text:
                return find_node(self.ops, text.removeprefix("^"))
            return self._tensor(parse_reference(text))
        except Error as error:
            raise error.within(f"return element {text!r}") from None

    def holds(self, reference: Reference) -> bool:
        name, index = reference
        return name in self.ops and index < len(self.ops[name].outputs)

    def _build(self, record: Record) -> Operation:
        if record.defect:
            raise record.defect
        if not record.type:
            raise InvalidArgumentError("has no op type")
        if record.is_misordered:
            raise InvalidArgumentError("lists a data input after a control input")
        attrs = record.attrs
        claimed_shapes = attrs.pop("_output_shapes", None)
        if len(attrs) == 1 and type(attrs.get("T")) is DType:
            key = record.type, attrs["T"]
            binding = self._bindings.get(key) or self._bindings.setdefault(key, self._bind(record))
        else:
            binding = self._bind(record)
        inputs, given = self._sound_inputs(record, binding) or self._inputs(record, binding)
        facts = infer(binding, given)
        if not given and has_ambiguous_shape(binding, self.producer):
            facts[0].shape = UNKNOWN
        if claimed_shapes is not None:
            _merge_shapes(facts, check_kind(claimed_shapes, "list(shape)"))
        if record.type == "Const" and not binding.is_template:
            binding.attrs["value"].check()
        op = Operation(
            self.graph,
            self.names[record.name],
            binding,
            inputs,
            facts,
            self._controls(record) if record.controls or self.options.control_inputs else (),
            record.node.device or self.options.default_device,
        )
        op.source = record.node
        return op

    def _bind(self, record: Record) -> Binding:
        spec, attrs = self.graph.library.get_spec(record.type), record.attrs
        check_not_removed(spec, self.producer)
        if COLOCATION in attrs:
            entries = check_kind(attrs[COLOCATION], "list(string)")
            attrs[COLOCATION] = tuple(map(self._colocation, entries))
        return bind_node(spec, attrs)

    def _sound_inputs(self, record: Record, binding: Binding) -> _Inputs | None:
        """The quick way, for inputs that are all there and of exactly the right types."""
        wanted = binding.input_dtypes
        if self.mapped or len(wanted) != len(record.inputs):
            return None
        tensors, facts = [], list[Fact]()
        for name, index in record.inputs:
            op = self.ops.get(name)
            if op is None or index >= len(op.outputs):
                return None
            tensor = op.outputs[index]
            if tensor.dtype is not wanted[len(facts)]:
                return None
            tensors.append(tensor)
            facts.append(tensor.fact)
        return tuple(tensors), facts

    def _inputs(self, record: Record, binding: Binding) -> _Inputs:
        """Back edges are left out of the tensors."""
        inputs = [None if self._is_later(x) else self._tensor(x) for x in record.inputs]
        return tuple([x for x in inputs if x is not None]), input_facts(binding, inputs)

    def _is_later(self, reference: Reference) -> bool:
        name = reference[0]
        return name not in self.ops and name in self.records and reference not in self.mapped

    def _tensor(self, reference: Reference) -> GraphTensor:
        if reference in self.mapped:
            return self.mapped[reference]
        return find_output(self.ops, reference)

    def _controls(self, record: Record) -> tuple[Operation, ...]:
        references = [(name, CONTROL) for name in record.controls]
        controls = [self.mapped.get(x) or find_node(self.ops, x[0]) for x in references]
        if all(reference in self.mapped for reference in record.inputs + references):
            controls += self.options.control_inputs  # No imported node passes them on to this one.
        return tuple(dict.fromkeys(controls))

    def _colocation(self, entry: str) -> str:
        name = entry.removeprefix("loc:@")
        if name == entry:
            return entry
        if name not in self.records and self.options.validate_colocation:
            raise missing_node(name, self.records).within("its colocation hint")
        return f"loc:@{self.names.get(name, name)}"

    def _failure(self, exception: Exception, record: Record) -> Error:
        known = [x for x in record.inputs if x in self.mapped or self.holds(x)]
        inputs = [(f"input {record.inputs.index(x)}", self._tensor(x).describe()) for x in known]
        return node_failure(exception, record.type or "node", record.name, inputs)


def _merge_shapes(facts: Sequence[Fact], shapes: Sequence[Any]) -> None:
    if len(shapes) < len(facts):
        raise InvalidArgumentError(f"_output_shapes lists {len(shapes)} of {len(facts)} outputs")
    for fact, shape in zip(facts, shapes, strict=False):
        fact.shape = fact.shape.merge_with(shape, "shapes from inference and from _output_shapes")


def _checked_input_map(graph: Graph, input_map: Mapping[str, Any]) -> dict[Reference, Any]:
    mapped = {}
    for key, target in input_map.items():
        reference = parse_reference(key)
        kind, wanted = ("an operation", Operation) if key[:1] == "^" else ("a tensor", GraphTensor)
        if not isinstance(target, wanted) or getattr(target, "graph", None) is not graph:
            raise InvalidArgumentError(
                f"input_map must map {key!r} to {kind} of this graph, not to {target!r}"
            )
        mapped[reference] = target
    return mapped


def _new_names(graph: Graph, records: Mapping[str, Record], options: Options) -> dict[str, str]:
    for name in records:
        check_name(name)
    existing = graph.nodes.by_name
    in_use = _names_and_scopes(existing)
    if prefix := options.prefix.removesuffix("/") or options.prefix:
        check_name(prefix)
        if options.uniquify_prefix and prefix in in_use:
            prefix = _first_free(prefix, in_use)
        prefix += "/"
    names = {name: prefix + name for name in records}
    clashes = [name for name in records if names[name] in (existing if prefix else in_use)]
    if clashes and not options.uniquify_names:
        raise InvalidArgumentError(
            f"the graph already uses the name {names[clashes[0]]!r}",
            hint="Pass a prefix, or uniquify_names=True.",
        )
    if clashes:
        in_use |= _names_and_scopes(names.values())
    for name in clashes:
        names[name] = _first_free(names[name], in_use)
        in_use.add(names[name])
    return names


def _names_and_scopes(names: Iterable[str]) -> set[str]:
    found = set()
    for name in names:
        while name and name not in found:
            found.add(name)
            name = name.rpartition("/")[0]
    return found


def _first_free(name: str, in_use: set[str]) -> str:
    return next(free for n in range(1, len(in_use) + 2) if (free := f"{name}_{n}") not in in_use)
