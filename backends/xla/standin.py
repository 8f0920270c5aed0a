"""A jax value that numpy code can compute with, so that a regular op's kernel is its lowering."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from ...opdefs.families.zeros import SECOND_WINS_TIES
from .zeros import as_sum, second_on_ties

Require: TypeAlias = Callable[[Any], None]
"""Takes a condition that must hold when the compiled code runs."""

_REDUCTIONS: dict[str, Any] = {"add": jnp.sum, "multiply": jnp.prod, "maximum": jnp.max}
_REDUCTIONS |= {"minimum": jnp.min, "logical_and": jnp.all, "logical_or": jnp.any}
_REGROUPED = frozenset({np.add, np.subtract, np.multiply, np.divide, np.reciprocal})
_with_a_constant: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""By id, the results of such an operation with a constant, and those of any division."""
_PLAIN = frozenset({"shape", "dtype", "ndim", "size", "itemsize", "nbytes", "tolist", "item"})


def exact_divisor(dividend: Any, divisor: Any) -> Any:
    """Hide a divisor from XLA's optimizer, as an opaque array of the result's shape.

    It would multiply by the reciprocal of one that is constant or broadcast, and 41 / 41 would be
    less than 1.
    """
    if jnp.result_type(dividend).kind != "f" or not hasattr(dividend, "shape"):
        return divisor
    return jnp.where(jnp.isnan(dividend), 1, divisor).astype(jnp.result_type(dividend, divisor))


def _is_positive_zero(x: Any) -> bool:
    return not (isinstance(x, jax.core.Tracer) or np.any(x) or np.any(np.signbit(x)))


def _without_regrouping(ufunc: np.ufunc, operands: list[Any], options: dict[str, Any]) -> Any:
    """Keep XLA from reassociating an expression.

    XLA would merge the constants of (a - x) + b, and take 1 / (1 / x) for x.
    """
    traced = [x for x in operands if isinstance(x, jax.core.Tracer)]
    has_constant = ufunc in _REGROUPED and len(traced) == 1 and traced[0].dtype.kind == "f"
    if has_constant and id(traced[0]) in _with_a_constant:
        hidden = jnp.where(jnp.isnan(traced[0]), np.nan, traced[0])
        operands = [hidden if x is traced[0] else x for x in operands]
    result = getattr(jnp, ufunc.__name__)(*operands, **options)
    adds_zero = ufunc is np.add and has_constant and any(map(_is_positive_zero, operands))
    if adds_zero or (ufunc is np.matmul and operands[0].shape[-1] == 1):
        result = as_sum(result)
    elif ufunc in (np.maximum, np.minimum) and SECOND_WINS_TIES:
        result = second_on_ties(result, operands[1])
    if has_constant or (traced and ufunc is np.divide):
        _with_a_constant[id(result)] = result
    return result


class StandIn(np.lib.mixins.NDArrayOperatorsMixin):
    """A jax value that numpy kernels can compute with.

    Only a ufunc's own result can be written to: anything else could be a view in numpy.

    Kernels check their data with `all()` and `any()`. Those are taken to find nothing wrong,
    and the compiled code verifies that.
    """

    def __init__(self, value: Any, require: Require, *, is_fresh: bool = False) -> None:
        self.value, self._require, self._is_fresh = value, require, is_fresh

    def all(self) -> bool:
        self._require(jnp.all(self.value))
        return True

    def any(self) -> bool:
        self._require(~jnp.any(self.value))
        return False

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        operands = list(unwrapped(inputs))
        if method == "reduce":
            dtype = options.pop("dtype", None) or operands[0].dtype
            if dtype == np.bool_:
                options.pop("initial", None)
            result = _REDUCTIONS[ufunc.__name__](operands[0], **options).astype(dtype)
        elif method == "__call__":
            if ufunc is np.divide and out is None:
                operands[1] = exact_divisor(*operands)
            if ufunc is np.multiply and getattr(operands[1], "dtype", None) == np.bool_:
                # XLA would select in place of multiplying, and lose a NaN.
                mask = operands[1].astype(jnp.result_type(*operands))
                operands[1] = jax.lax.optimization_barrier(mask)
            result = _without_regrouping(ufunc, operands, options)
        else:
            return NotImplemented
        if out is None:
            return StandIn(result, self._require, is_fresh=True)
        if not (isinstance(out, StandIn) and out._is_fresh):
            return NotImplemented
        out.value = result.astype(out.dtype)
        return out

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        module = jnp
        for part in function.__module__.split(".")[1:]:
            module = getattr(module, part)
        return self._calling(getattr(module, function.__name__), *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.value, name)
        if name in _PLAIN:
            return found
        return functools.partial(self._calling, found) if callable(found) else self._like(found)

    def __getitem__(self, index: Any) -> Any:
        return self._like(self.value[unwrapped(index)])

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("its kernel needs a real array")

    def __len__(self) -> int:
        return len(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def _calling(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self._like(function(*unwrapped(args), **kwargs))

    def _like(self, result: Any) -> Any:
        if isinstance(result, list | tuple):
            return [self._like(item) for item in result]
        return StandIn(result, self._require)


def unwrapped(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(unwrapped, item))
    return item.value if isinstance(item, StandIn) else item
