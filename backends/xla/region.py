"""A group of operations as XLA code, compiled for each set of shapes that it meets."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend
import numpy as np

from ...function.compiling import Options
from ...graph.operation import GraphTensor
from ...opdefs.partial import SHAPE_OPS
from ...schemas import dtypes
from ...schemas.arrays import read_only
from ...schemas.concurrency import Lock, lost_runtimes
from ...schemas.dtypes import Array
from ...schemas.errors import Error, InvalidArgumentError, check_not_forked
from ...session.kernels.variables import VariableResource
from ...session.plan.partition import Group
from ...session.plan.steps import from_a_node
from .jax_config import running, tensorflow_semantics
from .tracer import MAX_PARAMETER_SIZE, Tracer, foreign, reason_of, value_of
from .values import ELEMENT_TYPES, Cell, Items, UnsupportedError

_MAX_EXECUTABLES = 32
_MAX_EMBEDDED_BYTES = 4096
_WITHOUT_INSISTING = "Without jit_compile=True or must_compile, it would run on numpy."


class _Executable(NamedTuple):
    function: Any
    """Takes the constants and then the traced arrays. It gives the computed outputs, the written
    variables' values, and whether every check passed."""
    constants: list[Any]
    fixed: dict[int, Any]
    """The outputs that are not computed: a known array, or the position of a variable's handle."""
    written: list[int]
    """Positions among the distinct variables."""
    has_checks: bool


class CompiledGroup:
    """A group of operations compiled by XLA.

    Variables change only once a run passes every check, so a declined one leaves no trace.
    """

    def __init__(
        self, group: Group, options: Options, device: Any, *, on_host: bool = True
    ) -> None:
        """Unless they are wanted `on_host`, results stay on the device."""
        self._on_host = on_host
        self._group, self._options, self._device = group, options, device
        types = [tensor.dtype for tensor in group.inputs]
        self._handles = [index for index, dtype in enumerate(types) if dtype is dtypes.resource]
        self._traced = [index for index, dtype in enumerate(types) if dtype in ELEMENT_TYPES]
        self._executables: dict[Hashable, _Executable | UnsupportedError] = {}
        self._pinned: list[int] = []
        """The inputs that decide shapes, so that there is code for each of their values."""
        self._resident: dict[int, tuple[Array, Any]] = {}
        """The value last written to each variable, with its original on the device."""
        self._lock = Lock()

    def run(self, *inputs: Array) -> list[Array] | None:
        if "jax" in lost_runtimes:
            if self._options.must_compile:
                check_not_forked("jax")
            return None
        if not self._handles:
            return self._run(inputs, {})
        variables: dict[VariableResource, list[int]] = {}
        for index in self._handles:
            if (variable := variable_in(inputs[index])) is not None:
                variables.setdefault(variable, []).append(index)
        with contextlib.ExitStack() as locks:
            for variable in sorted(variables, key=id):
                locks.enter_context(variable.lock)
            return self._run(inputs, variables)

    def details(self) -> list[str]:
        """The reasons why it failed to compile for some inputs."""
        errors = [x for x in list(self._executables.values()) if isinstance(x, UnsupportedError)]
        return list(dict.fromkeys(f"some runs were left to numpy: {error}" for error in errors))

    def _run(self, inputs: Sequence[Array], variables: dict[VariableResource, list[int]]) -> Any:
        executable = self._executables.get(self._key(inputs, variables))
        executable = executable or self._compiled(inputs, variables)
        if isinstance(executable, UnsupportedError):
            if self._options.must_compile and not executable.is_invalid:
                raise refusal(executable)
            return None
        arrays: list[Any] = [inputs[index] for index in self._traced]
        for position, variable in enumerate(variables):
            if variable.value is not None:
                host, resident = self._resident.get(position, (None, None))
                arrays.append(resident if host is variable.value else variable.value)
        try:
            with running():
                computed, updates, is_valid = executable.function(executable.constants, arrays)
                if executable.has_checks and not np.asarray(is_valid):
                    return None
                results = list(map(np.asarray, computed)) if self._on_host else computed
                values = list(map(np.asarray, updates))
        except jax.errors.JaxRuntimeError:  # The device is out of memory, say.
            return None
        listed = list(variables)
        for position, value, update in zip(executable.written, values, updates, strict=True):
            listed[position].adopt(value)
            self._resident[position] = listed[position].read(), update
        for index, result in executable.fixed.items():
            results.insert(index, inputs[result] if isinstance(result, int) else result)
        return results

    def _key(
        self, inputs: Sequence[Array], variables: dict[VariableResource, list[int]]
    ) -> Hashable:
        key: list[Any] = [value.shape for value in inputs]
        key += [(index, inputs[index].tobytes()) for index in self._pinned]
        for variable, positions in variables.items():
            key.append((variable.dtype, getattr(variable.value, "shape", None), *positions))
        return tuple(key)

    def _compiled(
        self, inputs: Sequence[Array], variables: dict[VariableResource, list[int]]
    ) -> _Executable | UnsupportedError:
        with self._lock:
            while (key := self._key(inputs, variables)) not in self._executables:
                if len(self._executables) >= _MAX_EXECUTABLES:
                    del self._executables[next(iter(self._executables))]
                try:
                    with tensorflow_semantics(self._options.precision):
                        self._executables[key] = self._compile(inputs, variables)
                except UnsupportedError as error:
                    if not error.needs_value or not (more := self._deciding(error.wanted, inputs)):
                        self._executables[key] = error.with_traceback(None)
                    else:
                        self._pinned = self._pinned + more
            return self._executables[key]

    def _deciding(self, wanted: Sequence[GraphTensor], inputs: Sequence[Array]) -> list[int]:
        """The small inputs that these tensors follow from, and that are not pinned yet."""
        sources = set(wanted)
        for op in reversed(self._group.operations):
            if op.type not in SHAPE_OPS and not sources.isdisjoint(op.outputs):
                sources.update(op.inputs)
        found = [
            i for i in self._traced if self._group.inputs[i] in sources and i not in self._pinned
        ]
        found = [index for index in found if inputs[index].size <= MAX_PARAMETER_SIZE]
        return [index for index in found if inputs[index].dtype.kind in "biu"] or found

    def _compile(
        self, inputs: Sequence[Array], variables: dict[VariableResource, list[int]]
    ) -> _Executable:
        group, fixed, written = self._group, {}, list[int]()
        tracer = Tracer(self._device.platform)

        def traced(arrays: list[Any]) -> Any:
            rest = iter(arrays)
            values: dict[GraphTensor, Any] = {x: foreign(x) for x in group.inputs}
            values.update((group.inputs[index], next(rest)) for index in self._traced)
            values.update((group.inputs[index], np.array(inputs[index])) for index in self._pinned)
            cells = {
                Cell(variable, None if variable.value is None else next(rest)): positions
                for variable, positions in variables.items()
            }
            values.update((group.inputs[i], cell) for cell in cells for i in cells[cell])
            for op in group.operations:
                tracer.lower(op, values)
            computed = []
            for index, tensor in enumerate(group.outputs):
                result = value_of(tensor, values)
                if isinstance(result, Items):
                    error = UnsupportedError("a list cannot leave compiled code")
                    error.path.append(tensor.op)
                    raise error
                if isinstance(result, jax.Array):
                    computed.append(result)
                else:
                    is_cell = isinstance(result, Cell)
                    fixed[index] = cells[result][0] if is_cell else read_only(result.view())
            written.extend(index for index, cell in enumerate(cells) if cell.is_written)
            return computed, [cell.value for cell in cells if cell.is_written], tracer.is_valid

        arrays = [inputs[index] for index in self._traced]
        arrays += [variable.value for variable in variables if variable.value is not None]
        try:
            function, constants = compile_on(self._device, traced, arrays)
        except jax.errors.JaxRuntimeError as error:
            raise UnsupportedError(f"XLA refuses it: {error!s:.200}") from None
        return _Executable(function, constants, fixed, written, tracer.is_valid is not True)


def compile_on(device: Any, traced: Any, arrays: Sequence[Any]) -> tuple[Any, list[Any]]:
    """A function of weights and arrays, and those weights, which stay on the device.

    As part of the code, weights would be copied several times and take seconds to compile.
    """
    sharding = jax.sharding.make_single_device_sharding(device)
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding) for x in arrays]
    closed, results = jax.make_jaxpr(traced, return_shape=True)(specs)
    jaxpr, tree = closed.jaxpr, jax.tree.structure(results)
    embedded = [x if np.asarray(x).nbytes <= _MAX_EMBEDDED_BYTES else None for x in closed.consts]
    pairs = zip(closed.consts, embedded, strict=True)
    weights = jax.device_put([np.asarray(x) for x, small in pairs if small is None], device)

    def region(weights: list[Any], arrays: list[Any]) -> Any:
        rest = iter(weights)
        constants = [next(rest) if x is None else x for x in embedded]
        return tree.unflatten(jax.core.eval_jaxpr(jaxpr, constants, *arrays))

    with jax.default_device(device):
        return jax.jit(region).lower(weights, specs).compile(), weights


def variable_in(handle: Any) -> VariableResource | None:
    """The variable behind a handle, if XLA can hold its values."""
    held = handle.flat[0] if isinstance(handle, np.ndarray) and handle.size else None
    return held if isinstance(held, VariableResource) and held.dtype in ELEMENT_TYPES else None


def refusal(error: UnsupportedError, hint: str = _WITHOUT_INSISTING) -> Error:
    if not error.path:
        return InvalidArgumentError(str(error), hint=hint)
    problem = InvalidArgumentError(f"must be compiled, but {reason_of(error)}", hint=hint)
    return from_a_node(error.path[-1].failure(problem))
