"""A device that runs each op on several others at once."""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from ...graph.operands import as_tensor
from ...graph.taping import note_unrecorded
from ...graph.tensor import EagerTensor, Immediate
from ...schemas.concurrency import ThreadPool
from ...schemas.devices import parse_device
from ...schemas.errors import InvalidArgumentError, UnimplementedError
from ...schemas.public import public
from ...schemas.shapes import Shape
from ..cancellation import Cancellation
from ..executor import Executor
from ..op import Op, as_tuple
from ..scope import device_name, options
from .protocol import Device, DeviceTensor

_WAYS_IN_AND_OUT = "Use the device's pack and unpack."


@public("__init__ components pack unpack")
class ParallelDevice(Device):
    """Its tensors have a component on each of `components`, and its ops run once for each.

    Components are devices or their names. They may repeat, and may be parallel themselves.
    """

    def __init__(self, name: str, components: Iterable[str | Device]) -> None:
        super().__init__(name)
        self.components = () if isinstance(components, str) else tuple(map(device_name, components))
        """The names of the devices that it spans."""
        parts = list(map(parse_device, self.components))
        is_circular = any(x.type and x.matches(parse_device(name)) for x in parts)
        if not self.components or not all(self.components) or is_circular:
            raise InvalidArgumentError("a parallel device needs a list of other devices")
        # A component may wait for the others, so none must ever wait for a free thread.
        self._threads = ThreadPool("parallel", sys.maxsize)
        self._at_once = Executor(asynchronous=False)

    def pack(self, tensors: Sequence[Any]) -> EagerTensor:
        """Pack one tensor or value for each component into a parallel tensor."""
        self._check_count(len(as_tuple(tensors)))
        parts = list(map(self.context.copy_to, map(self._foreign, tensors), self.components))
        if len({part.dtype for part in parts}) > 1:
            types = [part.dtype for part in parts]
            raise InvalidArgumentError(f"cannot pack tensors of different dtypes: {types}")
        packed = self.wrap(tuple(parts), parts[0].dtype)
        note_unrecorded("ParallelDevice.pack", parts, [packed])
        return packed

    def unpack(self, tensor: Any) -> list[EagerTensor]:
        """The components of a tensor, or of a Variable's value."""
        with self.context.placing_on(self):
            tensor = as_tensor(tensor)
        if not self.holds(tensor):
            raise InvalidArgumentError(f"cannot unpack {tensor.describe()}: it is not on {self}")
        note_unrecorded("ParallelDevice.unpack", [tensor], tensor.payload)
        return list(tensor.payload)

    def copy_in(self, tensor: EagerTensor) -> EagerTensor:
        raise UnimplementedError(f"a tensor cannot be copied to {self}", hint=_WAYS_IN_AND_OUT)

    def copy_out(self, tensor: DeviceTensor) -> Any:
        raise UnimplementedError(f"a tensor cannot be copied from {self}", hint=_WAYS_IN_AND_OUT)

    def execute(self, op: Op) -> Sequence[EagerTensor]:
        if not op.device:
            raise InvalidArgumentError(
                f"{op.type} has an input on {self}, but is not placed there",
                hint="Run it inside `with opweave.device(...)`, or unpack the input.",
            )
        if op.type == "TPUReplicatedInput":
            return [self.pack(op.inputs)]
        if op.type == "TPUReplicatedOutput":
            self._check_count(len(op.output_dtypes))
            return self.unpack(op.inputs[0])
        columns = [self._components_of(tensor, op) for tensor in op.inputs]
        results = self._run_together(
            [
                op.replace(inputs=[column[index] for column in columns], device=device)
                for index, device in enumerate(self.components)
            ]
        )
        return list(map(self.wrap, zip(*results, strict=True), op.output_dtypes))

    def shape_of(self, tensor: DeviceTensor) -> Shape:
        shape, *others = [part.shape for part in tensor.payload]
        for other in others:
            if other.rank != shape.rank:
                raise UnimplementedError(f"components of shapes {shape} and {other} have no shape")
            shape = shape.generalize(other)
        return shape

    def summarize(self, tensor: DeviceTensor) -> str:
        values = [x.array if x.is_in_host_memory else x for x in tensor.payload]
        pairs = zip(self.components, values, strict=True)
        return "{" + ", ".join(f"{device!r}: {value}" for device, value in pairs) + "}"

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _check_count(self, count: int) -> None:
        if count != len(self.components):
            raise InvalidArgumentError(f"{self} has {len(self.components)} components, not {count}")

    def _foreign(self, value: Any) -> Any:
        if self.holds(value):
            raise InvalidArgumentError(f"cannot pack a tensor that is already on {self}")
        return value

    def _components_of(self, tensor: EagerTensor, op: Op) -> Sequence[EagerTensor]:
        if self.holds(tensor):
            return tensor.payload
        if isinstance(tensor, Immediate):  # Such as the 2 in `x * 2`.
            return [tensor] * len(self.components)
        raise InvalidArgumentError(
            f"{op.type} is on {self}, but its input {tensor.describe()} is not",
            hint=_WAYS_IN_AND_OUT,
        )

    def _run_together(self, ops: Sequence[Op]) -> list[Sequence[EagerTensor]]:
        self.context.executor.wait()  # Earlier ops may write to the variables that these use.
        cancellation, failures = Cancellation(), []

        def run(op: Op) -> Sequence[EagerTensor]:
            try:
                with options(executor=self._at_once, cancellation=cancellation):
                    return op.run()
            except BaseException as exception:
                failures.append(exception)
                cancellation.cancel()
                return ()

        others = [self._threads.submit(contextvars.copy_context().run, run, op) for op in ops[1:]]
        try:
            results = [run(ops[0]), *(future.result() for future in others)]
        finally:
            cancellation.cancel()  # In case this thread was interrupted.
        if failures:
            raise failures[0]
        return results
