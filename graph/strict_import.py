"""The strict import policy, for `Graph.import_graph_def`: any fault refuses the whole GraphDef."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..opdefs.binding import Binding
from ..schemas import protos
from ..schemas.attrs import check_kind
from ..schemas.errors import Error, InvalidArgumentError
from ..schemas.messages import as_message
from .edits import COLOCATION
from .export import unread_fields
from .importer import Importer, missing_node, missing_output
from .library import SHAPE_HINT
from .nodes import check_name
from .operation import GraphTensor, Operation
from .records import CONTROL, Record, Reference, parse_reference, read_records
from .renaming import rename_clashing_functions
from .versions import Versions, check_not_removed

if TYPE_CHECKING:
    from .graph import Graph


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
    if options.uniquify_names or options.uniquify_prefix:
        rename_clashing_functions(graph_def, graph.library)
    graph.library.add_proto(graph_def.library)
    importer = _StrictImporter(graph, read_records(graph_def.node), options, versions.producer)
    is_whole = not len(graph) and not options.prefix
    importer.run()
    elements = [importer.element(name) for name in options.return_elements]
    unused = [key for key in options.input_map if not importer.holds(parse_reference(key))]
    if is_whole:  # These fields may refer to the nodes by their names.
        graph.unread_fields = unread_fields(graph_def)
    graph.versions = graph.versions.joined_with(versions)
    return ImportResult(elements, unused)


def extend(graph: Graph, source: Any) -> None:
    graph_def = as_message(protos.GraphDef, source)
    existing = graph.nodes.by_name
    read = {text: parse_reference(text) for node in graph_def.node for text in node.input}
    input_map = {text: _find(existing, x) for text, x in read.items() if x[0] in existing}
    import_graph_def(graph, graph_def, Options("", input_map, (), (), False, False, "", False))


class _StrictImporter(Importer):
    is_strict = True

    def __init__(
        self, graph: Graph, records: dict[str, Record], options: Options, producer: int
    ) -> None:
        super().__init__(graph, records, producer)
        self.options, self.names = options, _new_names(graph, records, options)
        self.input_map = _checked_input_map(graph, options.input_map)
        self._recorded_shapes = {
            name: x.attrs.pop(SHAPE_HINT) for name, x in records.items() if SHAPE_HINT in x.attrs
        }

    def bind(self, record: Record, inputs: Sequence[GraphTensor | None]) -> Binding:
        if not record.type:
            raise InvalidArgumentError("has no op type")
        spec, attrs = self.graph.library.get_spec(record.type), record.attrs
        check_not_removed(spec, self.producer)
        if COLOCATION in attrs:
            entries = check_kind(attrs[COLOCATION], "list(string)")
            attrs[COLOCATION] = tuple(map(self._colocation, entries))
        return self.bind_cached(spec, record)

    def finish(self, op: Operation, record: Record) -> None:
        options = self.options
        if record.is_misordered:
            raise InvalidArgumentError("lists a data input after a control input")
        if self._recorded_shapes and (shapes := self._recorded_shapes.get(record.name)) is not None:
            _merge_shapes(op.outputs, check_kind(shapes, "list(shape)"))
        if record.type == "Const" and not op.binding.is_template:
            op.binding.attrs["value"].check()
        op.name, op.device = self.names[record.name], op.device or options.default_device
        if options.control_inputs:
            references = record.inputs + [(name, CONTROL) for name in record.controls]
            if all(x in self.input_map for x in references):  # No imported node passes them on.
                op.control_inputs = tuple(dict.fromkeys(op.control_inputs + options.control_inputs))

    def element(self, text: str) -> GraphTensor | Operation:
        try:
            if text in self.ops or ":" not in text:
                return _find(self.ops, (text.removeprefix("^"), CONTROL))
            reference = parse_reference(text)
            mapped = self.input_map.get(reference)
            return _find(self.ops, reference) if mapped is None else mapped
        except Error as error:
            raise error.within(f"return element {text!r}") from None

    def _colocation(self, entry: str) -> str:
        name = entry.removeprefix("loc:@")
        if name == entry:
            return entry
        if name not in self.records and self.options.validate_colocation:
            raise missing_node(name, self.records).within("its colocation hint")
        return f"loc:@{self.names.get(name, name)}"


def _find(ops: Mapping[str, Operation], reference: Reference) -> GraphTensor | Operation:
    name, index = reference
    if name not in ops:
        raise missing_node(name, ops)
    if index >= len(ops[name].outputs):
        raise missing_output(name, index, ops[name])
    return ops[name] if index == CONTROL else ops[name].outputs[index]


def _merge_shapes(outputs: Sequence[GraphTensor], shapes: Sequence[Any]) -> None:
    if len(shapes) < len(outputs):
        raise InvalidArgumentError(f"_output_shapes lists {len(shapes)} of {len(outputs)} outputs")
    for tensor, shape in zip(outputs, shapes, strict=False):
        fact = tensor.fact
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
