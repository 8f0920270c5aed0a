"""TensorArray: a list of tensors that a loop on a tensor can fill."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

from ..graph.operands import as_tensor
from ..graph.operation import GraphTensor
from ..graph.seam import apply, call
from ..graph.tensor import Tensor
from ..schemas import dtypes
from ..schemas.dtypes import DType, DTypeLike, as_dtype
from ..schemas.errors import InvalidArgumentError
from ..schemas.public import public
from ..schemas.shapes import Shape, ShapeLike
from .tensor_lists import shape_vector


class _Layout:
    """What an array shares with all that its writes give."""

    def __init__(self, dtype: DType, length: int | None, grows: bool, shape: Shape, infers: bool):
        self.dtype, self.length, self.grows = dtype, length, grows
        self.shape, self.infers = shape, infers


@public(
    "__init__ dtype dynamic_size element_shape flow size read write",
    "stack unstack gather scatter concat",
)
@dataclasses.dataclass(init=False, eq=False, repr=False)
class TensorArray:
    """An immutable list of tensors of one dtype. A write gives a new one, which is to be kept.

    With `dynamic_size`, a write past the end makes it longer. With `infer_shape`, all elements
    have one shape. An element that was never written reads as zeros.
    """

    flow: Tensor
    """The tensor list that holds the elements."""

    def __init__(
        self,
        dtype: DTypeLike,
        size: Any = 0,
        dynamic_size: bool = False,
        clear_after_read: bool | None = None,
        *,
        infer_shape: bool = True,
        element_shape: ShapeLike = None,
        name: str | None = None,
    ) -> None:
        length = size if type(size) is int and not dynamic_size else None
        shape = Shape(element_shape)
        self._layout = _Layout(as_dtype(dtype), length, bool(dynamic_size), shape, infer_shape)
        sizes = shape_vector(shape)
        self.flow = call(
            "TensorListReserve", sizes, _index(size), element_dtype=self.dtype, name=name
        )

    @property
    def dtype(self) -> DType:
        """The type of its elements."""
        return self._layout.dtype

    @property
    def dynamic_size(self) -> bool:
        """Whether a write past the end makes it longer."""
        return self._layout.grows

    @property
    def element_shape(self) -> Shape:
        """What is known of the shape of every element."""
        return self._layout.shape

    def size(self) -> Tensor:
        """The number of elements."""
        return call("TensorListLength", self.flow)

    def read(self, index: Any) -> Tensor:
        """One element."""
        return self._read("TensorListGetItem", _index(index))

    def write(self, index: Any, value: Any) -> TensorArray:
        """An array that has `value` at `index`."""
        item = self._checked(value, 0)
        attrs: dict[str, Any] = {"resize_if_index_out_of_bounds": self.dynamic_size}
        return self._with(call("TensorListSetItem", self.flow, _index(index), item, **attrs))

    def stack(self) -> Tensor:
        """All elements, along a new first axis."""
        length = self._layout.length
        return self._read("TensorListStack", num_elements=-1 if length is None else length)

    def unstack(self, value: Any) -> TensorArray:
        """An array that starts with the rows of `value`."""
        rows = as_tensor(value, self.dtype)
        return self.scatter(call("Range", 0, call("Shape", rows)[0], 1), rows)

    def gather(self, indices: Any) -> Tensor:
        """The elements at these indices, stacked."""
        return self._read("TensorListGather", _index(indices))

    def scatter(self, indices: Any, value: Any) -> TensorArray:
        """An array that has each row of `value` at its index."""
        rows, indices = self._checked(value, 1), _index(indices)
        if not self.dynamic_size:  # The op itself would make the list longer.
            fits = call("All", indices < self.size(), 0)
            apply(
                "Assert", (fits, ["an index is past the end of a TensorArray of size", self.size()])
            )
        return self._with(call("TensorListScatterIntoExistingList", self.flow, rows, indices))

    def concat(self) -> Tensor:
        """All elements, joined along their first axis."""
        shape = self.element_shape
        shape = shape.with_dim(0, None) if shape.rank else shape
        return call(
            "TensorListConcatV2", self.flow, shape_vector(shape), [], element_dtype=self.dtype
        )

    def _read(self, op_type: str, *inputs: Tensor, **attrs: Any) -> Tensor:
        shape = shape_vector(self.element_shape)
        return call(op_type, self.flow, *inputs, shape, element_dtype=self.dtype, **attrs)

    def _checked(self, value: Any, leading_axes: int) -> Tensor:
        tensor, layout = as_tensor(value, self.dtype), self._layout
        if tensor.dtype.base is not self.dtype:
            raise InvalidArgumentError(
                f"a {self.dtype} TensorArray cannot hold {tensor.describe()}"
            )
        shape = layout.shape.merge_with(tensor.shape[leading_axes:], "shapes for the elements")
        # An eager array's layout may be that of a trace, which later calls must find unchanged.
        if layout.infers and any(isinstance(x, GraphTensor) for x in (tensor, self.flow)):
            layout.shape = shape
        return tensor

    def _with(self, flow: Tensor) -> TensorArray:
        array = copy.copy(self)
        array.flow = flow
        return array

    def __repr__(self) -> str:
        return f"<TensorArray of {self.dtype}{self.element_shape}>"


def _index(value: Any) -> Tensor:
    tensor = as_tensor(value, dtypes.int32)
    is_other = tensor.dtype.is_integer and tensor.dtype.base is not dtypes.int32
    return call("Cast", tensor, DstT=dtypes.int32) if is_other else tensor
