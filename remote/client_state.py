"""A worker's state for one client: a context, the values behind its handles, and its calls."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

from ..eager.context import Context
from ..eager.devices.host import HostDevice
from ..eager.op import Op
from ..eager.scope import options
from ..graph.tensor import EagerTensor
from ..schemas import dtypes, protos
from ..schemas.dtypes import Array, DType
from ..schemas.errors import InvalidArgumentError
from ..session.rendezvous import Rendezvous
from ..session.runtime import Resources
from .active_calls import ActiveCall, CallTable
from .connection import Connection, Operand, Peer
from .leases import ClientOptions
from .model_transfer import LoadedModel
from .partitions import Message, Partition, PartitionRunner, RunReply, RunRequest
from .wire import OP_CACHE_SIZE, Packet, is_cacheable, unpack

_unpack_cached = functools.lru_cache(OP_CACHE_SIZE)(unpack)


class ClientState:
    """Each public method without a docstring serves the request of that name."""

    def __init__(
        self,
        task: str,
        config: protos.ConfigProto,
        client_options: ClientOptions,
        shared: Mapping[str, Resources] | None,
    ) -> None:
        self._client_options, self._config = client_options, _merged(config, client_options)
        self.context = Context(
            self._config,
            soft_placement=client_options.is_soft,
            backend=client_options.backend,
            precision=client_options.precision,
            optimize=client_options.optimize,
        )
        self.context.devices.rearrange(task)
        for device in self.context.devices:
            if isinstance(device, HostDevice):
                runtime = device.functions.runtime
                runtime.files = client_options.files or runtime.files
                runtime.resources = runtime.resources if shared is None else shared[device.name]
        self._rendezvous, self._rendezvous_host = Rendezvous(), cast(tuple[str, ...], ())
        self.context.rendezvous.elsewhere = self._join_rendezvous
        self._held: dict[int, Any] = {}
        self._calls = CallTable()
        self._connections: dict[Peer, Connection] = {}
        self._last_contact = time.monotonic()

    def note_request(self, freed: Iterable[int], rendezvous_host: tuple[str, ...] | None) -> None:
        """Renew the lease and free dropped values.

        Every request from the client does this first.
        """
        self._last_contact = time.monotonic()
        self._rendezvous_host = rendezvous_host or self._rendezvous_host
        for key in freed:
            self._held.pop(key, None)

    @property
    def has_expired(self) -> bool:
        """Whether the keep-alive period has passed with no request."""
        return 0 < self._client_options.keep_alive < time.monotonic() - self._last_contact

    def load(self) -> tuple[int, int, int, int]:
        """Count the stored tensors, their bytes, the stored programs and the running calls."""
        held = list(self._held.values())
        tensors = [x for x in held if isinstance(x, EagerTensor)]
        size = sum((x.shape.size or 0) * x.dtype.numpy.itemsize for x in tensors)
        return len(tensors), size, len(held) - len(tensors), self._calls.count_running()

    def close(self) -> None:
        """End its calls and free what it holds."""
        self._calls.close()
        self._held.clear()
        self.context.rendezvous.elsewhere = None
        self.context.close()

    def renew(self) -> None:
        pass

    def cancel(self, number: int) -> None:
        self._calls.cancel(number)

    def fetch(self, key: int) -> Array:
        return self._find(key).array

    def deliver(self, number: int, message: Message) -> None:
        self._calls.get(number).put(message)

    def meet(self, number: int, *arguments: Any) -> list[Any]:
        with self._calls.get(number, waits=True) as call:
            return call.run(self._rendezvous.exchange, *arguments)

    def copy(self, number: int, device: str, operand: Operand, dtype: DType) -> None:
        with self._calls.get(number) as call:
            tensor = call.run(self._tensor, operand._replace(key=None), dtype)
            self._keep(call, [operand.key], [self.context.copy_to(tensor, device)])

    def op(
        self,
        number: int,
        description: Packet,
        operands: Sequence[Operand],
        keys: Sequence[int],
    ) -> list[Any]:
        binding, name, place = (
            _unpack_cached(description) if is_cacheable(description) else unpack(description)
        )
        with self._calls.get(number) as call:
            inputs = call.run(list, map(self._tensor, operands, binding.input_dtypes))
            op = Op.of(self.context, binding.spec.name, binding, inputs, place, name)
            device = self.context.devices.get(place)
            # The client has placed it, so most need none of the context's dispatching.
            if isinstance(device, HostDevice) and (binding in device.kernels or device.can_run(op)):
                outputs = call.run(device.execute, op)
            else:
                with options(cancellation=call.cancellation):
                    outputs = op.run()
            self._keep(call, keys, outputs)
            return list(map(_dims, outputs))

    def share(self, request: RunRequest) -> list[Message | RunReply]:
        return list(self.share_in_steps(request))

    def share_in_steps(self, request: RunRequest) -> Iterator[Message | RunReply]:
        with self._calls.get(request.call, waits=request.waits) as call:
            partition: Partition = self._program(request.partition)
            tensors = map(self._tensor, request.operands, [x.dtype for x in partition.inputs])
            for enclosed in request.messages:
                call.put(enclosed)
            runner = PartitionRunner(self.context.devices, call.take, request.is_traced)
            messages = runner.run(partition, [x.array for x in call.run(list, tensors)])
            while message := call.run(next, messages, None):
                if message.task in request.peers:
                    connection = self._connection(request.peers[message.task])
                    call.deliveries.append(
                        (connection, connection.send("control", "deliver", request.call, message))
                    )
                else:
                    yield message
            for connection, reference in call.deliveries:
                call.run(connection.result, reference)
            results = [
                self.context.devices.get(x.device).copy_in(EagerTensor(array, x.dtype))
                for x, array in zip(partition.results, runner.results(partition), strict=True)
            ]
            self._keep(call, request.keys, results)
            yield RunReply(list(map(_dims, results)), runner.timings)

    def load_model(self, number: int, key: int, name: str, files: Mapping[str, Array]) -> None:
        with self._calls.get(number) as call:
            model = LoadedModel(files, name, self._config, self._client_options)
            self._keep(call, [key], [model])

    def batch(self, number: int, key: int, feeds: Mapping[str, Any]) -> Any:
        with self._calls.get(number) as call:
            return self._find(key).run(feeds, call.check)

    def _keep(self, call: ActiveCall, keys: Sequence[Any], values: Sequence[Any]) -> None:
        call.check()  # Nobody would free the results of a cancelled call.
        self._held.update(zip(keys, values, strict=True))

    def _find(self, key: int | None) -> Any:
        if key is None or (found := self._held.get(key)) is None:
            raise InvalidArgumentError("the worker does not hold that value any more")
        return found

    def _program(self, operand: Operand) -> Any:
        if operand.key is not None and operand.value is not None:
            self._held.setdefault(operand.key, operand.value)
        return self._find(operand.key)

    def _tensor(self, operand: Operand, dtype: DType) -> EagerTensor:
        key, array, origin = operand
        if key in self._held or (array is None and origin is None):
            return self._find(key)
        if dtype is dtypes.resource:
            raise InvalidArgumentError("a resource cannot leave its task")
        tensor = EagerTensor(
            self._connection(origin[0]).ask("fetch", origin[1]) if origin else array, dtype
        )
        return tensor if key is None else self._held.setdefault(key, tensor)

    def _join_rendezvous(self, *arguments: Any) -> list[Any]:
        return self._connection(Peer(*self._rendezvous_host)).perform("meet", *arguments)

    def _connection(self, peer: Peer) -> Connection:
        if (connection := self._connections.get(peer)) is None:
            connection = self._connections[peer] = Connection.to(peer)
        return connection


def _dims(tensor: EagerTensor) -> Any:
    return tensor.array.shape if tensor.is_in_host_memory else tensor.shape.dims


def _merged(own: protos.ConfigProto, client_options: ClientOptions) -> protos.ConfigProto:
    """The worker's config, with the client's graph options."""
    config, requested = protos.ConfigProto(), protos.ConfigProto.FromString(client_options.config)
    config.CopyFrom(own)
    config.graph_options.MergeFrom(requested.graph_options)
    threads = own.intra_op_parallelism_threads or requested.intra_op_parallelism_threads
    config.intra_op_parallelism_threads = threads
    return config
