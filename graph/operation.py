"""The nodes of a graph, and the symbolic tensors that they produce."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn

from ..opdefs.binding import Binding
from ..opdefs.facts import Fact
from ..opdefs.failures import Location, node_failure, user_location
from ..opdefs.partial import partial_value
from ..schemas import protos
from ..schemas.arguments import explains_arguments
from ..schemas.attrs import Attrs, encode_attr, kind_of, public_attr
from ..schemas.dtypes import Array, DType
from ..schemas.errors import Error, InvalidArgumentError, did_you_mean
from ..schemas.messages import as_message
from ..schemas.public import public
from ..schemas.shapes import UNKNOWN, Shape, ShapeLike
from . import edits, export
from .seam import current_handler
from .tensor import Tensor

if TYPE_CHECKING:
    from .graph import Graph

_serial_numbers = itertools.count()


@public(
    "name type device graph inputs outputs control_inputs control_outputs input_length",
    "output_length attrs get_attr attr_kind attr_value node_def op_def set_attr set_device",
    "colocate_with update_input add_control_input set_control_inputs",
)
class Operation:
    """One node. Build one with `ops` or `Graph.create_op`; change it only through its methods."""

    __slots__ = (
        "__weakref__",
        "binding",
        "control_inputs",
        "defect",
        "device",
        "graph",
        "inputs",
        "is_as_loaded",
        "lineage",
        "location",
        "name",
        "outputs",
        "serial",
        "source",
        "type",
    )

    def __init__(
        self,
        graph: Graph,
        name: str,
        binding: Binding,
        inputs: tuple[GraphTensor, ...],
        facts: Sequence[Fact],
        control_inputs: tuple[Operation, ...] = (),
        device: str = "",
        location: Location | None = None,
    ) -> None:
        self.graph = graph
        """The graph that it is in."""
        self.name = name
        """Unique in its graph."""
        self.type: str = binding.spec.name
        """The name of the op or the function that it applies."""
        self.binding = binding
        self.inputs = inputs
        """The tensors that it reads, with the members of any list among the others."""
        self.control_inputs = control_inputs
        """The operations that must run before it."""
        self.device = device
        """The device that it asks for, or an empty string."""
        self.location = location
        """The user's file and line that built this node."""
        self.lineage = ""
        """Of a plan's copy that may have state: the calls and the function that it came from.

        Unlike its name, this is unique among functions, and the same in every plan.
        """
        self.serial = next(_serial_numbers)
        self.defect: Error | None = None
        """Why a node from a file cannot run."""
        self.source: protos.NodeDef | None = None
        """The NodeDef that it came from, which may hold fields that opweave does not read."""
        self.is_as_loaded = False
        self.outputs: tuple[GraphTensor, ...] = (
            (GraphTensor(self, 0, facts[0]),)
            if len(facts) == 1
            else tuple([GraphTensor(self, index, fact) for index, fact in enumerate(facts)])
        )
        """The tensors that it gives, as flat as `inputs`."""

    @property
    def attrs(self) -> Attrs:
        """Its attrs, with `str` for strings and tuples for lists. For a tensor, use `get_attr`."""
        return MappingProxyType(self.binding.attrs)

    @explains_arguments
    def get_attr(self, name: str, kind: str | None = None) -> Any:
        """An attr as TensorFlow gives it: strings are `bytes`, and tensors are arrays.

        `kind`, such as 'int' or 'list(type)', is what the attr must be.
        """
        actual = self.attr_kind(name)
        if kind not in (None, actual) and not (actual == "list" and str(kind).startswith("list")):
            raise self.failure(InvalidArgumentError(f"attr {name!r} is a {actual}, not a {kind}"))
        return public_attr(self.binding.attrs[name])

    @explains_arguments
    def attr_kind(self, name: str) -> str:
        """An attr's kind, such as 'int' or 'list(type)'."""
        attrs, declared = self.binding.attrs, self.binding.spec.attrs
        if name not in attrs:
            missing = InvalidArgumentError(f"has no attr {name!r}", hint=did_you_mean(name, attrs))
            raise self.failure(missing)
        return declared[name].kind if name in declared else kind_of(attrs[name])

    def attr_value(self, name: str) -> protos.AttrValue:
        """An attr as an AttrValue message."""
        self.attr_kind(name)
        proto = protos.AttrValue()
        encode_attr(self.binding.attrs[name], proto)
        return proto

    @property
    def node_def(self) -> protos.NodeDef:
        """A new NodeDef. Changing that does not change the graph."""
        node = protos.NodeDef()
        export.write_node(self, node)
        return node

    @property
    def op_def(self) -> protos.OpDef:
        """The signature of its type."""
        return as_message(protos.OpDef, self.binding.spec.op_def)

    @property
    def control_outputs(self) -> list[Operation]:
        """The operations that have it as a control input."""
        return list(self.graph.nodes.readers_of(self))

    def input_length(self, argument: str) -> int:
        """How many tensors the named input argument holds."""
        return self._length(argument, self.binding.spec.inputs, self.binding.input_layout)

    def output_length(self, argument: str) -> int:
        """How many tensors the named output argument holds."""
        return self._length(argument, self.binding.spec.outputs, self.binding.output_layout)

    def _length(self, name: str, arguments: Sequence[Any], layout: Sequence[int | None]) -> int:
        for argument, length in zip(arguments, layout, strict=True):
            if argument.name == name:
                return 1 if length is None else length
        names = [argument.name for argument in arguments]
        raise self.failure(InvalidArgumentError(f"has no argument {name!r} among {names}"))

    @explains_arguments
    def set_attr(self, name: str, value: Any) -> None:
        """Add or change an attr."""
        edits.set_attr(self, name, value)

    def set_device(self, device: str) -> None:
        """Ask for another device, or with an empty string for none."""
        edits.set_device(self, device)

    def colocate_with(self, op: Operation) -> None:
        """Ask to run on the same device as another operation."""
        edits.colocate(self, op)

    @explains_arguments
    def update_input(self, index: int, tensor: Tensor) -> None:
        """Make one data input read another tensor of this graph."""
        edits.update_input(self, index, tensor)

    def add_control_input(self, op: Operation) -> None:
        """Make it run after another operation."""
        edits.set_control_inputs(self, (*self.control_inputs, op))

    @explains_arguments
    def set_control_inputs(self, ops: Sequence[Operation]) -> None:
        """Replace all its control inputs."""
        edits.set_control_inputs(self, ops)

    def set_output_types(self, types: Sequence[DType]) -> None:
        """Keep the tensors that it has at these positions, and add the others."""
        kept = self.outputs[: len(types)]
        for tensor, dtype in zip(kept, types, strict=False):
            tensor.dtype = tensor.fact.dtype = dtype
        added = range(len(kept), len(types))
        self.outputs = (*kept, *[GraphTensor(self, i, Fact(types[i], UNKNOWN)) for i in added])

    def failure(self, exception: Exception, inputs: Sequence[str] | None = None) -> Error:
        """Attribute an exception to this node. `inputs` describes the values that it was given."""
        described = inputs or [tensor.describe() for tensor in self.inputs]
        labels = self.binding.input_names()
        if len(labels) != len(described):
            labels = [f"input {index}" for index in range(len(described))]
        pairs = zip(labels, described, strict=True)
        return node_failure(exception, self.type, self.name, pairs, self.location)

    def __repr__(self) -> str:
        return f"<Operation {self.name!r} type={self.type!r}>"


@public("name op value_index graph consumers set_shape")
class GraphTensor(Tensor):
    """One output of an operation."""

    __slots__ = ("fact", "index", "op", "shape_hint")

    fact: Fact
    op: Operation

    def __init__(self, op: Operation, index: int, fact: Fact) -> None:
        self.op = op
        """The operation that produces it."""
        self.index = index
        self.dtype = fact.dtype
        self.fact = fact
        self.shape_hint: Shape | None = None
        """What a file claims. It is shown, but nothing relies on it."""

    @property
    def graph(self) -> Graph:
        """The graph that it is in."""
        return self.op.graph

    @property
    def name(self) -> str:
        """Such as 'y:0'."""
        return f"{self.op.name}:{self.index}"

    @property
    def value_index(self) -> int:
        """Its position among the outputs of `op`."""
        return self.index

    @property
    def shape(self) -> Shape:
        shape, hint = self.fact.shape, self.shape_hint
        return shape.merge_with(hint) if hint and shape.is_compatible_with(hint) else shape

    @property
    def consumers(self) -> list[Operation]:
        """The operations that read this tensor, each once."""
        return list(self.op.graph.nodes.readers_of(self))

    def set_shape(self, shape: ShapeLike) -> None:
        """Add to what is known of the shape. Operations built from now on see the result."""
        try:
            self.fact.shape = self.fact.shape.merge_with(shape, "shapes before and after set_shape")
        except Error as error:
            raise error.within(f"tensor {self.name!r}") from None
        self.op.graph.nodes.edit_count += 1

    def describe(self) -> str:
        return f"{self.dtype}{self.shape} from {self.name!r}"

    def _compares_elements(self, other: object) -> bool:
        # Code that inspects a graph compares its tensors as objects; traced code means Equal.
        if isinstance(other, GraphTensor) and not getattr(current_handler(), "is_tracing", False):
            return False
        return super()._compares_elements(other)

    def _refuse(self, use: str, hint: str) -> NoReturn:
        location = user_location()
        raise SymbolicError(
            f"{self.name!r} has no value until its graph runs, so it cannot be {use}"
            + (f" at {location[0]}:{location[1]}" if location else ""),
            hint=hint,
        )

    def __bool__(self) -> bool:
        self._refuse(
            "a Python condition",
            "A trace converts control flow only in functions, methods and lambdas, and not in "
            "properties, operators, `any`, `all` or a comprehension's `if`. "
            "For `if`, write opweave.cond(pred, true_fn, false_fn); for `while`, "
            "opweave.while_loop(cond, body, loop_vars); for `and`, `or` and `not`, &, | and ~.",
        )

    def numpy(self) -> Array:
        self._refuse("a numpy array", "Use opweave.ops on it, or fetch it with Session.run.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy()

    def __index__(self) -> int:
        self._refuse(
            "a Python number",
            "Convert it with ops.cast, index with ops.gather, and loop with opweave.while_loop "
            "or, in a traced function, `for i in range(n)`.",
        )

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r} {self.dtype}{self.shape}>"


class SymbolicError(InvalidArgumentError, TypeError):
    """A symbolic tensor was used as a value. It is also a TypeError, as Python expects."""


@explains_arguments
def known_value(tensor: Tensor) -> Array | None:
    """The tensor's value, if that follows from constants and static shapes."""
    return partial_value(tensor.fact).whole
