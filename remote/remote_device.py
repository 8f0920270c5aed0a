"""The client's proxy for a worker's device. Its tensors hold keys to values on the worker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..eager.devices.protocol import Device, DeviceTensor
from ..eager.op import Op
from ..graph.tensor import EagerTensor
from ..opdefs.binding import Binding
from ..schemas import dtypes
from ..schemas.devices import DeviceAttributes
from ..schemas.dtypes import Array
from ..schemas.errors import Error, InvalidArgumentError
from .connection import RemoteHandle
from .leases import Lease
from .wire import OP_CACHE_SIZE, Packet, is_cacheable, pack


class RemoteDevice(Device):
    """Runs single ops on a worker. Function calls are partitioned by `call_planner` instead."""

    is_physical = is_remote = True

    def __init__(self, attributes: DeviceAttributes, connection: Lease) -> None:
        super().__init__(attributes.name)
        self.incarnation = attributes.incarnation
        self.memory_limit_bytes = attributes.memory_limit_bytes
        self.connection = connection
        self._is_closed = False
        self._descriptions: dict[tuple[Binding, str | None], Packet] = {}

    def mirror(self, tensor: EagerTensor) -> EagerTensor:
        """Defer the copy: the value goes with the op that needs it, or comes from its worker."""
        held = remote_handle_of(tensor)
        if held is None:
            held = RemoteHandle(self.connection, tensor.array, tensor.array.shape)
        elif held.connection is not self.connection:
            held = RemoteHandle(self.connection, held, held.shape)
        return self.wrap(held, tensor.dtype)

    def copy_in(self, tensor: EagerTensor) -> EagerTensor:
        source: Any = self.mirror(tensor)
        copy = source.payload
        if copy.source is not None:
            self.connection.perform("copy", self.name, copy.operand(), tensor.dtype)
            copy.mark_arrived()
        return source

    def copy_out(self, tensor: DeviceTensor) -> Array:
        if tensor.dtype is dtypes.resource:
            raise InvalidArgumentError(f"a resource cannot leave its device, {self.name!r}")
        if self._is_closed:
            raise InvalidArgumentError(
                f"the tensor was on {self.name!r}, which has been replaced, removed or closed"
            )
        return self.connection.ask("fetch", tensor.payload.key)

    def execute(self, op: Op) -> Sequence[EagerTensor]:
        inputs = [tensor.payload for tensor in op.inputs]
        outputs = [RemoteHandle(self.connection) for _ in op.output_dtypes]
        operands, keys = [tuple(x.operand()) for x in inputs], [x.key for x in outputs]
        shapes = self.connection.perform("op", self._described(op), operands, keys)
        for held in inputs:
            held.mark_arrived()
        for held, shape in zip(outputs, shapes, strict=True):
            held.shape = shape
        return list(map(self.wrap, outputs, op.output_dtypes))

    def _described(self, op: Op) -> Packet:
        """The pickled op, cached, since pickling one takes longer than running it."""
        key = op.binding, op.name
        if (packet := self._descriptions.get(key)) is None:
            packet = pack((*key, self.name))
            if is_cacheable(packet):
                if len(self._descriptions) >= OP_CACHE_SIZE:
                    self._descriptions.clear()
                self._descriptions[key] = packet
        return packet

    def summarize(self, tensor: DeviceTensor) -> str:
        if tensor.dtype.is_handle:
            return f"<{tensor.dtype}>"
        try:
            return np.array2string(tensor.array, separator=", ", prefix="Tensor(")
        except Error as error:
            return f"<{type(error).__name__}: {error.message}>"

    def close(self) -> None:
        self._is_closed = True
        self.connection.close()


def remote_handle_of(tensor: EagerTensor) -> RemoteHandle | None:
    is_remote = isinstance(tensor, DeviceTensor) and isinstance(tensor.owner, RemoteDevice)
    return tensor.payload if is_remote else None  # type: ignore[attr-defined]
