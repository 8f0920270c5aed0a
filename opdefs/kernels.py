"""The table of kernels: functions from numpy arrays and attrs to numpy arrays.

A kernel follows the convention in calling.py. Its op's shape rule has accepted its inputs, so
it checks only what the rule does not look at. It never writes to an input, and may return a
view of one. A kernel that is a class is constructed once from the attrs, then called with the
inputs. One that names the keyword `site` also gets its `Site`.
"""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ..schemas import dtypes
from ..schemas.arrays import boxed
from ..schemas.dtypes import Array, DType
from ..schemas.errors import InternalError, NotFoundError
from .binding import Binding
from .calling import attrs_for, flattened, keywords_of
from .families import find_in_families, load_all_families

F = TypeVar("F", bound=Callable[..., Any])
Compute: TypeAlias = Callable[..., Any]
"""Takes flat inputs, and returns a lone output or else a flat sequence of them."""

_NARROW = (dtypes.float16, dtypes.bfloat16)


class Site(NamedTuple):
    """Where a kernel runs."""

    name: str
    """The node's name."""
    binding: Binding
    runtime: Any
    """The `session.runtime.Runtime` that holds state and functions; None while folding."""


class _Entry(NamedTuple):
    function: Callable[..., Any]
    widen: bool
    needs_runtime: bool
    is_built_in: bool = True


_kernels: dict[str, _Entry] = {}
replacement_listeners: list[Callable[[], None]] = []

# numpy keeps its error settings in a context variable, and switching context is far cheaper
# than np.errstate. Call `quiet_context().run(...)` to compute with no RuntimeWarning.
_quiet = contextvars.Context()
_quiet.run(np.seterr, all="ignore")
quiet_context = _quiet.copy


def kernel(*op_types: str, widen: bool = False, needs_runtime: bool = False) -> Callable[[F], F]:
    """Register a built-in kernel.

    With `widen`, half and bfloat16 inputs arrive as float32 and the outputs are rounded back.
    `needs_runtime` keeps an op from being folded though its OpDef does not call it stateful.
    """

    def register(function: F) -> F:
        for op_type in op_types:
            if op_type in _kernels:
                raise InternalError(f"{op_type} has two built-in kernels")
            _kernels[op_type] = _Entry(function, widen, needs_runtime)
        return function

    return register


def replace_kernel(op_type: str, function: Callable[..., Any]) -> None:
    load_all_families()
    _kernels[op_type] = _Entry(function, widen=False, needs_runtime=False, is_built_in=False)
    for listener in replacement_listeners:
        listener()


def has_kernel(op_type: str) -> bool:
    return find_in_families(_kernels, op_type) is not None


def is_built_in(op_type: str) -> bool:
    """Whether the op has a kernel that no user has supplied."""
    entry = find_in_families(_kernels, op_type)
    return entry is not None and entry.is_built_in


def ops_with_kernels() -> list[str]:
    load_all_families()
    return sorted(_kernels)


def is_pure(binding: Binding) -> bool:
    """Whether the op can be computed anywhere, from its inputs alone."""
    spec = binding.spec
    if spec.is_stateful or spec.is_function or binding.functions or binding.is_template:
        return False
    if any(x.is_ref or x is dtypes.resource for x in binding.input_dtypes + binding.output_dtypes):
        return False
    entry = find_in_families(_kernels, spec.name)
    return entry is not None and not entry.needs_runtime


def missing_kernel(op_type: str) -> NotFoundError:
    return NotFoundError(
        f"there is no kernel for {op_type}",
        hint=f"Supply one with @opweave.register_kernel({op_type!r}).",
    )


def instantiate(binding: Binding, name: str = "", runtime: Any = None) -> Compute:
    """The op's kernel with its attrs applied. Pass what it returns through `as_output`."""
    entry = find_in_families(_kernels, binding.spec.name)
    if entry is None:
        raise missing_kernel(binding.spec.name)
    function = entry.function
    if not isinstance(function, np.ufunc):
        wanted = keywords_of(function)
        keywords = attrs_for(wanted, binding)
        if wanted and "site" in wanted:
            keywords["site"] = Site(name, binding, runtime)
        if isinstance(function, type):
            function = function(**keywords)
        elif keywords:
            function = functools.partial(function, **keywords)
    compute = flattened(function, binding)
    if not entry.is_built_in:
        return with_array_outputs(compute, binding.output_dtypes)
    if entry.widen and any(x in _NARROW for x in binding.input_dtypes + binding.output_dtypes):
        return _widened(compute, binding)
    return compute


def as_output(value: Any, dtype: DType) -> Array:
    """A kernel's result as an array: numpy unwraps scalars, and kernels may leave them so."""
    if dtype.is_ref:
        return value
    if type(value) is not np.ndarray:
        value = boxed(value) if dtype.numpy.kind == "O" else np.asarray(value)
    if value.dtype != dtype.numpy:
        raise InternalError(f"the kernel returned {value.dtype} in place of {dtype}")
    return value


def as_outputs(result: Any, output_dtypes: Sequence[DType]) -> list[Array]:
    if len(output_dtypes) == 1:
        return [as_output(result, output_dtypes[0])]
    if len(result) != len(output_dtypes):
        raise InternalError(f"the kernel gave {len(result)} of {len(output_dtypes)} outputs")
    return list(map(as_output, result, output_dtypes))


def with_array_outputs(compute: Compute, output_dtypes: Sequence[DType]) -> Compute:
    if len(output_dtypes) == 1:
        return lambda *inputs: as_output(compute(*inputs), output_dtypes[0])
    return lambda *inputs: as_outputs(compute(*inputs), output_dtypes)


def evaluate(binding: Binding, inputs: Sequence[Array]) -> list[Array]:
    """Compute a pure op whose shape rule has accepted these inputs."""
    return as_outputs(quiet_context().run(instantiate(binding), *inputs), binding.output_dtypes)


def _widened(compute: Compute, binding: Binding) -> Compute:
    is_narrow = [dtype in _NARROW for dtype in binding.input_dtypes]

    def rounded(value: Any, dtype: DType) -> Any:
        return np.asarray(value).astype(dtype.numpy) if dtype in _NARROW else value

    def in_float32(*inputs: Array) -> Any:
        pairs = zip(inputs, is_narrow, strict=True)
        result = compute(*(x.astype(np.float32) if narrow else x for x, narrow in pairs))
        if len(binding.output_dtypes) == 1:
            return rounded(result, binding.output_dtypes[0])
        return list(map(rounded, result, binding.output_dtypes))

    return in_float32
