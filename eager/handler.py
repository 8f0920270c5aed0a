"""The handler that runs each op as it is applied.

An op on host tensors, outside any `device` or `options` block, takes the fast path straight to its
cached kernel. Any other goes through the Dispatcher.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, cast

from ..function.gradients.registry import NO_GRADIENT
from ..function.variable import Variable
from ..graph import taping
from ..graph.library import Definition, FunctionLibrary
from ..graph.operands import as_tensor, bind_operands, call_failure
from ..graph.operation import GraphTensor
from ..graph.seam import Applied, OpType, current_handler, handled_by
from ..graph.taping import open_tapes
from ..graph.tensor import EagerTensor, Tensor
from ..opdefs.binding import Binding, bind_node, group
from ..opdefs.kernels import Compute, quiet_context
from ..schemas import activity
from ..schemas.attrs import Attrs, FunctionRef
from ..schemas.errors import FailedPreconditionError, InvalidArgumentError
from ..session.sparse_rows import SOURCES
from .borrowing import detached, lend
from .devices.host import HostDevice
from .devices.protocol import Device
from .dispatch import Dispatcher
from .op import Op, as_arguments, signature_of
from .scope import NO_SCOPE, changed, current_scope, device_name
from .sparse_tensor import may_stay_sparse, run_sparse

if TYPE_CHECKING:
    from .context import Context


class _AppliedOp:
    __slots__ = ("binding", "inputs", "outputs")

    def __init__(
        self, binding: Binding, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        self.binding, self.inputs, self.outputs = binding, inputs, outputs


class _AppliedCall:
    """A finished call. Its binding is made on demand, since naming a trace is costly."""

    __slots__ = ("_definition", "inputs", "outputs")

    def __init__(
        self, definition: Definition, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        self._definition, self.inputs, self.outputs = definition, inputs, outputs

    @property
    def binding(self) -> Binding:
        return bind_node(self._definition.spec, {})


class EagerHandler:
    """The part of a Context that applies ops."""

    _cpu: HostDevice
    _kernels: dict[Binding, Compute]
    """The kernel cache of `_cpu`."""

    def __init__(self, dispatcher: Dispatcher, *, has_fast_path: bool) -> None:
        self.library = FunctionLibrary()
        self._dispatcher, self._has_fast_path, self._is_closed = dispatcher, has_fast_path, False
        self._calls: weakref.WeakKeyDictionary[Definition, Any] = weakref.WeakKeyDictionary()

    @property
    def destination(self) -> Self:
        return self

    @contextlib.contextmanager
    def placing_on(self, device: str | Device | None) -> Iterator[None]:
        """Run ops in this context and on exactly this device, unrecorded by any tape."""
        with handled_by(self), changed(device=device_name(device or "")):
            yield

    def execute(self, op: Op) -> list[EagerTensor]:
        self._check_open()
        op = op.bound()
        for tensor in op.inputs:
            self._eager(tensor)
        handler = current_handler()
        if handler is self or handler.destination is not self:
            return self._run_unrecorded(op)
        inputs, attrs = op.inputs, None
        if isinstance(op.callee, str):
            inputs, attrs = group(inputs, op.binding.input_layout), op.binding.attrs
        with changed(device=op.device):
            return list(handler.apply(op.callee, inputs, attrs, op.name).outputs)  # type: ignore[arg-type]

    def _run_unrecorded(self, op: Op) -> list[EagerTensor]:
        outputs = self._run_on_device(op)
        if open_tapes and op.callee not in NO_GRADIENT:
            how = f"{op.type} in another thread or context"
            taping.note_unrecorded(how, op.inputs, outputs)
        return outputs

    def _run_on_device(self, op: Op) -> list[EagerTensor]:
        if not open_tapes:
            return self._dispatcher.run(op)
        with handled_by(self), taping.opaque():  # A tape sees the op, and not how a device runs it.
            return self._dispatcher.run(op)

    def apply(
        self, op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Applied:
        if not self._has_fast_path or current_scope.get() is not NO_SCOPE or activity.recording:
            return self._dispatch(op_type, inputs, attrs, name)
        if open_tapes and current_handler() is self:  # Tapes must hear of what they do not see.
            return self._dispatch(op_type, inputs, attrs, name)
        if not isinstance(op_type, str):
            return self._call(op_type, inputs, attrs, name)
        spec = self.library.get_spec(op_type)
        try:
            operands: Sequence[Any] = inputs
            binding = None
            if not attrs and len(inputs) == 2:  # Operators make most calls, and need no conversion.
                x, y = inputs
                if type(x) is type(y) is EagerTensor:
                    binding, arrays = spec.bindings.get((x.dtype, y.dtype)), [x.array, y.array]
            if binding is None:
                binding, operands = bind_operands(spec, inputs, attrs)
                arrays = [x.array for x in operands if x.is_plain]  # type: ignore[attr-defined]
                is_unusual = len(arrays) < len(operands) or op_type in SOURCES
                if is_unusual and may_stay_sparse(op_type, operands):
                    kernel = self._kernels.get(binding) or self._cpu.kernel(binding)
                    outputs = run_sparse(binding, kernel, operands)
                    return _AppliedOp(binding, operands, outputs)
            if len(arrays) == len(operands) and (
                compute := self._kernels.get(binding) or self._fast_kernel(binding)
            ):
                result = quiet_context().run(compute, *arrays)
                types = binding.output_dtypes
                if len(types) == 1:
                    return _AppliedOp(binding, operands, (EagerTensor(result, types[0]),))
                return _AppliedOp(binding, operands, tuple(map(EagerTensor, result, types)))
        except Exception as exception:
            raise call_failure(exception, spec, name, inputs) from exception.__cause__
        op = Op.of(cast("Context", self), op_type, binding, operands, "", name)
        return self._run(op, inputs, attrs)

    def _fast_kernel(self, binding: Binding) -> Compute | None:
        is_call = binding.functions or binding.spec.is_function
        return None if is_call else self._cpu.kernel(binding)

    def _call(
        self, definition: Definition, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Applied:
        known = self._calls.get(definition)
        if known is None:
            function = FunctionRef("", None, definition)
            if self._dispatcher.stepper.leaves_the_host(function, self.library):
                return self._dispatch(definition, inputs, attrs, name)
            types = signature_of(definition)
            known = self._calls[definition] = self._cpu.prepared(definition), *types
        run, input_types, output_types = known
        operands, lent = inputs, None
        arrays = [x.array for x in inputs if type(x) is EagerTensor]
        if len(arrays) < len(inputs):
            if open_tapes or current_handler() is not self:  # The caller may keep the operands.
                operands = list(map(as_tensor, inputs, input_types))
            else:
                operands, lent = lend(definition, inputs, input_types)
            arrays = [x.array for x in operands if x.is_plain]
            if len(arrays) < len(inputs):
                given = inputs if lent else [*operands, *inputs[len(operands) :]]
                return self._dispatch(definition, given, attrs, name)
        if [x.dtype for x in operands] != input_types:
            as_arguments(definition, inputs)  # It explains the failure.
        results = quiet_context().run(run, *arrays)
        if lent:
            results = detached(results, lent)
        return _AppliedCall(definition, operands, tuple(map(EagerTensor, results, output_types)))

    def _dispatch(
        self, op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Applied:
        self._check_open()
        device = current_scope.get().device
        if isinstance(op_type, str):
            spec = self.library.get_spec(op_type)
            try:
                binding, operands = bind_operands(spec, inputs, attrs)
            except Exception as exception:
                raise call_failure(exception, spec, name, inputs) from exception.__cause__
            op = Op.of(cast("Context", self), op_type, binding, operands, device, name)
        else:
            op = Op.of(
                cast("Context", self), op_type, None, as_arguments(op_type, inputs), device, name
            )
        return self._run(op, inputs, attrs)

    def _run(self, op: Op, inputs: Sequence[Any], attrs: Attrs | None) -> Applied:
        for tensor in op.inputs:
            if isinstance(tensor, GraphTensor):
                # An op on a graph's tensors joins that graph, with or without `as_default`.
                graph = tensor.graph
                with graph.as_default(), graph.device(op.device or graph.scopes.device):
                    return graph.apply(op.callee, inputs, attrs, op.name)
        outputs = self._run_unrecorded(op) if current_handler() is self else self._run_on_device(op)
        if isinstance(op.callee, str):
            return _AppliedOp(op.binding, op.inputs, outputs)
        return _AppliedCall(op.callee, op.inputs, outputs)

    def _eager(self, value: Any) -> EagerTensor:
        if isinstance(value, Variable):
            with self.placing_on(value.handle.device):
                value = value.read_value()
        if not isinstance(tensor := as_tensor(value), EagerTensor):
            raise InvalidArgumentError(f"{tensor.describe()} is part of a graph, and has no value")
        return tensor

    def _check_open(self) -> None:
        if self._is_closed:
            raise FailedPreconditionError("the context is closed")
