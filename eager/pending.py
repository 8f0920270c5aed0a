"""The outputs of ops that an executor has yet to finish."""

from __future__ import annotations

from typing import Any

from ..function.variable import VariableHandle
from ..graph.taping import check_not_recorded
from ..graph.tensor import EagerTensor
from ..opdefs.facts import Fact
from ..schemas.dtypes import Array
from ..schemas.errors import Error
from ..schemas.shapes import UNKNOWN
from .executor import Future


class PendingTensor(EagerTensor):
    """The output of a queued op. Its dtype, devices and inferred shape are known at once."""

    __slots__ = ("_future", "_index", "backing_device", "device", "expected", "is_in_host_memory")

    is_plain = False
    device: str
    backing_device: str

    def __init__(
        self,
        future: Future,
        index: int,
        expected: Fact,
        device: str,
        backing_device: str,
        is_in_host_memory: bool,
    ) -> None:
        self._future, self._index = future, index
        self.expected, self.dtype = expected, expected.dtype
        self.device, self.backing_device = device, backing_device
        self.is_in_host_memory = is_in_host_memory

    @property
    def is_pending(self) -> bool:
        return not self._future.done()

    def result(self) -> EagerTensor:
        """Waits for its op, and raises the error if that failed."""
        return self._future.result()[self._index]

    @property
    def array(self) -> Array:  # type: ignore[override]
        return self.result().array

    @property
    def fact(self) -> Fact:
        if self.is_pending and self.expected.shape.is_fully_defined:
            return self.expected
        return self.result().fact

    def describe(self) -> str:
        return f"{self.dtype}{self.expected.shape}"

    def compact_array(self) -> Array:
        return self.result().compact_array()

    def __dlpack__(self, **options: Any) -> Any:
        check_not_recorded(self, "DLPack")
        return self.result().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.result().__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return finished, (self.result(),)

    def __repr__(self) -> str:
        try:
            return repr(self.result())
        except Error as error:
            return f"Tensor(<{type(error).__name__}: {error.message}>, dtype={self.dtype})"


def current(tensor: EagerTensor) -> EagerTensor:
    """Unwrap a variable's handle or a finished op's output, without waiting."""
    if isinstance(tensor, VariableHandle):
        tensor = tensor.resource
    if isinstance(tensor, PendingTensor) and not tensor.is_pending:
        return tensor.result()
    return tensor


def finished(tensor: EagerTensor) -> EagerTensor:
    tensor = current(tensor)
    return tensor.result() if isinstance(tensor, PendingTensor) else tensor


def known_of(tensor: EagerTensor) -> Fact:
    """A tensor's fact, as far as it is known without waiting or asking its device."""
    if isinstance(tensor, VariableHandle):
        return tensor.fact
    if isinstance(tensor := current(tensor), PendingTensor):
        return tensor.expected
    return tensor.fact if tensor.is_in_host_memory else Fact(tensor.dtype, UNKNOWN)
