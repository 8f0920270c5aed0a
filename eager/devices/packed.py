"""Packed tensors: one argument that stands for a different tensor on each of several devices."""

from __future__ import annotations

from collections.abc import Sequence

from ...graph.tensor import EagerTensor
from ...opdefs.facts import Fact
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError


class PackedTensor(EagerTensor):
    """Each op that is given one reads the component that is on the op's own device."""

    __slots__ = ("components", "device")

    is_plain = False
    is_in_host_memory = False
    device: str

    def __init__(self, components: Sequence[EagerTensor], device: str) -> None:
        self.components, self.dtype, self.device = tuple(components), components[0].dtype, device

    @property
    def array(self) -> Array:  # type: ignore[override]
        raise InvalidArgumentError("a packed tensor has no single value; read its components")

    @property
    def fact(self) -> Fact:
        fact = self.components[0].fact.without_value()
        for component in self.components[1:]:
            fact = fact.generalize(component.fact)
        return fact

    def component_on(self, device: str) -> EagerTensor:
        for component in self.components:
            if component.backing_device == device:
                return component
        devices = ", ".join(component.backing_device for component in self.components)
        raise InvalidArgumentError(f"a packed tensor is read on {device}, but is only on {devices}")

    def __copy__(self) -> PackedTensor:
        return PackedTensor(self.components, self.device)

    def __repr__(self) -> str:
        return f"Tensor({list(self.components)}, dtype={self.dtype}, device={self.device!r})"


def check_packable(tensors: Sequence[EagerTensor]) -> None:
    if not tensors:
        raise InvalidArgumentError("there is nothing to pack")
    if any(isinstance(tensor, PackedTensor) for tensor in tensors):
        raise InvalidArgumentError("cannot pack a tensor that is already packed")
    if len({(tensor.dtype, tensor.shape) for tensor in tensors}) > 1:
        described = ", ".join(f"{tensor.dtype}{tensor.shape}" for tensor in tensors)
        raise InvalidArgumentError(f"packed tensors need one dtype and shape, but got {described}")
