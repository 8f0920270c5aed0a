"""A device that logs the ops and copies that pass through it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...graph.operands import as_tensor
from ...graph.tensor import EagerTensor
from ...schemas.devices import LOCAL_CPU
from ...schemas.errors import InternalError, InvalidArgumentError
from ...schemas.public import public
from ..op import Op
from .protocol import Device, DeviceTensor


@public("__init__ copies ops unwrap")
class LoggingDevice(Device):
    """Runs everything on `underlying`, and records it in `copies` and `ops`.

    A `strict` one refuses the ops that are not placed on it.
    """

    def __init__(self, name: str, underlying: str = LOCAL_CPU, *, strict: bool = False) -> None:
        super().__init__(name)
        self.underlying, self._is_strict = underlying, strict
        self.copies: list[str] = []
        """The dtype and shape of each tensor that was copied in."""
        self.ops: list[str] = []
        """The type of each op that ran, or the name of the function."""

    def unwrap(self, tensor: Any) -> EagerTensor:
        """The ordinary tensor inside one of this device's, or inside a Variable's value."""
        with self.context.placing_on(self):
            tensor = as_tensor(tensor)
        if not self.holds(tensor):
            raise InvalidArgumentError(f"{tensor.describe()} is not on {self.name!r}")
        return tensor.payload

    def copy_in(self, tensor: EagerTensor) -> EagerTensor:
        copy = self.context.copy_to(tensor, self.underlying)
        self.copies.append(tensor.describe())
        return self.wrap(copy, copy.dtype)

    def copy_out(self, tensor: DeviceTensor) -> Any:
        raise InternalError(
            f"a tensor cannot be copied from {self.name!r}", hint="Use the device's unwrap."
        )

    def execute(self, op: Op) -> Sequence[EagerTensor]:
        if self._is_strict and not op.device:
            raise InvalidArgumentError(
                f"{self.name!r} refuses {op.type}, which is not placed on it"
            )
        inputs = [x.payload if self.holds(x) else x for x in op.inputs]
        outputs = op.replace(inputs=inputs, device=self.underlying).run()
        self.ops.append(op.type)
        return [self.wrap(tensor, tensor.dtype) for tensor in outputs]
