"""Arrays whose elements can be assigned to, for code that was written for numpy.

Tensors are immutable, since graphs and tapes know them by identity. But scipy and its like assign
to their intermediate results. They start with `asarray`, so that gives one of these arrays, and so
does whatever is computed from one.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ..graph import indexing, ops
from ..graph.graph import Graph
from ..graph.seam import current_handler
from ..graph.tensor import EagerTensor, Operand, Tensor, operands_in, refusal
from ..schemas import dtypes
from ..schemas.dtypes import Array
from ..schemas.shapes import Shape
from ._dtypes import promote


class WritableArray(Operand):
    """Stands for a tensor, which an assignment replaces. No other array sees the change."""

    __slots__ = ("_home", "_is_captured", "_tensor")

    def __init__(self, tensor: Tensor) -> None:
        self.dtype, self._tensor = tensor.dtype.base, tensor
        self._home = current_handler().destination
        self._is_captured = False

    @property
    def shape(self) -> Shape:
        return self._tensor.shape

    def as_tensor(self) -> Tensor:
        if (
            isinstance(self._tensor, EagerTensor)
            and current_handler().destination is not self._home
        ):
            self._is_captured |= isinstance(current_handler().destination, Graph)
        return self._tensor

    def as_graph_element(self) -> Tensor:
        return self._tensor

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in dir(self._tensor):
            raise AttributeError(f"an array has no attribute {name!r}")
        return getattr(self._tensor, name)

    def __copy__(self) -> WritableArray:
        return WritableArray(self.as_tensor())

    def __deepcopy__(self, memo: dict[int, Any]) -> WritableArray:
        return self.__copy__()

    def __format__(self, spec: str) -> str:
        return format(self._tensor, spec)

    def __setitem__(self, index: Any, value: Any) -> None:
        if current_handler().destination is not self._home:
            raise refusal(
                "an array cannot be assigned to in another trace, branch or loop than its own",
                "Make a copy there, with asarray(x, copy=True), and return it.",
            )
        if self._is_captured:
            raise refusal(
                "a trace or a graph has captured this array's value, and would miss the assignment",
                "Assign to a new copy, or keep the state in a Variable.",
            )
        x, value = promote(self._tensor, value)
        if x.dtype.base is not self.dtype:
            raise refusal(f"{value.dtype} values do not fit into {self.dtype}", "Use astype.")
        is_mask = isinstance(index, Operand) and index.dtype.base is dtypes.bool_
        if is_mask and value.ndim == 0 and x.shape.is_fully_defined and index.shape == x.shape:
            self._tensor = ops.where(index, value, x)
        else:
            self._tensor = indexing.updated(x, index, value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self._tensor.__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def __bool__(self) -> bool:
        return bool(self._tensor)

    def __int__(self) -> int:
        return int(self._tensor)

    def __float__(self) -> float:
        return float(self._tensor)

    def __complex__(self) -> complex:
        return complex(self._tensor)

    def __index__(self) -> int:
        return self._tensor.__index__()

    def __repr__(self) -> str:
        return f"<writable {self._tensor!r}>"


def _writable(result: Any) -> Any:
    if isinstance(result, tuple) and result and all(isinstance(x, Tensor) for x in result):
        return getattr(result, "_make", tuple)(map(WritableArray, result))
    return WritableArray(result) if isinstance(result, Tensor) else result


def _spreading(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def spreading(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        is_given = any(type(x) is WritableArray for x in operands_in([*args, *kwargs.values()]))
        return _writable(result) if is_given else result

    return spreading


def spread_through(namespace: dict[str, Any]) -> None:
    """Make a module's functions give writable arrays when they are given one."""
    for name in namespace["__all__"]:
        if inspect.isfunction(namespace[name]) and not hasattr(namespace[name], "__wrapped__"):
            namespace[name] = _spreading(namespace[name])


for _name, _member in vars(Operand).items():
    if _name in ("T", "mT"):
        setattr(WritableArray, _name, property(_spreading(_member.fget)))
    elif inspect.isfunction(_member) and _name not in (*vars(WritableArray), "__array_ufunc__"):
        setattr(WritableArray, _name, _spreading(_member))
