"""Run a graph's operations on jax's tracers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...graph.body import Body
from ...graph.operation import GraphTensor, Operation
from ...opdefs.calling import attrs_for, flattened, keywords_of, with_keywords
from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, built_in_kernel, evaluate, is_built_in, is_pure
from ...opdefs.rules import infer_for_running
from ...schemas.dtypes import HALVES
from ...schemas.errors import Error
from .lowering import LOWERINGS, sizes
from .lowering.table import Lowering
from .standin import StandIn, unwrapped
from .values import (
    ELEMENT_TYPES,
    Cell,
    Foreign,
    UnsupportedError,
    as_data,
    converted,
    fact_of,
    is_known,
    is_symbolic,
)

MAX_PARAMETER_SIZE = 64
"""Axes, sizes and paddings have no more elements than this."""
_MAX_NESTING = 16
_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


def has_lowering(op: Operation) -> bool:
    return op.binding.spec.is_function or (op.type in LOWERINGS and is_built_in(op.type))


class Tracer:
    """The state of one jax trace, other than its values."""

    def __init__(self, platform: str | None, *, is_differentiable: bool = False) -> None:
        """With no `platform`, the code is meant for any."""
        self.platform, self.is_differentiable = platform, is_differentiable
        self.is_valid: Any = True
        """Whether every check so far has passed."""
        self._depth = 0

    def require(self, condition: Any) -> None:
        """Record a run-time check.

        XLA cannot raise an error, so a run reports whether a kernel would have.
        """
        if isinstance(condition, jax.Array) or not np.all(condition):
            self.is_valid = jnp.all(condition) & self.is_valid

    def call(self, body: Body, arguments: Sequence[Any]) -> list[Any]:
        if self._depth >= _MAX_NESTING:
            raise UnsupportedError("its functions are nested too deeply")
        self._depth += 1
        try:
            values = dict(zip(body.inputs, arguments, strict=True))
            for op in body.operations():
                self.lower(op, values)
            return [value_of(tensor, values) for tensor in body.outputs]
        finally:
            self._depth -= 1

    def lower(self, op: Operation, values: dict[GraphTensor, Any]) -> None:
        """Add the operation's results to `values`."""
        if op.type == "Const" and not op.defect:
            return
        facts: list[Fact] = []
        try:
            results = self._results(op, [value_of(x, values) for x in op.inputs], facts)
        except Exception as exception:
            error = _explained(exception)
            error.path.append(op)
            pairs = zip(op.inputs, facts, strict=False)
            error.wanted = [x for x, fact in pairs if fact.value_was_wanted] or op.inputs
            raise error from None
        for tensor, result in zip(op.outputs, results, strict=True):
            values.setdefault(tensor, result)  # An output may have been fed.

    def _results(self, op: Operation, inputs: list[Any], facts: list[Fact]) -> Sequence[Any]:
        binding = op.binding
        if op.defect:
            raise op.defect
        for value, tensor in zip(inputs, op.inputs, strict=True):
            if tensor.dtype.is_ref:
                raise UnsupportedError("it uses a variable by reference")
            if isinstance(value, Foreign):
                raise UnsupportedError(value.reason)
        lowering = (
            LOWERINGS["PartitionedCall" if binding.spec.is_function else op.type]
            if has_lowering(op)
            else None
        )
        if lowering and lowering.function and (binding.functions or binding.spec.is_function):
            return lowering.function(*inputs, tracer=self, op=op)
        facts += map(fact_of, inputs, binding.input_dtypes)
        inferred = infer_for_running(binding, facts)
        if (results := _without_xla(op, inputs, inferred, lowering)) is not None:
            return results
        if lowering is None:
            on_sizes = all(x.is_integer for x in binding.input_dtypes + binding.output_dtypes)
            raise UnsupportedError(f"there is no XLA code for {op.type}", needs_value=on_sizes)
        for dtype in binding.input_dtypes + binding.output_dtypes:
            if not (lowering.takes_any_type or dtype in ELEMENT_TYPES):
                raise UnsupportedError(f"there is no XLA code for it in {dtype}")
        operands = [
            value if fact.value_was_wanted or lowering.takes_sizes else as_data(value, fact.dtype)
            for value, fact in zip(inputs, facts, strict=True)
        ]
        results = self._applied(lowering, op, operands)
        return list(map(_checked, results, inferred))

    def _applied(self, lowering: Lowering, op: Operation, operands: list[Any]) -> Sequence[Any]:
        binding = op.binding
        kernel, widens = built_in_kernel(op.type)
        if widens:
            pairs = zip(operands, binding.input_dtypes, strict=True)
            operands = [x.astype(np.float32) if dtype in HALVES else x for x, dtype in pairs]
        function = lowering.function or kernel
        wanted = frozenset() if isinstance(function, np.ufunc) else keywords_of(function)
        keywords = attrs_for(wanted, binding)
        extras = {"tracer": self, "site": Site(op.name, binding, None)}
        keywords |= {name: extras[name] for name in extras.keys() & (wanted or ())}
        compute = flattened(with_keywords(function, keywords), binding)
        if lowering.function:
            result = compute(*operands)
        else:
            with self._standing_in(operands) as stand_ins:
                result = unwrapped(compute(*stand_ins))
        return [result] if len(op.outputs) == 1 else result if op.outputs else ()

    @contextlib.contextmanager
    def _standing_in(self, operands: Sequence[Any]) -> Iterator[list[Any]]:
        cells = {x for x in operands if isinstance(x, Cell) and x.value is not None}
        for cell in cells:
            cell.value = StandIn(cell.value, self.require)  # type: ignore[assignment]
        try:
            yield [x if isinstance(x, Cell) else StandIn(x, self.require) for x in operands]
        finally:
            for cell in cells:
                cell.value = unwrapped(cell.value)


def value_of(tensor: GraphTensor, values: dict[GraphTensor, Any]) -> Any:
    if tensor not in values:
        is_plain = not tensor.dtype.is_handle
        values[tensor] = tensor.op.attrs["value"].array if is_plain else foreign(tensor)
    return values[tensor]


def foreign(tensor: GraphTensor) -> Foreign:
    """The value of a tensor that comes from outside and has no XLA form."""
    if tensor.dtype.is_handle:
        return Foreign("it takes a list or resource that numpy holds")
    if tensor.dtype not in ELEMENT_TYPES:
        return Foreign(f"there is no XLA code for it in {tensor.dtype}")
    return Foreign("a shape is not known until it runs")


def _without_xla(
    op: Operation, inputs: list[Any], inferred: Sequence[Fact], lowering: Lowering | None
) -> Sequence[Any] | None:
    """The results, if they must be known for the sake of shapes, or have no elements."""
    binding = op.binding
    if not is_pure(binding) or any(x.is_handle for x in binding.output_dtypes):
        return None
    if all(map(is_known, inputs)):
        if any(map(is_symbolic, inputs, binding.input_dtypes)):
            return sizes.computed(binding, inputs)
        is_small = all((x.shape.size or 0) <= MAX_PARAMETER_SIZE for x in inferred)
        if is_small or lowering is None:
            return evaluate(binding, inputs)
    is_empty = all(x.shape.is_fully_defined and x.shape.size == 0 for x in inferred)
    if is_empty and lowering and not lowering.has_checks:
        return [np.zeros(x.shape.sizes, x.dtype.numpy) for x in inferred]
    return None


def _checked(result: Any, fact: Fact) -> Any:
    if fact.dtype not in ELEMENT_TYPES or is_symbolic(result, fact.dtype):
        return result
    result = converted(result, fact.dtype)
    if not fact.shape.is_compatible_with(fact_of(result, fact.dtype).shape):
        raise UnsupportedError("its result does not have the inferred shape")
    return result


def _explained(exception: Exception) -> UnsupportedError:
    if isinstance(exception, UnsupportedError):
        return exception
    if isinstance(exception, _NEEDS_A_VALUE):
        return UnsupportedError(
            "it needs a value that is not known until it runs", needs_value=True
        )
    if isinstance(exception, Error):
        error = UnsupportedError(exception.message)
        error.is_invalid = True
        return error
    first_line = str(exception).strip().partition("\n")[0]
    return UnsupportedError(f"jax cannot trace it: {first_line:.200}")


def reason_of(error: UnsupportedError) -> str:
    """Attribute an error to the outermost operation."""
    inner = error.path[0]
    return f"it holds {inner.type} {inner.name!r}: {error}" if error.path[1:] else str(error)
