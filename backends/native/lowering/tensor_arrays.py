"""TensorFlow 1's TensorArrays, of fixed length, and their gradient arrays."""

from __future__ import annotations

import numpy as np

from ....graph.operation import Operation
from ..expressions import Load, apply
from ..kernels.indexed import Marks
from ..memory import MisfitError, UnsupportedError, View, allocate, constant
from ..sizes import same_shape
from .handles import Handle, Items
from .lists import array_of, handle_of, like, require_in_order, share, zeros
from .scope import Lowered, Scope, element_type, rule
from .shapes import require

_WRITTEN, _READ = 1, 2


def _flow() -> View:
    return constant(np.zeros((), np.float32))


def _marks(scope: Scope, items: Items, forbidden: int, added: int) -> Marks:
    """An element may be written only once, before any read, and perhaps read once."""
    items.marks = items.marks or zeros(scope, items, "int32", ())
    return Marks(items.marks, forbidden, added)


@rule("TensorArrayV3")
def _tensor_array(scope: Scope, op: Operation) -> list[Lowered]:
    if op.attrs["dynamic_size"]:
        raise UnsupportedError("its array may grow")
    if (length := scope.known(op.inputs[0])) < 1:
        raise MisfitError("its array is empty")
    dtype, shape = op.attrs["dtype"].name, op.attrs["element_shape"].dims
    items = Items(length, dtype, shape, shape, scope.builder)
    items.is_read_once = op.attrs["clear_after_read"]
    return [Handle(items, 0, length), _flow()]


@rule("TensorArrayGradV3")
def _gradient_array(scope: Scope, op: Operation) -> list[Lowered]:
    items, source = handle_of(scope, op.inputs[0]).items, op.attrs["source"]
    if source not in items.gradients:
        items.gradients[source] = gradient = like(scope, items, items.rows)
        gradient.owner, gradient.is_read_once = items.owner, items.is_read_once
        gradient.is_gradient = True
    gradient = items.gradients[source]
    for array in filter(None, (gradient.array, gradient.marks)):
        scope.declare_state(array)
    return [Handle(gradient, 0, items.rows), _flow()]


def _sum(scope: Scope, items: Items, indices: View, values: View) -> View:
    """Add values to some elements of a gradient array, which nothing may have read yet."""
    array = array_of(scope, items, values.dtype, values.shape[indices.rank :])
    old = scope.builder.take(array, 0, indices, _marks(scope, items, _READ, _WRITTEN))
    require(same_shape(old.shape, values.shape) and values.dtype != "bool")
    total = apply("Add", Load(old), Load(values))
    return scope.builder.compute(total, allocate(old.dtype, old.shape))


@rule("TensorArrayScatterV3")
def _scatter(scope: Scope, op: Operation) -> View:
    items = handle_of(scope, op.inputs[0]).items
    require_in_order(scope, items.rows, op.inputs[1])
    if items.is_gradient:
        total = _sum(scope, items, *map(scope.view, op.inputs[1:3]))
        scope.builder.copy(total, array_of(scope, items, items.dtype))
        return _flow()
    if scope.builder is not items.owner:
        raise UnsupportedError("it may fill its array more than once")
    share(scope, items, scope.view(op.inputs[2]))
    return _flow()


@rule("TensorArrayWriteV3")
def _write_once(scope: Scope, op: Operation) -> View:
    items = handle_of(scope, op.inputs[0]).items
    index, item = map(scope.view, op.inputs[1:3])
    if items.is_shared:
        raise UnsupportedError("its array is already full")
    marks = None
    if items.is_gradient:
        item = _sum(scope, items, index.reshaped(()), item)
    else:
        marks = _marks(scope, items, _WRITTEN | _READ, _WRITTEN)
    scope.builder.put(array_of(scope, items, item.dtype, item.shape), index, item, marks)
    return _flow()


@rule("TensorArrayReadV3", "TensorArrayGatherV3")
def _read(scope: Scope, op: Operation) -> View:
    items = handle_of(scope, op.inputs[0]).items
    if op.type == "TensorArrayGatherV3":
        require_in_order(scope, items.rows, op.inputs[1])
    shape = op.attrs["element_shape"].dims if "element_shape" in op.attrs else None
    array = array_of(scope, items, element_type(op.outputs[0]), shape)
    marks = _marks(scope, items, _READ * items.is_read_once, _READ)
    # An unwritten element is zeros, if its shape is known.
    is_vague = items.declared_shape is None or None in items.declared_shape
    if is_vague and not (items.is_shared or items.is_gradient):
        marks = marks._replace(required=_WRITTEN)
    return scope.take(array, 0, scope.view(op.inputs[1]), marks)
