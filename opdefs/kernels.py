"""The table of kernels: functions from numpy arrays and attrs to numpy arrays.

A kernel follows the convention in calling.py. Its op's shape rule has accepted its inputs, so
it checks only what the rule does not look at. It never writes to an input, and may return a
view of one. A kernel that is a class is constructed once from the attrs, then called with the
inputs. One that names the keyword `site` also gets its `Site`.

Built-in kernels are the CPU's. Users may supply others, for any type of device. A node that is to
run on one of those is rebound to a twin of its op, such as 'AddV2@TPU', which no rewrite or
back end takes for the original.
"""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ..schemas import dtypes, protos
from ..schemas.arrays import boxed
from ..schemas.concurrency import no_fork
from ..schemas.dtypes import HALVES, Array, DType
from ..schemas.errors import InternalError, NotFoundError
from ..schemas.limits import change_listeners
from .binding import Binding, bind_node
from .calling import attrs_for, flattened, keywords_of, with_keywords
from .effects import Effect, declare_effects
from .families import find_in_families, load_all_families
from .narrow_numbers import converted
from .spec import OpSpec

F = TypeVar("F", bound=Callable[..., Any])
Compute: TypeAlias = Callable[..., Any]
"""Takes flat inputs, and returns a lone output or else a flat sequence of them."""


class Site(NamedTuple):
    """The node and the runtime that a kernel instance belongs to."""

    name: str
    """The node's name."""
    binding: Binding
    runtime: Any
    """The `session.runtime.Runtime` that holds state and functions; None while folding."""
    lineage: str = ""
    """What tells the node from those of the same name in other functions, to keep its state by."""


class KernelDef(NamedTuple):
    """A kernel's registration: the op, device and dtypes that it serves."""

    op_type: str
    device_type: str
    constraints: Mapping[str, tuple[DType, ...]]
    """The dtypes that it accepts, for each type attr that it restricts."""
    host_memory: tuple[str, ...] = ()
    """The arguments that stay on the CPU."""
    priority: int = 0

    def accepts(self, binding: Binding) -> bool:
        for name, allowed in self.constraints.items():
            value = binding.attrs[name]
            if not set(value if type(value) is tuple else (value,)).issubset(allowed):
                return False
        return True


class _Entry(NamedTuple):
    function: Callable[..., Any]
    widen: bool
    needs_runtime: bool
    supplied_as: KernelDef | None = None


_kernels: dict[str, _Entry] = {}
_supplied: dict[str, list[tuple[KernelDef, _Entry]]] = {}
"""Users' kernels by op, best first."""
replacement_listeners = change_listeners
"""What was planned with the old kernels is as stale as what was planned with old limits."""

# numpy keeps its error settings in a context variable, and switching context is far cheaper
# than np.errstate. Call `quiet_context().run(...)` to compute with no RuntimeWarning.
_quiet = contextvars.Context()
_quiet.run(np.seterr, all="ignore")
quiet_context = _quiet.copy

BLAS_FAMILIES = {
    "audio",
    "banded",
    "convolution",
    "einsum",
    "fused_convolution",
    "linalg",
    "matmul",
    "matrix_functions",
    "quantized_math",
    "recurrent",
    "recurrent_gradients",
    "resize",
    "sparse_matrices",
    "uniform_quantization",
    "xla_products",
}
"""The families whose kernels may call BLAS, which a fork must not interrupt."""


def kernel(
    *op_types: str, widen: bool = False, effects: Effect | None = None, needs_runtime: bool = False
) -> Callable[[F], F]:
    """Register a built-in kernel.

    With `widen`, half and bfloat16 inputs arrive as float32 and the outputs are rounded back.
    An op that is stateful, takes a ref or touches anything but its inputs states its `effects`.
    `needs_runtime` keeps an op that has none from being folded, as control flow needs.
    """

    def register(function: F) -> F:
        for op_type in op_types:
            if op_type in _kernels:
                raise InternalError(f"{op_type} has two built-in kernels")
            _kernels[op_type] = _Entry(function, widen, needs_runtime or bool(effects))
        if effects is not None:
            declare_effects(*op_types, effects=effects)
        return function

    return register


def supply_kernel(definition: KernelDef, function: Callable[..., Any], *, has_state: bool) -> None:
    """Register a user's kernel. Among kernels of equal priority, the latest wins."""
    added = definition, _Entry(function, False, has_state, definition)
    ranked = [added, *_supplied.get(definition.op_type, ())]
    _supplied[definition.op_type] = sorted(ranked, key=lambda pair: -pair[0].priority)
    for listener in replacement_listeners:
        listener()


def kernels_of(op_type: str) -> list[KernelDef]:
    """List an op's kernels, highest priority first."""
    found = [definition for definition, _ in _supplied.get(op_type, ())]
    if find_in_families(_kernels, op_type):
        found.append(KernelDef(op_type, "CPU", {}))
    return sorted(found, key=lambda definition: -definition.priority)


def has_supplied_kernels() -> bool:
    return bool(_supplied)


def supplied_kernel(binding: Binding, device_type: str) -> KernelDef | None:
    """The user's kernel that this call would run on such a device."""
    entry = _best(binding, device_type)
    return entry.supplied_as if entry else None


def on_device(binding: Binding, device_type: str) -> Binding:
    """The same call, tied to the kernels of this type of device."""
    if device_type == "CPU" and not find_in_families(_kernels, binding.spec.name):
        return binding  # There is no built-in op to take it for.
    return bind_node(_twin(binding.spec, device_type), binding.attrs)


def op_type_of(name: str) -> str:
    """The original op type of a device-specific copy of an op."""
    return name.partition("@")[0]


def has_kernel(op_type: str) -> bool:
    """Whether the op has a kernel: on the CPU, or on its device for a device-specific copy."""
    op_type, _, device_type = op_type.partition("@")
    if any(x.device_type == (device_type or "CPU") for x, _ in _supplied.get(op_type, ())):
        return True
    return not device_type and find_in_families(_kernels, op_type) is not None


def has_kernel_for(binding: Binding, device_type: str) -> bool:
    return _best(binding, device_type) is not None


def is_built_in(op_type: str) -> bool:
    """Whether the op has a kernel that no user has supplied."""
    is_replaced = any(x.device_type == "CPU" for x, _ in _supplied.get(op_type, ()))
    return not is_replaced and find_in_families(_kernels, op_type) is not None


def built_in_kernel(op_type: str) -> tuple[Callable[..., Any], bool]:
    """The kernel as it was registered, and whether it wants half and bfloat16 widened."""
    entry = find_in_families(_kernels, op_type)
    if entry is None:
        raise missing_kernel(op_type)
    return entry.function, entry.widen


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
    entry = _entry_for(binding)
    return entry is not None and not entry.needs_runtime


def missing_kernel(op_type: str, device_type: str = "CPU") -> NotFoundError:
    others = [
        x.device_type + "".join(f" with {name} in {list(y)}" for name, y in x.constraints.items())
        for x in kernels_of(op_type)
    ]
    detail = f" on {device_type} that fits, only for {'; '.join(others)}" if others else ""
    option = "" if device_type == "CPU" else f", device_type={device_type!r}"
    return NotFoundError(
        f"there is no kernel for {op_type}{detail}",
        hint=f"Supply one with @opweave.register_kernel({op_type!r}{option}).",
    )


def instantiate(
    binding: Binding, name: str = "", runtime: Any = None, lineage: str = ""
) -> Compute:
    """The op's kernel with its attrs applied. Pass what it returns through `as_output`."""
    entry = _entry_for(binding)
    if entry is None:
        raise missing_kernel(*binding.spec.name.split("@", 1))
    function = entry.function
    if not isinstance(function, np.ufunc):
        wanted = keywords_of(function)
        keywords = attrs_for(wanted, binding)
        if wanted and "site" in wanted:
            keywords["site"] = Site(name, binding, runtime, lineage or name)
        function = with_keywords(function, keywords)
    compute = flattened(function, binding)
    if entry.supplied_as:
        return with_array_outputs(compute, binding.output_dtypes)
    if _is_of_blas_family(entry):
        compute = _without_forks(compute)
    if entry.widen and any(x in HALVES for x in binding.input_dtypes + binding.output_dtypes):
        return _widened(compute, binding)
    return compute


def as_output(value: Any, dtype: DType) -> Array:
    """Convert a kernel's result to an array, since numpy may give a scalar."""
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


def may_call_blas(binding: Binding) -> bool:
    """Whether the op's kernel may use BLAS, as any user's may."""
    entry = _entry_for(binding)
    return entry is not None and (bool(entry.supplied_as) or _is_of_blas_family(entry))


def _is_of_blas_family(entry: _Entry) -> bool:
    return (getattr(entry.function, "__module__", "") or "").rpartition(".")[2] in BLAS_FAMILIES


def _entry_for(binding: Binding) -> _Entry | None:
    if not _supplied:
        return find_in_families(_kernels, binding.spec.name)
    return _best(binding, binding.spec.name.partition("@")[2] or "CPU")


def _best(binding: Binding, device_type: str) -> _Entry | None:
    op_type = op_type_of(binding.spec.name)
    built_in = find_in_families(_kernels, op_type) if device_type == "CPU" else None
    for definition, entry in _supplied.get(op_type, ()):
        if definition.device_type == device_type and definition.accepts(binding):
            return built_in if built_in and definition.priority < 0 else entry
    return built_in


@functools.cache
def _twin(spec: OpSpec, device_type: str) -> OpSpec:
    op_def = protos.OpDef()
    op_def.CopyFrom(spec.op_def)
    op_def.name = f"{spec.name}@{device_type}"
    return OpSpec(op_def)


def _without_forks(compute: Compute) -> Compute:
    def guarded(*inputs: Array) -> Any:
        with no_fork.lock:
            return compute(*inputs)

    return guarded


def _widened(compute: Compute, binding: Binding) -> Compute:
    is_narrow, wide = [dtype in HALVES for dtype in binding.input_dtypes], np.dtype(np.float32)

    def rounded(value: Any, dtype: DType) -> Any:
        return converted(np.asarray(value), dtype.numpy) if dtype in HALVES else value

    def in_float32(*inputs: Array) -> Any:
        pairs = zip(inputs, is_narrow, strict=True)
        result = compute(*(converted(x, wide) if narrow else x for x, narrow in pairs))
        if len(binding.output_dtypes) == 1:
            return rounded(result, binding.output_dtypes[0])
        return list(map(rounded, result, binding.output_dtypes))

    return in_float32
