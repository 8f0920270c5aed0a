"""Context: owns the devices, functions and executors of eager execution."""

from __future__ import annotations

import collections
import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Self

from ..function.compiling import Options
from ..function.library_function import Function
from ..function.variable import Variable
from ..graph import taping
from ..graph.seam import handled_by
from ..graph.taping import open_tapes
from ..graph.tensor import EagerTensor
from ..opdefs.kernels import replacement_listeners
from ..schemas import devices, protos
from ..schemas.concurrency import Lock
from ..schemas.errors import InvalidArgumentError, UnimplementedError
from ..schemas.providers import provider
from ..schemas.public import public
from ..session.device_types import device_types, local_device_names
from ..session.plan.precision import Precision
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
from .handler import EagerHandler
from .op import as_tuple
from .pending import current
from .run_metadata import MetadataCollector
from .scope import Policy, as_policy, current_scope, device_name

_contexts: weakref.WeakSet[Context] = weakref.WeakSet()


def _clear_kernel_caches() -> None:
    for context in list(_contexts):
        context.clear_caches()


replacement_listeners.append(_clear_kernel_caches)


@public(
    "__init__ as_default list_devices add_device remove_device copy_to pack add_function",
    "get_function list_functions remove_function executor placement_policy wait clear_errors",
    "clear_caches collecting_run_metadata export_run_metadata close",
    "set_server_def update_server_def is_alive",
)
class Context(EagerHandler):
    """Runs ops eagerly, and owns the devices, resources and functions that they use.

    There is a default one. `cpus` and `soft_placement` override the ConfigProto `config`. With
    `asynchronous`, ops return before they have run. `backend`, `precision` and `optimize` are as in
    a Session, and apply to functions.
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
        precision: str | Precision = "float32",
        optimize: bool = True,
    ) -> None:
        config = as_config(config)
        if config and config.experimental.use_tfrt:
            raise UnimplementedError("there is no TFRT runtime")
        if soft_placement is None:
            soft_placement = bool(config and config.allow_soft_placement)
        logs = bool(config and config.log_device_placement)
        self.devices = DeviceSet(is_soft=soft_placement)
        self._settings = Settings.of(config, backend, optimize, precision)
        self.rendezvous = Rendezvous()
        dispatcher = Dispatcher(
            self.devices, Executor(asynchronous=asynchronous), as_policy(placement_policy), logs
        )
        self._allows_fast_path = not (asynchronous or logs)
        super().__init__(dispatcher, has_fast_path=self._allows_fast_path)
        self._additions: collections.Counter[str] = collections.Counter()
        self._collector = MetadataCollector(self._settings.options)
        self._collectors, self._lock = 0, Lock()
        self._worker_options = config, backend, optimize, precision
        self._membership: ClusterMembership | None = None
        self._close_devices = weakref.finalize(self, self.devices.close)
        self._cpu, *_ = [self.add_device(name) for name in local_device_names(config, cpus)]
        self._kernels = self._cpu.kernels
        _contexts.add(self)

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Self]:
        """Make `ops`, operators and traced functions run in this context."""
        with handled_by(self):
            yield self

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
        """Join a cluster as the ServerDef's own task, and connect to all its other tasks.

        Their workers have `timeout` seconds to come up. They drop this context's state after
        `keep_alive` seconds without a request from this process, or with 0 never.
        `clear_existing_contexts` makes them drop the state of every other client now.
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
                self._update_fast_path()

    def _cluster(self) -> ClusterMembership:
        self._check_open()
        with self._lock:
            if self._membership is None:
                create = provider("context_cluster")
                self._membership = create(self._dispatcher, *self._worker_options)
            return self._membership

    def copy_to(self, tensor: Any, device: str | Device) -> EagerTensor:
        """Copy a tensor to a device. Devices in host memory share one buffer."""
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
        """Pack tensors or Variables into one argument. Each op reads the one on its own device."""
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
        """The executor that runs this thread's ops."""
        return current_scope.get().executor or self._dispatcher.executor

    @property
    def placement_policy(self) -> Policy:
        """The placement policy for this thread's ops."""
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
        """Clear the error of each executor that has failed."""
        for executor in self._dispatcher.executors():
            executor.clear_error()

    @contextlib.contextmanager
    def collecting_run_metadata(self) -> Iterator[None]:
        """Record the timing of each op inside, in any thread, and the graphs of each function."""
        self._count_collectors(1)
        try:
            yield
        finally:
            self._count_collectors(-1)

    def _count_collectors(self, change: int) -> None:
        with self._lock:
            self._collectors += change
            self._dispatcher.collector = self._collector if self._collectors else None
            self._update_fast_path()

    def _update_fast_path(self) -> None:
        """Recompute whether ops may skip the dispatcher. That assumes the default task name."""
        is_watched = self._collectors or self.devices.task != devices.LOCAL_TASK
        self._has_fast_path = self._allows_fast_path and not (is_watched or self._is_closed)

    def export_run_metadata(self) -> protos.RunMetadata:
        """Wait for the pending ops, and return and reset the collected metadata."""
        self.wait()
        return self._collector.take()

    def add_function(self, function: Any, gradient: Any = None) -> str:
        """Store a copy of a function, which then works as an op type, and return its name."""
        self._check_open()
        name = self.library.add(function, gradient)
        self._additions[name] += 1
        return name

    def list_functions(self) -> list[str]:
        """The names of its functions, including those that they call."""
        self._check_open()
        return list(self.library)

    def get_function(self, name: str) -> Function:
        """A copy of one of its functions."""
        self._check_open()
        return Function.from_library(self, name)

    def remove_function(self, name: str) -> None:
        """Remove a function. One that was added several times must be removed as often."""
        self._check_open()
        if self._additions[name] <= 1:
            self._dispatcher.drain()  # Queued calls find it by name.
            self.library.remove(name)
            self.clear_caches()
        self._additions -= collections.Counter([name])

    def clear_caches(self) -> None:
        """Drop cached kernels, plans and copies. Functions and variables stay."""
        self._calls.clear()
        self._dispatcher.clear_caches()
        for device in self.devices:
            call_hook(device, "clear_caches")

    def close(self) -> None:
        """Finish its pending ops and free all it owns. Raises any error not yet reported."""
        self._is_closed, self._has_fast_path = True, False
        failures = self._dispatcher.drain()
        self.clear_caches()
        self._close_devices()
        if self._dispatcher.cancellation.is_cancelled:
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
            self._dispatcher.cancellation.cancel()
        self.close()

    def _create_device(self, name: str) -> Device:
        device_type = devices.parse_device(name).type
        known = device_types.get(device_type or "")
        if known and known.create:
            return known.create(name)
        if device_type not in ("CPU", None) and not known:
            raise InvalidArgumentError(f"there is no device type {device_type}")
        return HostDevice(name, self.library, self._settings, self.rendezvous)


def default_context() -> Context:
    """Create the default context. It also gains device types that are registered later."""
    context = Context()

    def add_new_devices() -> None:
        for local in local_device_names(None):
            name = context.devices.task + local.removeprefix(devices.LOCAL_TASK)
            if name not in context.devices:
                context.add_device(name)

    type_listeners.append(add_new_devices)
    return context
