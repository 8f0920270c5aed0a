"""Context: the handler that runs each op as it is applied.

An op on plain tensors, with nothing asked of it, goes straight to its kernel. Any other goes
through the Dispatcher.
"""

from __future__ import annotations

import collections
import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Self

from ..function.compiling import Options
from ..function.gradients.registry import NO_GRADIENT
from ..function.library_function import Function
from ..function.variable import Variable
from ..graph import taping
from ..graph.library import Definition, FunctionLibrary
from ..graph.operands import as_tensor, bind_operands, call_failure
from ..graph.operation import GraphTensor
from ..graph.seam import Applied, OpType, current_handler, handled_by
from ..graph.taping import open_tapes
from ..graph.tensor import EagerTensor, Tensor
from ..opdefs.binding import Binding, bind_node, group
from ..opdefs.kernels import Compute, quiet_context, replacement_listeners
from ..schemas import activity, devices, protos
from ..schemas.attrs import Attrs, FunctionRef
from ..schemas.concurrency import Lock
from ..schemas.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from ..schemas.providers import provider
from ..schemas.public import public
from ..session.device_types import device_types, local_device_names
from ..session.plan.settings import Settings, as_config
from ..session.rendezvous import Rendezvous
from .cluster import ClusterMembership
from .device_set import DeviceSet
from .devices.host import HostDevice
from .devices.packed import PackedTensor, check_packable
from .devices.plugins import type_listeners
from .devices.protocol import Device, call_hook
from .dispatch import Dispatcher
from .executor import Executor
from .metadata import Collector
from .op import Op, as_arguments, as_tuple, signature_of
from .pending import current
from .scope import NO_SCOPE, Policy, as_policy, changed, current_scope, device_name

_contexts: weakref.WeakSet[Context] = weakref.WeakSet()


def _forget_kernels() -> None:
    for context in list(_contexts):
        context.clear_caches()


replacement_listeners.append(_forget_kernels)


class _Ran:
    __slots__ = ("binding", "inputs", "outputs")

    def __init__(
        self, binding: Binding, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        self.binding, self.inputs, self.outputs = binding, inputs, outputs


class _Called:
    """A traced function is named, and so bound, only if someone asks."""

    __slots__ = ("_definition", "inputs", "outputs")

    def __init__(
        self, definition: Definition, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        self._definition, self.inputs, self.outputs = definition, inputs, outputs

    @property
    def binding(self) -> Binding:
        return bind_node(self._definition.spec, {})


@public(
    "__init__ as_default list_devices add_device remove_device copy_to pack add_function",
    "get_function list_functions remove_function executor placement_policy wait clear_errors",
    "clear_caches collecting_run_metadata export_run_metadata close",
    "set_server_def update_server_def is_alive",
)
class Context:
    """Runs ops eagerly, and owns the devices, resources and functions that they use.

    There is a default one. `cpus` and `soft_placement` override the ConfigProto `config`. With
    `asynchronous`, ops return before they have run. `backend` and `optimize` apply to functions.
    """

    def __init__(
        self,
        config: Any = None,
        *,
        cpus: int | None = None,
        soft_placement: bool | None = None,
        placement_policy: Policy = "silent",
        asynchronous: bool = False,
        backend: str | Options = "auto",
        optimize: bool = True,
    ) -> None:
        config = as_config(config)
        if config and config.experimental.use_tfrt:
            raise UnimplementedError("there is no TFRT runtime")
        if soft_placement is None:
            soft_placement = bool(config and config.allow_soft_placement)
        logs = bool(config and config.log_device_placement)
        self.library = FunctionLibrary()
        self.devices = DeviceSet(is_soft=soft_placement)
        self._settings, self.rendezvous = Settings.of(config, backend, optimize), Rendezvous()
        self._dispatcher = Dispatcher(
            self.devices, Executor(asynchronous=asynchronous), as_policy(placement_policy), logs
        )
        self._additions: collections.Counter[str] = collections.Counter()
        self._calls: weakref.WeakKeyDictionary[Definition, Any] = weakref.WeakKeyDictionary()
        self._collector = Collector(self._settings.options)
        self._collectors, self._lock = 0, Lock()
        self._is_plain = self._starts_plain = not (asynchronous or logs)
        self._is_closed = False
        self._worker_options = config, backend, optimize
        self._membership: ClusterMembership | None = None
        self._close_devices = weakref.finalize(self, self.devices.close)
        self._cpu, *_ = [self.add_device(name) for name in local_device_names(config, cpus)]
        self._kernels: dict[Binding, Compute] = self._cpu.kernels
        _contexts.add(self)

    @property
    def destination(self) -> Self:
        return self

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Self]:
        """Make `ops`, operators and traced functions run in this context."""
        with handled_by(self):
            yield self

    @contextlib.contextmanager
    def placing_on(self, device: str | Device | None) -> Iterator[None]:
        """Make ops run in this context, on just this device, and out of sight of any tape."""
        with handled_by(self), changed(device=device_name(device or "")):
            yield

    def list_devices(self) -> list[devices.DeviceAttributes]:
        """Every device on which it can place ops."""
        self._check_open()
        return [
            devices.DeviceAttributes(
                x.name, devices.parse_device(x.name).type or "", x.memory_limit_bytes, x.incarnation
            )
            for x in self.devices
        ]

    def add_device(self, device: Device | str) -> Any:
        """Add a `Device`, or by its full name one of a known type, and return it."""
        self._check_open()
        added = self._create_device(device) if isinstance(device, str) else device
        if not isinstance(added, Device):
            raise InvalidArgumentError(f"expected a Device or a full name, not {added!r:.60}")
        with self.devices.adding(added):
            added.attach(self)
        self._calls.clear()
        return added

    def remove_device(self, device: str | Device) -> None:
        """Finish the pending ops and close a device. Its tensors are refused from then on."""
        self._check_open()
        found = self.devices.get(device_name(device))
        if found is self._cpu:
            raise InvalidArgumentError("a context cannot do without its first CPU")
        if found.is_remote:
            raise InvalidArgumentError(
                f"{found.name!r} is a worker's, and comes and goes with its task",
                hint="Leave the task out of a ServerDef, and call update_server_def.",
            )
        self._dispatcher.drain()
        self.devices.remove(found)
        self.clear_caches()

    def set_server_def(
        self,
        server_def: Any,
        *,
        timeout: float = 60.0,
        keep_alive: float = 600.0,
        clear_existing_contexts: bool = False,
    ) -> None:
        """Become the ServerDef's own task, and gain the devices of all its others, afresh.

        Their workers have `timeout` seconds to come up. They drop this context's state after
        `keep_alive` seconds with no word from this process, or with 0 never.
        `clear_existing_contexts` makes them drop that of every other client now.
        """
        with self._changing_cluster() as membership:
            membership.set(self, server_def, timeout, keep_alive, clear_existing_contexts)

    def update_server_def(self, server_def: Any, *, timeout: float = 60.0) -> None:
        """Add, remove or replace tasks. Those that stay keep their tensors and variables."""
        with self._changing_cluster() as membership:
            membership.update(self, server_def, timeout)

    def is_alive(self, task: str, *, timeout: float = 10.0) -> bool:
        """Whether the worker of a task answers in time, and still has this context's state."""
        return self._cluster().is_alive(device_name(task), timeout)

    @contextlib.contextmanager
    def _changing_cluster(self) -> Iterator[ClusterMembership]:
        try:
            yield self._cluster()
        finally:
            self._calls.clear()
            with self._lock:
                self._choose_path()

    def _cluster(self) -> ClusterMembership:
        self._check_open()
        with self._lock:
            if self._membership is None:
                create = provider("context_cluster")
                self._membership = create(self._dispatcher, *self._worker_options)
            return self._membership

    def copy_to(self, tensor: Any, device: str | Device) -> EagerTensor:
        """The same value on a device. Those in host memory share one buffer."""
        self._check_open()
        source = self._eager(tensor)
        copy = self._dispatcher.copy(source, self.devices.get(device_name(device)))
        origin = tensor.handle if isinstance(tensor, Variable) else source
        if copy is not origin and open_tapes:
            taping.note_unrecorded("a copy in another thread", [origin], [copy])
            for tape in taping.own_tapes.get():
                tape.record_step(origin, copy, lambda grad: self.copy_to(grad, source.device))
        return copy

    def pack(self, tensors: Sequence[Any]) -> EagerTensor:
        """One argument for several tensors or Variables: each op reads that on its own device."""
        self._check_open()
        tensors = [
            self._eager(x.handle if isinstance(x, Variable) else x) for x in as_tuple(tensors)
        ]
        packed = self._packed(tensors)
        taping.note_unrecorded("Context.pack", tensors, [packed])
        return packed

    def _packed(self, tensors: list[EagerTensor]) -> EagerTensor:
        for owner in map(self.devices.custom_owner, map(current, tensors)):
            if owner is not None:
                return call_hook(owner, "pack", list(map(current, tensors)))
        check_packable(tensors)
        return PackedTensor(tensors, self.devices.composite_name(tensors))

    @property
    def executor(self) -> Executor:
        """The one that this thread's ops go to."""
        return current_scope.get().executor or self._dispatcher.executor

    @property
    def placement_policy(self) -> Policy:
        """The one that this thread's ops follow."""
        return current_scope.get().placement_policy or self._dispatcher.policy

    def wait(self) -> None:
        """Finish its pending ops, on every executor and device, and raise if any has failed."""
        self._check_open()
        failures = self._dispatcher.drain()
        with contextlib.ExitStack() as stack:
            for device in self.devices:
                stack.callback(call_hook, device, "wait")
        if failures:
            failures[0].throw()

    def clear_errors(self) -> None:
        """Revive each executor that has failed."""
        for executor in self._dispatcher.executors():
            executor.clear_error()

    @contextlib.contextmanager
    def collecting_run_metadata(self) -> Iterator[None]:
        """Note the timing of each op inside, in any thread, and the graphs of each function."""
        self._count_collectors(1)
        try:
            yield
        finally:
            self._count_collectors(-1)

    def _count_collectors(self, change: int) -> None:
        with self._lock:
            self._collectors += change
            self._dispatcher.collector = self._collector if self._collectors else None
            self._choose_path()

    def _choose_path(self) -> None:
        """A plain tensor counts as being on the first CPU of the job localhost."""
        is_watched = self._collectors or self.devices.task != devices.LOCAL_TASK
        self._is_plain = self._starts_plain and not (is_watched or self._is_closed)

    def export_run_metadata(self) -> protos.RunMetadata:
        """Wait for the pending ops, and hand over what has been collected."""
        self.wait()
        return self._collector.take()

    def add_function(self, function: Any, gradient: Any = None) -> str:
        """Store a copy of a function, which then works as an op type, and return its name."""
        self._check_open()
        name = self.library.add(function, gradient)
        self._additions[name] += 1
        return name

    def list_functions(self) -> list[str]:
        """The names of its functions, with those that they call."""
        self._check_open()
        return list(self.library)

    def get_function(self, name: str) -> Function:
        """A copy of one of its functions."""
        self._check_open()
        return Function.from_library(self, name)

    def remove_function(self, name: str) -> None:
        """A function that was added several times stays until it is removed as often."""
        self._check_open()
        if self._additions[name] <= 1:
            self._dispatcher.drain()  # Queued calls find it by name.
            self.library.remove(name)
            self.clear_caches()
        self._additions -= collections.Counter([name])

    def clear_caches(self) -> None:
        """Forget kernels, plans and copies. Functions and variables stay."""
        self._calls.clear()
        self._dispatcher.clear_caches()
        for device in self.devices:
            call_hook(device, "clear_caches")

    def close(self) -> None:
        """Finish its pending ops and free all it owns. An error that nobody has seen is raised."""
        self._is_closed, self._is_plain = True, False
        failures = self._dispatcher.drain()
        self.clear_caches()
        self._close_devices()
        if self._dispatcher.abandonment.is_cancelled:
            for failure in failures:
                failure.was_raised = True
        self._dispatcher.executor.close()
        for failure in failures:
            if not failure.was_raised:
                failure.throw()

    def __repr__(self) -> str:
        state = "closed" if self._is_closed else f"of {len(list(self.devices))} devices"
        return f"<Context {state}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if kind is not None:  # Nobody will want the results, and the ops may never end.
            self._dispatcher.abandonment.cancel()
        self.close()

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
        if not self._is_plain or current_scope.get() is not NO_SCOPE or activity.recording:
            return self._dispatch(op_type, inputs, attrs, name)
        if open_tapes and current_handler() is self:  # Tapes must hear of what they do not see.
            return self._dispatch(op_type, inputs, attrs, name)
        if not isinstance(op_type, str):
            return self._call(op_type, inputs, attrs, name)
        spec = self.library.get_spec(op_type)
        try:
            binding, operands = bind_operands(spec, inputs, attrs)
            arrays = [x.array for x in operands if x.is_plain]  # type: ignore[attr-defined]
            if len(arrays) == len(operands) and (
                compute := self._kernels.get(binding) or self._plain_kernel(binding)
            ):
                result = quiet_context().run(compute, *arrays)
                types = binding.output_dtypes
                if len(types) == 1:
                    return _Ran(binding, operands, (EagerTensor(result, types[0]),))
                return _Ran(binding, operands, tuple(map(EagerTensor, result, types)))
        except Exception as exception:
            raise call_failure(exception, spec, name, inputs) from exception.__cause__
        op = Op.of(self, op_type, binding, operands, "", name)
        return self._run(op, inputs, attrs)

    def _plain_kernel(self, binding: Binding) -> Compute | None:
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
        operands = inputs
        arrays = [x.array for x in inputs if type(x) is EagerTensor]
        if len(arrays) < len(inputs):
            operands = list(map(as_tensor, inputs, input_types))
            arrays = [x.array for x in operands if x.is_plain]
            if len(arrays) < len(inputs):
                given = [*operands, *inputs[len(operands) :]]
                return self._dispatch(definition, given, attrs, name)
        if [x.dtype for x in operands] != input_types:
            as_arguments(definition, inputs)  # It explains the failure.
        results = quiet_context().run(run, *arrays)
        return _Called(definition, operands, tuple(map(EagerTensor, results, output_types)))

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
            op = Op.of(self, op_type, binding, operands, device, name)
        else:
            op = Op.of(self, op_type, None, as_arguments(op_type, inputs), device, name)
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
            return _Ran(op.binding, op.inputs, outputs)
        return _Called(op.callee, op.inputs, outputs)

    def _create_device(self, name: str) -> Device:
        device_type = devices.parse_device(name).type
        known = device_types.get(device_type or "")
        if known and known.create:
            return known.create(name)
        if device_type not in ("CPU", None) and not known:
            raise InvalidArgumentError(f"there is no device type {device_type}")
        return HostDevice(name, self.library, self._settings, self.rendezvous)

    def _eager(self, value: Any) -> EagerTensor:
        if isinstance(value, Variable):
            with self.placing_on(value.handle.device):  # type: ignore[attr-defined]
                value = value.read_value()
        if not isinstance(tensor := as_tensor(value), EagerTensor):
            raise InvalidArgumentError(f"{tensor.describe()} is part of a graph, and has no value")
        return tensor

    def _check_open(self) -> None:
        if self._is_closed:
            raise FailedPreconditionError("the context is closed")


def default_context() -> Context:
    """Nobody sees when it is made, so it also gains the types of device that come later."""
    context = Context()

    def catch_up() -> None:
        for local in local_device_names(None):
            name = context.devices.task + local.removeprefix(devices.LOCAL_TASK)
            if name not in context.devices:
                context.add_device(name)

    type_listeners.append(catch_up)
    return context
