"""Read a tensor's rows in a loop, and stack what the loop wrote, through tensor lists."""

from __future__ import annotations

from ..graph.operands import as_tensor
from ..graph.seam import call
from ..graph.tensor import Tensor
from ..schemas import dtypes
from ..schemas.shapes import Shape


class Rows:
    """A tensor as a list. Unlike a slice's, the gradient of a read is only as large as one row."""

    def __init__(self, tensor: Tensor) -> None:
        self._dtype, self._shape = tensor.dtype.base, tensor.shape[1:]
        self.count = call("Shape", tensor)[0]
        """From the shape at run time, which an edit may make differ from the static one."""
        self._items = call("TensorListFromTensor", tensor, shape_vector(self._shape))

    def at(self, index: Tensor) -> Tensor:
        shape = shape_vector(self._shape)
        return call("TensorListGetItem", self._items, index, shape, element_dtype=self._dtype)


def shape_vector(shape: Shape) -> Tensor:
    """A shape as list ops take it, with -1 for what is unknown."""
    sizes = -1 if shape.dims is None else [-1 if size is None else size for size in shape.dims]
    return as_tensor(sizes, dtypes.int32)


def with_length(tensor: Tensor, count: Tensor) -> Tensor:
    """The same tensor, checked to have `count` rows, which shape inference then knows."""
    sizes = call("ConcatV2", [call("Pack", [count]), call("Shape", tensor)[1:]], 0)
    return call("Reshape", tensor, sizes)


def reserved(like: Tensor, count: Tensor) -> Tensor:
    """A list for so many tensors of this one's dtype and shape."""
    return call("TensorListReserve", shape_vector(like.shape), count, element_dtype=like.dtype.base)


def stacked(items: Tensor, like: Tensor, count: Tensor) -> Tensor:
    tensor = call("TensorListStack", items, shape_vector(like.shape), element_dtype=like.dtype.base)
    return with_length(tensor, count)
