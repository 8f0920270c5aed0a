"""Op: one eager call as an object."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from ..function.bodies import body_of
from ..graph.graph import Graph
from ..graph.library import Definition, as_definition
from ..graph.operands import as_tensor, bind_operands, call_failure
from ..graph.seam import OpType, current_handler
from ..graph.tensor import EagerTensor, Tensor
from ..opdefs.binding import Binding, Layout, bind_node, coerce_attrs, group, ungroup
from ..opdefs.spec import Argument, OpSpec
from ..schemas import protos
from ..schemas.attrs import Attrs, FunctionRef, encode_attrs
from ..schemas.devices import LOCAL_CPU
from ..schemas.dtypes import DType
from ..schemas.errors import Error, InvalidArgumentError
from ..schemas.public import public
from .devices.protocol import Device
from .scope import device_name

if TYPE_CHECKING:
    from .context import Context


@public(
    "__init__ type inputs attrs device output_dtypes input_length output_length run replace",
    "with_attrs_of as_name_attr_list",
)
class Op:
    """An op or function with its inputs, attrs and device. It never changes, and can run again.

    `op_type` is a name or a function. With an entry in `inputs` for each argument, and a list for
    a list argument, the attrs that they imply are inferred. Where a list's members are flattened
    among the other inputs, none are. That is how a device's `execute` gets its ops.
    """

    def __init__(
        self,
        op_type: Any,
        inputs: Sequence[Any] = (),
        attrs: Attrs | None = None,
        *,
        device: str | Device = "",
        name: str | None = None,
        context: Context | None = None,
    ) -> None:
        self.context = context or current_context()
        self.callee: OpType = op_type if isinstance(op_type, str) else as_definition(op_type)
        self.name = name
        self._inputs, self._attrs, self._device = as_tuple(inputs), attrs or {}, device_name(device)
        self._binding: Binding | None = None
        self._is_bound = False
        if isinstance(op_type, str):
            self.context.library.get_spec(op_type)

    @staticmethod
    def of(
        context: Context,
        callee: OpType,
        binding: Binding | None,
        tensors: Sequence[Tensor],
        device: str,
        name: str | None,
    ) -> Op:
        """Make an op from a binding and flat tensors, without checks."""
        op = Op.__new__(Op)
        op.context, op.callee, op.name, op._device = context, callee, name, device
        op._inputs, op._attrs, op._binding, op._is_bound = tuple(tensors), {}, binding, True
        return op

    def on_tensors(self, tensors: Sequence[Tensor]) -> Op:
        """A copy of a bound op with other inputs of the same dtypes."""
        return Op.of(self.context, self.callee, self._binding, tensors, self._device, self.name)

    @property
    def type(self) -> str:
        """The name of the op or function."""
        return self.callee if isinstance(self.callee, str) else self.callee.name

    @property
    def function(self) -> Definition | None:
        """The function that it calls, if its type is one."""
        callee = self.callee
        return self.context.library.find(callee) if isinstance(callee, str) else callee

    @property
    def calls_functions(self) -> bool:
        """Whether it is a call, a branch or a loop."""
        return self.function is not None or bool(self.binding.functions)

    @property
    def inputs(self) -> Sequence[Any]:
        """Its inputs, as they were given. A device gets them as flat tensors."""
        return self._inputs

    @property
    def attrs(self) -> Attrs:
        """Its attrs, as in `Operation.attrs`. A device also gets the inferred and default ones."""
        return MappingProxyType(self._binding.attrs if self._binding else self._attrs)

    @property
    def device(self) -> str:
        """The requested device: maybe a partial name, and empty for an unplaced op."""
        return self._device

    @property
    def binding(self) -> Binding:
        if not isinstance(self.callee, str):  # A traced function is named only if someone asks.
            return bind_node(self.callee.spec, {})
        return self._binding or self.bound().binding

    @property
    def output_dtypes(self) -> Sequence[DType]:
        """The dtype of each flat output."""
        if isinstance(self.callee, str):
            return self.binding.output_dtypes
        return signature_of(self.callee)[1]

    def run(self) -> list[EagerTensor]:
        """Run it, and return its flat outputs. A tape records it as it would any op."""
        return self.context.execute(self)

    def replace(
        self,
        *,
        inputs: Sequence[Any] | None = None,
        attrs: Attrs | None = None,
        device: str | Device | None = None,
    ) -> Op:
        """A copy with other inputs, attrs or device."""
        inputs = self._inputs if inputs is None else inputs
        device = self._device if device is None else device
        context, callee = self.context, self.callee
        if self._is_bound and attrs is None and _dtypes(inputs) == _dtypes(self._inputs):
            return Op.of(context, callee, self._binding, inputs, device_name(device), self.name)
        given = self.attrs if attrs is None else attrs
        return Op(callee, inputs, given, device=device, name=self.name, context=context)

    def with_attrs_of(self, other: Op) -> Op:
        """A copy that adds the other op's attrs, where it accepts them and has no value yet."""
        spec, theirs = self._spec, other._known_attrs()
        merged = {x: y for x, y in theirs.items() if x in spec.attrs or x.startswith("_")}
        return self.replace(attrs=merged | self._known_attrs(with_defaults=False))

    def as_name_attr_list(self) -> protos.NameAttrList:
        """Its type and attrs, with those that are inferred."""
        message = protos.NameAttrList(name=self.type)
        encode_attrs(self._known_attrs(), message.attr)
        return message

    def input_length(self, argument: str) -> int:
        """How many tensors the named input holds, once inputs or attrs settle that."""
        return self._length(argument, self._spec.inputs)

    def output_length(self, argument: str) -> int:
        """How many tensors the named output holds, once inputs or attrs settle that."""
        return self._length(argument, self._spec.outputs)

    def bound(self) -> Op:
        """The same call with flat tensors for inputs, and all its attrs settled."""
        if self._is_bound:
            return self
        if isinstance(self.callee, str):
            try:
                binding, tensors = bind_operands(self._spec, self._grouped(), self._attrs)
            except Exception as exception:
                raise call_failure(exception, self._spec, self.name, self._inputs) from None
        else:
            binding, tensors = None, as_arguments(self.callee, self._inputs)
        return Op.of(self.context, self.callee, binding, tensors, self._device, self.name)

    def memory_of_inputs(self, device: Device) -> list[str]:
        """The device whose memory must hold each flat input."""
        return self._memory(device, len(self._inputs), lambda x: (x.spec.inputs, x.input_layout))

    def memory_of_outputs(self, device: Device) -> list[str]:
        count = len(self.output_dtypes)
        return self._memory(device, count, lambda x: (x.spec.outputs, x.output_layout))

    def _memory(
        self,
        device: Device,
        count: int,
        side: Callable[[Binding], tuple[Sequence[Argument], Layout]],
    ) -> list[str]:
        if not (on_host := device.host_arguments(self)):
            return [device.name] * count
        arguments, layout = side(self.binding)
        places = [LOCAL_CPU if argument.name in on_host else device.name for argument in arguments]
        pairs = zip(places, layout, strict=True)
        return ungroup([x if length is None else [x] * length for x, length in pairs], layout)

    @property
    def _spec(self) -> OpSpec:
        callee = self.callee
        return self.context.library.get_spec(callee) if isinstance(callee, str) else callee.spec

    def _grouped(self) -> Sequence[Any]:
        spec, inputs = self._spec, self._inputs
        if not spec.has_list_input or any(isinstance(x, list | tuple) for x in inputs):
            return inputs
        binding = bind_node(spec, coerce_attrs(spec, self._attrs))
        if len(inputs) != len(binding.input_dtypes):
            raise InvalidArgumentError(f"takes {len(binding.input_dtypes)} inputs by its attrs")
        return group(inputs, binding.input_layout)

    def _known_attrs(self, *, with_defaults: bool = True) -> dict[str, Any]:
        spec = self._spec
        given = coerce_attrs(spec, self.attrs)
        try:
            settled = self.binding.attrs
        except Error:
            return given | self._implied_attrs()
        return dict(settled) if with_defaults else given | self._implied_attrs()

    def _implied_attrs(self) -> dict[str, Any]:
        """The attrs that its inputs so far imply."""
        implied: dict[str, Any] = {}
        for argument, value in zip(self._spec.inputs, self._inputs, strict=False):
            if argument.is_list != isinstance(value, list | tuple):
                break
            types = _dtypes(value if argument.is_list else [value])
            implied[argument.number_attr] = len(types)
            if types and None not in types:
                implied[argument.type_attr], implied[argument.type_list_attr] = types[0], types
        return {name: value for name, value in implied.items() if name}

    def _length(self, name: str, arguments: Sequence[Argument]) -> int:
        argument = next((x for x in arguments if x.name == name), None)
        if argument is None:
            raise InvalidArgumentError(f"{self.type} has no argument {name!r}")
        if not argument.is_list:
            return 1
        attr = argument.number_attr or argument.type_list_attr
        if (value := self._known_attrs().get(attr)) is None:
            raise InvalidArgumentError(f"{self.type} needs the attr {attr!r} to size {name!r}")
        return len(value) if argument.type_list_attr else value

    def __repr__(self) -> str:
        return f"<Op {self.type!r}{self._device and f' on {self._device!r}'}>"


def current_context() -> Context:
    """The context in which this thread's ops run."""
    context: Any = current_handler().destination
    if isinstance(context, Graph):
        raise InvalidArgumentError("ops are being added to a graph or a trace, and not run eagerly")
    return context


def signature_of(definition: Definition) -> tuple[list[DType], list[DType]]:
    body = body_of(FunctionRef("", None, definition), definition.library)
    return [x.dtype for x in body.inputs], [x.dtype for x in body.outputs]


def as_arguments(definition: Definition, inputs: Sequence[Any]) -> list[Tensor]:
    wanted = signature_of(definition)[0]
    tensors = list(map(as_tensor, inputs, wanted))
    if len(inputs) != len(wanted) or [x.dtype.base for x in tensors] != wanted:
        given = [as_tensor(x).dtype for x in inputs]
        raise InvalidArgumentError(f"{definition.name!r} takes {wanted}, but got {given}")
    return tensors


def as_tuple(values: Any) -> tuple[Any, ...]:
    if not isinstance(values, list | tuple):
        raise InvalidArgumentError(f"expected a list of tensors, not {values!r:.60}")
    return tuple(values)


def _dtypes(values: Sequence[Any]) -> tuple[DType | None, ...]:
    return tuple([x.dtype if isinstance(x, Tensor) else None for x in values])
