"""Turn the inputs of an op call into tensors, and bind the call."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..opdefs.binding import Binding, bind_call, group
from ..opdefs.failures import Location, node_failure
from ..opdefs.spec import Argument, OpSpec
from ..schemas import dtypes
from ..schemas.attrs import Attrs
from ..schemas.dtypes import DType
from ..schemas.errors import Error, InvalidArgumentError
from .seam import call
from .tensor import EagerTensor, Tensor

_SEQUENCES = (list, tuple, collections.deque)


def as_tensor(value: Any, dtype: DType | None = None) -> Tensor:
    """Convert a value to a tensor. A list that holds tensors is stacked, and an array is copied."""
    if isinstance(value, Tensor):
        return value
    if hasattr(value, "as_tensor"):
        return value.as_tensor()
    if (first := _first_tensor(value)) is not None:
        return call("Pack", [as_tensor(item, first.dtype.base) for item in value])
    return EagerTensor.of(value, dtype)


def bind_operands(
    spec: OpSpec, inputs: Sequence[Any], attrs: Attrs | None
) -> tuple[Binding, Sequence[Tensor]]:
    """The binding for a call, and its flat inputs."""
    if not spec.has_list_input and len(inputs) == len(spec.inputs):
        types = tuple([x.dtype for x in inputs if isinstance(x, Tensor)])
        if len(types) == len(inputs):
            return bind_call(spec, types, attrs), inputs
    lists = _by_argument(spec, inputs, attrs or {})
    known = _known_types(spec, lists, attrs or {})
    for argument, values in zip(spec.inputs, lists, strict=True):
        for index, value in enumerate(values):
            try:
                values[index] = _converted(value, index, argument, spec, known)
            except Error as error:
                raise error.within(f"input {argument.name!r}") from None
    grouped = tuple(
        tuple(x.dtype for x in values) if argument.is_list else values[0].dtype
        for argument, values in zip(spec.inputs, lists, strict=True)
    )
    return bind_call(spec, grouped, attrs), [x for values in lists for x in values]


def call_failure(
    exception: Exception,
    spec: OpSpec,
    name: str | None,
    inputs: Sequence[Any],
    location: Location | None = None,
) -> Error:
    """Add the op and its inputs, as the user gave them, to a call's error."""
    labels = [argument.name for argument in spec.inputs]
    described: list[tuple[str, str]] = []
    for position, value in enumerate(inputs):
        label = labels[position] if len(labels) == len(inputs) else f"input {position}"
        if isinstance(value, list | tuple) and _first_tensor(value) is not None:
            described += [(f"{label}[{i}]", _describe(item)) for i, item in enumerate(value)]
        else:
            described.append((label, _describe(value)))
    return node_failure(exception, spec.name, name, described, location)


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return value.describe() if isinstance(value, Tensor) else f"{value!r:.60}"


def _first_tensor(value: Any) -> Any:
    if not isinstance(value, _SEQUENCES):
        return value if isinstance(value, Tensor) or hasattr(value, "as_tensor") else None
    for item in value:
        if type(item) not in (int, float) and (found := _first_tensor(item)) is not None:
            return found
    return None


def _by_argument(spec: OpSpec, inputs: Sequence[Any], attrs: Attrs) -> list[list[Any]]:
    if spec.has_list_input and not any(isinstance(value, list | tuple) for value in inputs):
        inputs = _regrouped(spec, inputs, attrs)
    if len(inputs) != len(spec.inputs):
        names = ", ".join(argument.name for argument in spec.inputs)
        raise InvalidArgumentError(
            f"takes {len(spec.inputs)} inputs ({names}), but was given {len(inputs)}"
        )
    for argument, value in zip(spec.inputs, inputs, strict=True):
        if argument.is_list and not isinstance(value, list | tuple):
            raise InvalidArgumentError(f"needs a list of tensors for input {argument.name!r}")
    return [list(x) if arg.is_list else [x] for arg, x in zip(spec.inputs, inputs, strict=True)]


def _regrouped(spec: OpSpec, inputs: Sequence[Any], attrs: Attrs) -> Sequence[Any]:
    """Group flat inputs by argument, where attrs give the length of every list."""
    layout: list[Any] = []
    for argument in spec.inputs:
        length = attrs.get(argument.number_attr or argument.type_list_attr)
        if argument.is_list and not isinstance(length, int | list | tuple):
            return inputs
        layout.append(len(length) if isinstance(length, list | tuple) else length)
    total = sum(1 if length is None else length for length in layout)
    return group(inputs, tuple(layout)) if total == len(inputs) else inputs


def _known_types(spec: OpSpec, lists: list[list[Any]], attrs: Attrs) -> dict[str, Any]:
    """Infer each type attr: tensors decide first, then attrs, then arrays, then floats."""
    of_tensors: dict[str, Any] = {}
    of_arrays: dict[str, Any] = {}
    of_floats: dict[str, Any] = {}
    for argument, values in zip(spec.inputs, lists, strict=True):
        for value in values if argument.type_attr else ():
            if (tensor := _first_tensor(value)) is not None:
                of_tensors.setdefault(argument.type_attr, tensor.dtype.base)
            elif isinstance(value, np.ndarray | np.generic):
                of_arrays.setdefault(argument.type_attr, value.dtype)
            elif type(value) is float:
                of_floats.setdefault(argument.type_attr, dtypes.float32)
    return {**of_floats, **of_arrays, **attrs, **of_tensors}


def _converted(
    value: Any, index: int, argument: Argument, spec: OpSpec, known: dict[str, Any]
) -> Tensor:
    if argument.type_list_attr:
        listed = known.get(argument.type_list_attr)
        is_given = isinstance(listed, list | tuple) and index < len(listed)
        return as_tensor(value, dtypes.as_dtype(listed[index]) if listed and is_given else None)
    if argument.dtype or argument.type_attr in known:
        return as_tensor(value, argument.dtype or dtypes.as_dtype(known[argument.type_attr]))
    tensor = as_tensor(value)
    allowed = spec.attrs[argument.type_attr].allowed
    if allowed and tensor.dtype not in allowed:
        # Python's 2 suits an op on floats, and its [] an op on indices.
        fallback = dtypes.float32 if dtypes.float32 in allowed else allowed[0]
        tensor = as_tensor(value, spec.attrs[argument.type_attr].default or fallback)
    known[argument.type_attr] = tensor.dtype.base
    return tensor
