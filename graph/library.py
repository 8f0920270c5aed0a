"""Function definitions, and the library that holds them by name."""

from __future__ import annotations

import weakref
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from ..opdefs import registry
from ..opdefs.facts import Fact
from ..opdefs.spec import OpSpec
from ..schemas import protos
from ..schemas.arguments import explains_arguments
from ..schemas.attrs import FunctionRef
from ..schemas.concurrency import cached_property
from ..schemas.errors import Error, InvalidArgumentError, NotFoundError, did_you_mean
from ..schemas.messages import as_message, unknown_fields
from ..schemas.public import public
from .branching import BRANCHES, LOOPS
from .overrides import named_by_node, override_of
from .versions import Versions

if TYPE_CHECKING:
    from .graph import Graph
    from .operation import Operation

SHAPE_HINT = "_output_shapes"


class Definition:
    """An immutable function, and the library in which the functions that it calls are found."""

    output_facts: Sequence[Fact] = ()
    """What is known of its results, if anything is without reading its body."""

    def __init__(self, function_def: protos.FunctionDef, library: FunctionLibrary) -> None:
        self._function_def = function_def
        self.library = library
        self.bodies: dict[Any, Any] = {}
        """Its graph for each binding of its attrs, once that has been needed."""

    @property
    def function_def(self) -> protos.FunctionDef:
        """The shared FunctionDef. Copy it before handing it to a user."""
        return self._function_def

    @property
    def name(self) -> str:
        return self.function_def.signature.name

    @property
    def attrs(self) -> Mapping[str, protos.AttrValue]:
        """Its own attrs, which say how to run it."""
        return self.function_def.attr

    @cached_property
    def spec(self) -> OpSpec:
        try:
            return OpSpec(self.function_def.signature, is_function=True)
        except Error as error:
            raise error.within(f"function {self.name!r}") from None

    def as_definition(self) -> Self:
        return self

    def as_function_ref(self) -> FunctionRef:
        return FunctionRef(self.name, None, self)

    def held_by(self, library: FunctionLibrary) -> Definition:
        """The same function as `library` stores it."""
        return Definition(self.function_def, library)

    def callees(self) -> list[Definition]:
        """The functions of its library that its nodes name."""
        library = self.library
        names = (*self.names_used, *self.gradients_used(library)) if len(library) else ()
        return [callee for name in names if (callee := library.find(name))]

    def gradients_used(self, library: FunctionLibrary) -> list[str]:
        """The names of the library's registered gradient functions that its nodes ask for."""
        nodes = self.function_def.node_def if library._registered_gradients else ()
        return [x.name for node in nodes for x in library.registered_gradients(named_by_node(node))]

    @cached_property
    def names_used(self) -> list[str]:
        """The types of its nodes, and the functions in their attrs."""
        names = []
        for node in self.function_def.node_def:
            names.append(node.op)
            for attr in node.attr.values():
                names += [function.name for function in (attr.func, *attr.list.func)]
        return [name for name in dict.fromkeys(names) if name]

    def __repr__(self) -> str:
        return f"<function {self.name!r}>"


def as_definition(function: Any) -> Definition:
    """A snapshot of a function given as an object, a FunctionDef or its bytes."""
    if hasattr(function, "as_definition"):
        return function.as_definition()
    return Definition(as_message(protos.FunctionDef, function), FunctionLibrary())


@public("from_graph_def get_op_def get_function_def gradients remove")
class FunctionLibrary:
    """Functions by name, with their gradient links. Iterating gives the names."""

    def __init__(self) -> None:
        self._definitions: dict[str, Definition] = {}
        self.gradients: dict[str, str] = {}
        """The name of each function's gradient function, where it has one."""
        self._registered_gradients: list[tuple[str, str]] = []
        self.edit_count = 0
        """Rises when a name that may have been looked up comes to mean something else."""
        self._missed: set[str] = set()
        self._arrived: list[str] = []
        self.owner: weakref.ref[Graph] | None = None
        """The graph to tell when that happens."""
        self._without_shapes: set[str] = set()
        self._unknown_fields: dict[tuple[str, str], bytes] = {}  # Of gradient entries.
        self.is_shallow = False
        """Whether `include` leaves out the callees that functions hold, until `complete`.

        Otherwise, each of many nested functions would list all those inside it.
        """

    @classmethod
    def from_graph_def(cls, graph_def: Any) -> Self:
        """The library of a GraphDef, or of its bytes."""
        library = cls()
        graph_def = as_message(protos.GraphDef, graph_def)
        Versions.from_proto(graph_def.versions).check_readable()
        library.add_proto(graph_def.library)
        return library

    def __len__(self) -> int:
        return len(self._definitions)

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._definitions))

    def __contains__(self, name: object) -> bool:
        return name in self._definitions

    def __repr__(self) -> str:
        return f"<FunctionLibrary of {len(self)} functions>"

    def find(self, name: str) -> Definition | None:
        return self._definitions.get(name)

    def get(self, name: str) -> Definition:
        if name not in self._definitions:
            self._missed.add(name)
            hint = did_you_mean(name, self._definitions)
            raise NotFoundError(f"there is no function named {name!r}", hint=hint)
        return self._definitions[name]

    def get_spec(self, op_type: str) -> OpSpec:
        definition = self._definitions.get(op_type)
        return definition.spec if definition else registry.get_spec(op_type)

    @explains_arguments
    def get_op_def(self, op_type: str) -> protos.OpDef:
        """The signature of a function or a registered op."""
        return as_message(protos.OpDef, self.get_spec(op_type).op_def)

    def get_function_def(self, name: str) -> protos.FunctionDef:
        """A copy of a function's definition."""
        return as_message(protos.FunctionDef, self.get(name).function_def)

    def add(self, function: Any, gradient: Any = None) -> str:
        """Store a copy of a function and of all it calls, and return its name."""
        definition = as_definition(function)
        mark = self.mark()
        try:
            self._add_with_callees(definition)
            if gradient is not None:
                gradient = self.get(gradient) if isinstance(gradient, str) else gradient
                self._link(definition.name, self.add(gradient))
        except Error:
            self.roll_back(mark)
            raise
        self.announce()
        return definition.name

    def include(self, definition: Definition) -> None:
        """Add a function that a node holds. The caller rolls back if that fails."""
        self._add_with_callees(definition, self.is_shallow)

    def register_gradient(self, op_type: str, function: str) -> None:
        """Make a function the gradient of the nodes whose `_gradient_op_type` is `op_type`."""
        if (function, op_type) not in self._registered_gradients:
            self._registered_gradients.append((function, op_type))

    def registered_gradients(self, op_type: str | None) -> list[Definition]:
        """The functions registered under a name. Only models that were merged give several."""
        names = [x for x, kind in self._registered_gradients if kind == op_type] if op_type else ()
        return [function for name in dict.fromkeys(names) if (function := self.find(name))]

    def include_gradient_of(self, op: Operation) -> None:
        """Add the registered gradient that a node of another graph names."""
        for function in op.graph.library.registered_gradients(override_of(op.binding.attrs)):
            self.include(function)

    def complete(self) -> None:
        """Add the callees that a shallow copy left out."""
        if self.is_shallow:
            self.is_shallow = False
            for definition in list(self._definitions.values()):
                for callee in definition.callees():
                    self._add_with_callees(callee)

    def remove(self, name: str) -> None:
        """Remove a function and its gradient link. Nodes that call it can no longer run."""
        if name not in self._definitions:
            raise InvalidArgumentError(f"cannot remove {name!r}: there is no such function")
        self.complete()
        del self._definitions[name]
        self.gradients.pop(name, None)
        self._without_shapes.discard(name)
        self._missed.add(name)
        self._note_change(name)

    def put(self, function_def: protos.FunctionDef) -> None:
        """Store a message that nobody will change, in place of any function of its name."""
        self._definitions[function_def.signature.name] = Definition(function_def, self)

    def copy_from(self, other: FunctionLibrary, names: Container[str]) -> None:
        """Fill an empty library with some of another's functions. They share their messages."""
        for name in other:
            if name in names:
                self.put(other.get(name).function_def)
        dropped = {name for name in other if name not in names}
        self.gradients = {x: y for x, y in other.gradients.items() if x not in dropped}
        self._registered_gradients = list(other._registered_gradients)
        self._unknown_fields = dict(other._unknown_fields)

    def expect(self, name: str) -> None:
        """Tell the owner if a function of this name is added."""
        self._missed.add(name)

    def reachable(self, names: Iterable[str]) -> set[str]:
        """These names, and those that their functions and their gradients use, however deeply."""
        found: set[str] = set()
        pending = list(names)
        while pending:
            name = pending.pop()
            if name not in found and (definition := self.find(name)):
                pending += (*definition.names_used, *definition.gradients_used(self))
                pending.append(self.gradients.get(name, name))
            found.add(name)
        return found

    def forget_shapes(self, names: Iterable[str]) -> None:
        """Drop the shapes that these functions, and all that they call, were traced for."""
        self.complete()
        for name in self.reachable(names) - self._without_shapes:
            if definition := self.find(name):
                self.put(_without_shapes(definition.function_def))
                self._without_shapes.add(name)

    def add_proto(self, proto: protos.FunctionDefLibrary, *, tolerant: bool = False) -> None:
        """Add a FunctionDef without copying it. The caller must not keep it."""
        for function_def in proto.function:
            definition = Definition(function_def, self)
            if tolerant:
                first = self._definitions.setdefault(definition.name, definition)
                if first is not definition and first.function_def != function_def:
                    raise InvalidArgumentError(f"two functions are named {definition.name!r}")
            elif self._is_new(definition):
                self._store(definition)
        for link in proto.gradient:
            if not tolerant or link.function_name not in self.gradients:
                self._link(link.function_name, link.gradient_func)
                self._unknown_fields[link.function_name, link.gradient_func] = unknown_fields(link)
        for entry in proto.registered_gradients:
            self._registered_gradients.append((entry.gradient_func, entry.registered_op_type))
            self._unknown_fields[self._registered_gradients[-1]] = unknown_fields(entry)

    def write_to(self, proto: protos.FunctionDefLibrary) -> None:
        self.complete()
        for definition in self._definitions.values():
            proto.function.add().CopyFrom(definition.function_def)
        for name, gradient in self.gradients.items():
            link = proto.gradient.add(function_name=name, gradient_func=gradient)
            link.MergeFromString(self._unknown_fields.get((name, gradient), b""))
        for gradient, op_type in dict.fromkeys(self._registered_gradients):
            entry = proto.registered_gradients.add(
                gradient_func=gradient, registered_op_type=op_type
            )
            entry.MergeFromString(self._unknown_fields.get((gradient, op_type), b""))

    def mark(self) -> tuple[int, int, int]:
        return len(self._definitions), len(self.gradients), len(self._registered_gradients)

    def roll_back(self, mark: tuple[int, int, int]) -> None:
        """Forget what was added since `mark`."""
        for table, length in ((self._definitions, mark[0]), (self.gradients, mark[1])):
            while len(table) > length:
                table.popitem()
        del self._registered_gradients[mark[2] :]

    def _add_with_callees(self, definition: Definition, shallow: bool = False) -> None:
        pending = [definition]
        while pending:
            function = pending.pop()
            if not self._is_new(function):
                continue
            is_self_contained = shallow and len(function.library)
            self._store(function if is_self_contained else function.held_by(self))
            pending += [] if is_self_contained else function.callees()
            for name, op_type in list(function.library._registered_gradients):
                if name == function.name:
                    self.register_gradient(op_type, name)
            if gradient := function.library.find(function.library.gradients.get(function.name, "")):
                self._link(function.name, gradient.name)
                pending.append(gradient)

    def _store(self, definition: Definition) -> None:
        self._definitions[definition.name] = definition
        if definition.name in self._missed:
            self.edit_count += 1
            self._arrived.append(definition.name)

    def announce(self) -> None:
        """Tell the owner of the functions that have been added under names that it had missed."""
        while self._arrived:
            name = self._arrived.pop()
            if name in self._definitions:
                self._missed.discard(name)
                self._note_change(name)

    def _note_change(self, name: str) -> None:
        self.edit_count += 1
        for definition in self._definitions.values():
            if type(definition) is Definition:  # The others are held as their bodies.
                definition.bodies.clear()
        if graph := self.owner and self.owner():
            graph.function_changed(name)

    def _is_new(self, definition: Definition) -> bool:
        name = definition.name
        existing = self._definitions.get(name)
        if existing is None:
            if not name or registry.find_spec(name):
                raise InvalidArgumentError(f"a function needs a name that no op has, not {name!r}")
            _ = definition.spec  # Refuses a malformed signature.
            return True
        if existing is not definition and self.differs_from(definition.function_def):
            raise InvalidArgumentError(f"a different function named {name!r} is already present")
        return False

    def differs_from(self, theirs: protos.FunctionDef) -> bool:
        """Whether its function of that name, which it must have, is another."""
        ours = self._definitions[theirs.signature.name].function_def
        if theirs.signature.name in self._without_shapes:
            theirs = _without_shapes(theirs)
        return ours is not theirs and ours != theirs and _canonical(ours) != _canonical(theirs)

    def _link(self, name: str, gradient: str) -> None:
        if self.gradients.setdefault(name, gradient) != gradient:
            raise InvalidArgumentError(
                f"the gradient of {name!r} is {self.gradients[name]!r}, and cannot become "
                f"{gradient!r}"
            )


def functions_named_by(op: Operation) -> Iterator[str]:
    """The node's type, which may be a function, and the functions that its attrs name."""
    yield op.type
    yield from (x.name for x in op.graph.library.registered_gradients(override_of(op.attrs)))
    for value in op.binding.attrs.values():
        for item in value if type(value) is tuple else (value,):
            if type(item) is FunctionRef:
                yield item.name


def functions_reached(graph: Graph, operations: Iterable[Operation]) -> set[str]:
    """The names of the functions that these nodes call, however deeply, with their gradients."""
    library = graph.library
    names = {name for op in operations if len(library) for name in functions_named_by(op)}
    return {name for name in library.reachable(names) if name in library}


def _without_shapes(function_def: protos.FunctionDef) -> protos.FunctionDef:
    copy = as_message(protos.FunctionDef, function_def)
    for holder in (copy, *copy.node_def, *copy.arg_attr.values()):
        attrs = holder.attr  # type: ignore[attr-defined]
        for name in (SHAPE_HINT, "_input_shapes"):
            if name in attrs:
                del attrs[name]
        if getattr(holder, "op", "") in BRANCHES | LOOPS and "output_shapes" in attrs:
            for shape in attrs["output_shapes"].list.shape:
                shape.CopyFrom(protos.TensorShapeProto(unknown_rank=True))
    return copy


def _canonical(function_def: protos.FunctionDef) -> bytes:
    """Serialize a function in a form that does not depend on the order of its nodes."""
    copy = as_message(protos.FunctionDef, function_def)
    copy.node_def.sort(key=lambda node: node.name)
    return copy.SerializeToString(deterministic=True)
