"""Graph: operations, the functions that they call, and versions."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from ..schemas import protos
from ..schemas.arguments import explains_arguments
from ..schemas.attrs import Attrs
from ..schemas.concurrency import collector_paused
from ..schemas.devices import parse_device
from ..schemas.errors import InvalidArgumentError, NotFoundError, did_you_mean
from ..schemas.providers import provider
from ..schemas.public import public
from ..schemas.tensors import Literal
from . import builder, edits, export, inference, strict_import
from .branching import call_type
from .library import FunctionLibrary
from .nodes import NodeTable, check_name
from .operation import GraphTensor, Operation
from .seam import OpType, handled_by
from .strict_import import ImportResult
from .taping import check_not_recorded
from .tensor import EagerTensor, Tensor
from .versions import Versions


@public(
    "__init__ as_default name_scope device control_dependencies transaction create_op",
    "add_function library as_graph_def import_graph_def to_networkx",
)
class Graph:
    """A dataflow graph. Iterating gives its operations in the order in which they were added.

    `graph["y"]` is an operation and `graph["y:0"]` a tensor. `in` asks whether either exists.
    """

    def __init__(self) -> None:
        self.nodes = NodeTable()
        self.library = FunctionLibrary()
        """The functions that its nodes can call."""
        self.library.owner = weakref.ref(self)
        self.versions = Versions()
        self.scopes = builder.Scopes()
        self.unread_fields: protos.GraphDef | None = None
        """What a loaded file held besides nodes, functions and versions, known to us or not."""
        self.slice_assigners: dict[int, Any] = {}
        """As in tensor.py, for its own tensors. Their indices may lead back to the graph."""
        self.own_files: Iterable[Any] | None = None
        """The paths that a loaded graph may read. None, for one built in code, allows any."""

    @property
    def destination(self) -> Self:
        return self

    def __iter__(self) -> Iterator[Operation]:
        return iter(list(self.nodes.by_name.values()))

    def __len__(self) -> int:
        return len(self.nodes.by_name)

    def __bool__(self) -> bool:
        return True

    def __contains__(self, name: str) -> bool:
        return self._find(name) is not None

    def __getitem__(self, name: str) -> Any:
        """The tensor named like 'y:0', or the operation named like 'y'."""
        found = self._find(name)
        if found is not None:
            return found
        base, colon, index = str(name).partition(":")
        if op := self.nodes.by_name.get(base):
            raise NotFoundError(f"there is no {name!r}: {base!r} has {len(op.outputs)} outputs")
        raise NotFoundError(
            f"the graph has no {'tensor' if colon else 'operation'} named {name!r}",
            hint=did_you_mean(
                f"{base}{colon}{index}", (x + colon + index for x in self.nodes.by_name)
            ),
        )

    def _find(self, name: str) -> Operation | GraphTensor | None:
        if not isinstance(name, str):
            return None
        if name in self.nodes.by_name:
            return self.nodes.by_name[name]
        base, _, index = name.rpartition(":")
        op = self.nodes.by_name.get(base)
        is_output = op and index.isdecimal() and len(index) < 10 and int(index) < len(op.outputs)
        return op.outputs[int(index)] if op and is_output else None

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Self]:
        """Make `ops`, operators and traced functions build into this graph."""
        with handled_by(self):
            yield self

    @contextlib.contextmanager
    def name_scope(self, name: str) -> Iterator[str]:
        """Put the operations built inside under `name/`, made unique."""
        check_name(self.scopes.prefix + name if isinstance(name, str) else name)
        scope = self.nodes.free_name(self.scopes.prefix + name.rstrip("/"))
        self.nodes.reserve(scope)
        with self.scopes.using(prefix=f"{scope}/"):
            yield scope

    def device(self, name: str | None) -> contextlib.AbstractContextManager[None]:
        """Request a device for the operations built inside.

        A partial name is completed by the enclosing blocks. None withdraws their request.
        """
        if name is not None and not isinstance(name, str):
            raise InvalidArgumentError(f"a device is a name, not {name!r:.60}")
        if name is not None and (outer := self.scopes.device):
            name = str(parse_device(outer).overridden_by(parse_device(name)))
        return self.scopes.using(device=name or "")

    @explains_arguments
    def control_dependencies(
        self, control_inputs: Iterable[Operation | Tensor] | None
    ) -> contextlib.AbstractContextManager[None]:
        """Make the operations built inside run after these. None clears the outer ones."""
        sources = () if control_inputs is None else (*self.scopes.controls, *control_inputs)
        return self.scopes.using(controls=builder.as_operations(self, sources))

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """If the block fails, take back the operations and functions that it added."""
        nodes, library, versions = self.nodes.mark(), self.library.mark(), self.versions
        outer_log = self.nodes.undo_log
        log = self.nodes.undo_log = [] if outer_log is None else outer_log
        edit_count = len(log)
        try:
            yield
        except BaseException:
            changed = edits.undo(log[edit_count:])
            del log[edit_count:]
            self.nodes.roll_back(nodes)
            self.library.roll_back(library)
            self.versions = versions
            changed = [op for op in changed if self.nodes.by_name.get(op.name) is op]
            inference.update_facts(changed, changed)
            raise
        finally:
            self.nodes.undo_log = outer_log

    @explains_arguments
    def create_op(
        self,
        op_type: str,
        inputs: Sequence[Any] = (),
        attrs: Attrs | None = None,
        *,
        name: str | None = None,
        control_inputs: Iterable[Operation | Tensor] = (),
        device: str | None = None,
    ) -> Operation:
        """Add an operation of a registered op type, or a call to a function of the library.

        `inputs` has an entry for each input argument, and a list for a list argument.
        `name` is used exactly, with no scope or suffix, and must be free.
        """
        with (
            self.as_default(),
            self.control_dependencies(control_inputs),
            self.scopes.using(device=self.scopes.device if device is None else device),
        ):
            return builder.build(self, op_type, inputs, attrs, name, exact_name=name is not None)

    def apply(
        self, op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Operation:
        if isinstance(op_type, str):
            return builder.build(self, op_type, inputs, attrs, name)
        spec = op_type.spec
        types = {"Tin": [x.dtype for x in spec.inputs], "Tout": [x.dtype for x in spec.outputs]}
        call_attrs = {"f": op_type, **types, **(attrs or {})}
        op = builder.build(self, call_type(spec.is_stateful), [list(inputs)], call_attrs, name)
        for tensor, fact in zip(op.outputs, op_type.output_facts, strict=False):
            tensor.fact.shape, tensor.fact.contents = fact.shape, fact.contents
        return op

    def adopt(self, tensor: Tensor, name: str) -> GraphTensor:
        """This graph's tensor for one from elsewhere. A value becomes a constant."""
        if isinstance(tensor, GraphTensor) and tensor.op.graph is self:
            return tensor
        if isinstance(tensor, EagerTensor) and not tensor.dtype.is_handle:
            check_not_recorded(tensor, "a Graph")
            return builder.add_constant(self, Literal.adopt(tensor.array, tensor.dtype), name)
        hint = "Create a Variable inside the graph; to export one, use save_model or freeze."
        raise InvalidArgumentError(
            f"its input {tensor.describe()} is not part of this graph",
            hint=hint if isinstance(tensor, EagerTensor) else "",
        )

    def add_function(self, function: Any, gradient: Any = None) -> str:
        """Store a copy of a function, which then works as an op type, and return its name.

        It may be a `Function`, a concrete function, a FunctionDef or the bytes of one.
        `gradient` is its gradient function, in any of those forms or by name.
        """
        return self.library.add(function, gradient)

    def function_changed(self, name: str) -> None:
        inference.update_callers(self, name)

    def as_graph_def(self, *, add_shapes: bool = False) -> protos.GraphDef:
        """A new GraphDef. `add_shapes` records inferred shapes in the attr `_output_shapes`."""
        return export.as_graph_def(self, add_shapes)

    @explains_arguments
    def import_graph_def(
        self,
        graph_def: Any,
        *,
        prefix: str = "",
        input_map: Mapping[str, Tensor | Operation] | None = None,
        return_elements: str | Sequence[str] = (),
        control_inputs: Iterable[Operation | Tensor] = (),
        uniquify_names: bool = False,
        uniquify_prefix: bool = False,
        default_device: str = "",
        validate_colocation: bool = True,
    ) -> ImportResult:
        """Add the nodes and functions of a GraphDef or its bytes: all of them, or none.

        `input_map` replaces the GraphDef's tensors ('x:0') and control sources ('^a') by this
        graph's. `return_elements` names tensors and operations to return. Both use the names in
        the GraphDef, without the prefix.
        """
        options = strict_import.Options(
            prefix,
            input_map or {},
            [return_elements] if isinstance(return_elements, str) else return_elements,
            builder.as_operations(self, control_inputs),
            uniquify_names,
            uniquify_prefix,
            default_device,
            validate_colocation,
        )
        with self.transaction(), collector_paused():
            result = strict_import.import_graph_def(self, graph_def, options)
        self.library.announce()
        return result

    def extend(self, graph_def: Any) -> None:
        """Add the nodes of a GraphDef under their own names. They may read this graph's nodes."""
        with self.transaction():
            strict_import.extend(self, graph_def)
        self.library.announce()

    def to_networkx(self) -> Any:
        """A `networkx.MultiDiGraph` with a node for each operation and an edge for each input."""
        return export.to_networkx(self)

    def _repr_html_(self) -> str:
        return provider("draw")(self)._repr_html_()

    def __repr__(self) -> str:
        return f"<Graph of {len(self)} operations and {len(self.library)} functions>"
