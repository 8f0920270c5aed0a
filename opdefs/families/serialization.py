"""Tensors as serialized TensorProtos, with the very bytes that TensorFlow writes."""

from __future__ import annotations

import math

import numpy as np
from google.protobuf.message import DecodeError

from ...schemas import dtypes, protos
from ...schemas.dtypes import Array, DType, string, variant
from ...schemas.errors import (
    InvalidArgumentError,
    UnimplementedError,
)
from ...schemas.shapes import SCALAR, UNKNOWN, Shape
from ...schemas.tensors import Literal, write_typed_values
from ...schemas.varints import varint
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from ..variants import COMPOSITE, RAGGED, TENSOR, Components
from .strings import quoted


def _empty_proto(tensor: Array, dtype: DType) -> protos.TensorProto:
    if dtype is dtypes.resource:
        raise UnimplementedError("cannot serialize a resource")
    proto = protos.TensorProto(dtype=dtype.enum)
    proto.tensor_shape.SetInParent()
    proto.tensor_shape.MergeFrom(Shape(tensor.shape).as_proto())
    return proto


def _typed_proto(tensor: Array, dtype: DType) -> protos.TensorProto:
    """With the elements in the field for their type."""
    proto = _empty_proto(tensor, dtype)
    if dtype is variant:
        proto.variant_val.extend(map(_variant_proto, tensor.flat))
    elif dtype.is_floating and dtype.numpy.itemsize == 1:
        proto.float8_val = tensor.tobytes()
    else:
        write_typed_values(tensor, dtype, proto)
    return proto


def packed_proto(tensor: Array, dtype: DType) -> protos.TensorProto:
    """With the elements in `tensor_content`. Strings and variants follow all their lengths."""
    proto = _empty_proto(tensor, dtype)
    if not tensor.dtype.hasobject:
        proto.tensor_content = tensor.tobytes()
        return proto
    items = [_variant_proto(x).SerializeToString() if dtype is variant else x for x in tensor.flat]
    proto.tensor_content = b"".join([*(varint(len(x)) for x in items), *items])
    return proto


def _variant_proto(item: object) -> protos.VariantTensorDataProto:
    if not isinstance(item, Components):
        raise UnimplementedError(f"cannot serialize the variant {item}")
    tensors = map(_typed_proto, item.values, item.dtypes)
    return protos.VariantTensorDataProto(
        type_name=item.kind, metadata=item.metadata, tensors=tensors
    )


def _read_variant(proto: protos.VariantTensorDataProto) -> Components:
    kind = proto.type_name
    if kind not in (COMPOSITE, RAGGED, TENSOR):
        raise UnimplementedError(f"cannot read a variant of the type {kind!r:.60}")
    parts = list(map(_read, proto.tensors))
    values = [array for array, _ in parts]
    lacks_splits = kind == RAGGED and any(x.ndim != 1 or not x.size for x in values[:-1])
    if lacks_splits or (kind != COMPOSITE and not values):
        raise InvalidArgumentError(f"cannot make a {kind} from shapes {[x.shape for x in values]}")
    return Components(kind, values, tuple(dtype for _, dtype in parts), proto.metadata)


def _read(proto: protos.TensorProto) -> tuple[Array, DType]:
    literal = Literal.from_proto(proto)
    if literal.dtype is not variant:
        return literal.array, literal.dtype
    items, count = list(proto.variant_val), math.prod(literal.shape.sizes)
    if proto.tensor_content:
        packed = protos.TensorProto(
            dtype=string.enum, tensor_shape=proto.tensor_shape, tensor_content=proto.tensor_content
        )
        items = list(map(protos.VariantTensorDataProto.FromString, _read(packed)[0].flat))
    if len(items) != count:
        raise InvalidArgumentError(f"found {len(items)} variants for shape {literal.shape}")
    return np.fromiter(map(_read_variant, items), object).reshape(literal.shape.sizes), variant


def tensor_in(item: object, dtype: DType) -> Array:
    """The tensor in a serialized TensorProto, or in a variant that holds one."""
    if isinstance(item, Components) and item.kind == TENSOR:
        tensor, found = item.values[0], item.dtypes[0]
    elif isinstance(item, bytes):
        try:
            tensor, found = _read(protos.TensorProto.FromString(item))
        except DecodeError:
            raise InvalidArgumentError(f"cannot read {quoted(item)} as a tensor") from None
    else:
        raise InvalidArgumentError(f"needs a variant that holds a tensor, but got {item}")
    if found is not dtype:
        raise InvalidArgumentError(f"expects a tensor of {dtype}, but read one of {found}")
    return tensor


@shape_rule("SerializeTensor")
def _one_string(tensor: Fact) -> Shape:
    return SCALAR


@kernel("SerializeTensor")
def _serialize_tensor(tensor: Array, *, T: DType) -> bytes:
    return (_typed_proto if T is string else packed_proto)(tensor, T).SerializeToString()


@shape_rule("ParseTensor")
def _any_shape(text: Fact) -> Shape:
    text.shape.with_rank(0)
    return UNKNOWN


@kernel("ParseTensor")
def _parse_tensor(text: Array, *, out_type: DType) -> Array:
    return tensor_in(text.item(), out_type)
