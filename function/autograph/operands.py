"""Tensors as conditions, and Python's values as the results of branches and loops."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from ...graph.graph import Graph
from ...graph.operands import as_tensor
from ...graph.operation import GraphTensor
from ...graph.seam import call, current_handler
from ...graph.tensor import EagerTensor, Operand, Tensor, refusal
from ...schemas import dtypes
from .. import nest
from ..tensor_lists import shape_vector
from ..values import value_key

PYTHON_SCALARS = (bool, int, float, complex, str, bytes)


def is_symbolic(value: Any) -> bool:
    """Whether its value is unknown until the graph runs. That of an eager tensor is known."""
    if not isinstance(value, Operand) or isinstance(value, EagerTensor):
        return False
    return isinstance(current_handler().destination, Graph)


def truth(value: Any) -> Any:
    """`bool(value)`, as a tensor if the value is symbolic."""
    if not is_symbolic(value):
        return bool(value)
    tensor = as_tensor(value)
    if any(size not in (1, None) for size in tensor.shape.dims or ()):
        raise refusal(
            f"a condition needs a single value, but is {tensor.describe()}",
            "Use ops.reduce_any or ops.reduce_all, or choose elements with ops.where.",
        )
    if tensor.shape.rank != 0:
        tensor = call("Reshape", tensor, np.zeros(0, np.int32))
    if tensor.dtype.base is dtypes.bool_:
        return tensor
    return call("NotEqual", tensor, "" if tensor.dtype.base is dtypes.string else 0)


def negation(value: Any) -> Any:
    return call("LogicalNot", truth(value)) if is_symbolic(value) else not value


def is_member(item: Any, container: Any) -> Any:
    """`item in container`, as a tensor if that depends on one."""
    if is_symbolic(container) or (is_symbolic(item) and isinstance(container, Operand)):
        return call("Any", call("Reshape", call("Equal", container, item), [-1]), 0)
    if not is_symbolic(item):
        return item in container
    if type(container) in (tuple, list) and all(type(x) in PYTHON_SCALARS for x in container):
        matches = [truth(item == x) for x in container]
        return functools.reduce(operator.or_, matches) if matches else False
    check_key(item, container)
    return item in container


def check_key(key: Any, container: Any) -> None:
    """A branch may have made a tensor of a number or a string, and a lookup would then miss it."""
    is_hashed = isinstance(container, dict | set | frozenset)
    if is_hashed and is_symbolic(key) and any(type(x) in PYTHON_SCALARS for x in container):
        raise refusal(
            f"a {type(container).__name__} cannot be searched for the value of a tensor",
            "Test `x in (a, b)`, use `match`, or look it up with ops.gather.",
        )


def with_identity(value: Any) -> Any:
    """The left side of `is True` or `is False`."""
    if is_symbolic(value) and value.dtype.base is dtypes.bool_:
        raise refusal("`is` cannot test the value of a tensor", "Write `if x:` or `if not x:`.")
    return value


def is_convertible(value: Any) -> bool:
    return type(value) in PYTHON_SCALARS or isinstance(value, Operand | np.ndarray | np.generic)


def is_same(a: Any, b: Any) -> bool:
    is_scalar = type(a) in PYTHON_SCALARS or isinstance(a, np.generic)
    return a is b or (is_scalar and type(a) is type(b) and value_key(a) == value_key(b))


def holds_symbolic(value: Any) -> bool:
    return any(isinstance(leaf, GraphTensor) for leaf in nest.flatten(value)[0])


def filler_like(tensor: Tensor) -> Tensor:
    """A value that is never read, for a path on which the tensor does not exist."""
    if tensor.dtype is dtypes.variant and tensor.fact.contents:
        element = tensor.fact.contents[0]
        return call(
            "TensorListReserve", shape_vector(element.shape), 0, element_dtype=element.dtype
        )
    sizes = np.array([size or 0 for size in tensor.shape.dims or ()], np.int32)
    zero = as_tensor("" if tensor.dtype.base is dtypes.string else 0, tensor.dtype.base)
    return call("Fill", sizes, zero) if sizes.size else zero


def described(value: Any) -> str:
    leaves, structure = nest.flatten(value)
    texts = [f"{x.dtype}{x.shape}" if isinstance(x, Operand) else f"{x!r:.40}" for x in leaves]
    first, *rest = nest.describe(structure).split("*", len(texts))
    return (first + "".join(a + b for a, b in zip(texts, rest, strict=True)))[:200]
