"""Whole functions and signatures as jax functions, and so as StableHLO."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...function import nest
from ...function.bodies import body_of
from ...function.concrete import ConcreteFunction
from ...function.decorator import trace
from ...function.specs import TensorSpec
from ...graph.body import Body
from ...graph.operation import GraphTensor
from ...graph.rewrites.draft import Options
from ...graph.tensor import EagerTensor
from ...opdefs.facts import Fact
from ...opdefs.kernels import instantiate
from ...schemas import dtypes
from ...schemas.errors import InvalidArgumentError, ShapeError, did_you_mean
from ...schemas.shapes import Shape
from ...session.plan import variables
from ...session.plan.passes import optimize
from .jax_config import tensorflow_semantics
from .region import refusal, variable_in
from .stablehlo import without_locations
from .stablehlo_function import EntryPoint
from .tracer import Tracer, foreign, value_of
from .values import ELEMENT_TYPES, Cell, UnsupportedError, as_data, static_shape


class _Source(NamedTuple):
    body: Body
    """It takes the `inputs` and then the `captured` arrays."""
    inputs: dict[str, Fact]
    captured: Sequence[Any]
    runtime: Any

    def traced(self, arguments: Sequence[Any], tracer: Tracer) -> list[Any]:
        """Where a check on data fails, floating-point results are NaN."""
        facts = [
            Fact(fact.dtype, static_shape(x.shape))
            for x, fact in zip(arguments, self.inputs.values(), strict=True)
        ]
        facts += [x.fact.without_value() for x in self.body.inputs[len(facts) :]]
        body, given = optimize(self.body, facts, Options()), [*arguments, *self.captured]
        known, _ = variables.assume(variables.usage_of(body), body, given, self.runtime, set())
        for index, tensor in enumerate(body.inputs):
            facts[index] = variables.handle_fact(known[tensor]) if tensor in known else facts[index]
        body, cells = optimize(body, facts, Options(), known), dict[Any, Cell]()

        def entering(tensor: GraphTensor, value: Any) -> Any:
            if (variable := variable_in(value)) is not None:
                return cells.setdefault(variable, Cell(variable, variable.value))
            return foreign(tensor) if tensor.dtype.is_handle else value

        values = {x: entering(x, value) for x, value in zip(body.inputs, given, strict=True)}
        for op in body.operations():
            if op.type == "VarHandleOp" and self.runtime:
                handle = instantiate(op.binding, op.name, self.runtime)()
                values[op.outputs[0]] = entering(op.outputs[0], handle)
            else:
                tracer.lower(op, values)
        for cell in (cell for cell in cells.values() if cell.is_written):
            raise InvalidArgumentError(f"a pure function cannot change the variable {cell.name!r}")
        results = [jnp.asarray(as_data(value_of(x, values), x.dtype)) for x in body.outputs]
        if tracer.is_valid is True:
            return results
        return [
            jnp.where(tracer.is_valid, x, np.nan) if jnp.issubdtype(x.dtype, jnp.inexact) else x
            for x in results
        ]


def _source(item: Any) -> _Source:
    if isinstance(item, EntryPoint):
        body = Body(item.graph, tuple(item.inputs.values()), tuple(item.outputs.values()))
        inputs = {key: tensor.fact for key, tensor in item.inputs.items()}
        source = _Source(body, inputs, (), item.runtime)
    elif isinstance(item, ConcreteFunction):
        if not all(isinstance(x, EagerTensor) for x in item.captures):
            raise InvalidArgumentError("the function uses tensors of a graph, which have no values")
        body = body_of(item.as_function_ref(), item.graph.library)
        inputs = {str(x.name): Fact(x.dtype, x.shape) for x in item.inputs}
        source = _Source(body, inputs, [x.array for x in item.captures], None)  # type: ignore[attr-defined]
    else:
        raise InvalidArgumentError(
            f"needs a concrete function, a signature or a model, not {item!r:.60}",
            hint="Get one with opweave.trace(f).get_concrete_function(opweave.TensorSpec(...)).",
        )
    for tensor in (*body.inputs[: len(inputs)], *body.outputs):
        if tensor.dtype.base not in ELEMENT_TYPES:
            raise InvalidArgumentError(
                f"XLA cannot take or give the {tensor.dtype} {tensor.name!r}"
            )
    return source


def exported(item: Any, shapes: Mapping[str, str]) -> Any:
    has_signature = getattr(item, "input_signature", None) is not None
    source = _source(item.get_concrete_function() if has_signature else item)
    for name in shapes.keys() - source.inputs.keys():
        hint = did_you_mean(name, source.inputs)
        raise InvalidArgumentError(f"there is no input named {name!r}", hint=hint)

    def main(*arguments: Any) -> Any:
        return source.traced(arguments, Tracer(None))

    def attempt(is_shared: bool) -> Any:
        scope, specs = jax.export.SymbolicScope(), []
        for index, (name, fact) in enumerate(source.inputs.items()):
            text = shapes.get(name) or _spelled(name, fact.shape, "" if is_shared else f"{index}_")
            try:
                sizes = jax.export.symbolic_shape(text, scope=scope)
            except ValueError as error:
                raise InvalidArgumentError(f"the shape of {name!r}: {error!s:.200}") from None
            fact.shape.merge_with(static_shape(sizes), f"shapes for {name!r}")
            specs.append(jax.ShapeDtypeStruct(sizes, fact.dtype.base.numpy))
        anywhere = [jax.export.DisabledSafetyCheck.platform()]
        with tensorflow_semantics():
            return jax.export.export(jax.jit(main, keep_unused=True), disabled_checks=anywhere)(
                *specs
            )

    try:
        result = attempt(is_shared=False)
    except UnsupportedError:
        try:  # Inputs may have to agree, on their batch size for one.
            result = attempt(is_shared=True)
        except UnsupportedError as error:
            raise refusal(error, "If it is for want of a size, give that in `shapes`.") from None
    artifact = without_locations(result.mlir_module_serialized)
    return dataclasses.replace(result, mlir_module_serialized=artifact)


def _spelled(name: str, shape: Shape, owner: str) -> str:
    if shape.rank is None:
        raise ShapeError(f"the input {name!r} has no known rank", hint="Give it in `shapes`.")
    return ", ".join(f"n{owner}{axis}" if n is None else str(n) for axis, n in enumerate(shape))


def as_jax(item: Any) -> Callable[..., Any]:
    if isinstance(item, EntryPoint):
        return _model_as_jax(item)
    if not callable(item):
        raise InvalidArgumentError(f"needs a function, a signature or a model, not {item!r:.60}")
    traced = trace(lambda args, kwargs: item(*args, **kwargs))
    jitted: weakref.WeakKeyDictionary[ConcreteFunction, Any] = weakref.WeakKeyDictionary()

    def function(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = nest.flatten((args, kwargs))
        is_array = [isinstance(x, jax.Array | np.ndarray | np.generic) for x in leaves]
        pairs = list(zip(leaves, is_array, strict=True))
        specs = [
            TensorSpec(x.shape, dtypes.of_numpy(x.dtype)) if is_so else x for x, is_so in pairs
        ]
        concrete = traced.get_concrete_function(*nest.pack(structure, specs))
        if concrete not in jitted:
            jitted[concrete] = _jitted(_source(concrete))
        results = iter(jitted[concrete](*[x for x, is_so in pairs if is_so]))
        outputs, nesting = nest.flatten(concrete.structured_outputs)
        return nest.pack(nesting, [None if x is None else next(results) for x in outputs])

    return function


def _model_as_jax(entry: EntryPoint) -> Callable[..., Any]:
    source = _source(entry)
    run = _jitted(source)

    def function(*only: Any, **given: Any) -> dict[str, Any]:
        values = dict(zip(entry.inputs, only, strict=False)) | given
        if values.keys() != entry.inputs.keys() or len(only) + len(given) != len(values):
            raise InvalidArgumentError(f"the model takes the inputs {list(entry.inputs)}")
        with tensorflow_semantics():
            arrays = [jnp.asarray(values[k], x.dtype.base.numpy) for k, x in source.inputs.items()]
        for array, (key, fact) in zip(arrays, source.inputs.items(), strict=True):
            fact.shape.merge_with(static_shape(array.shape), f"shapes for {key!r} and its value")
        return dict(zip(entry.outputs, run(*arrays), strict=True))

    return function


def _jitted(source: _Source) -> Callable[..., list[Any]]:
    def model(*arguments: Any) -> Any:
        tracer = Tracer(jax.default_backend(), is_differentiable=True)
        try:
            return source.traced(arguments, tracer), tracer.is_valid
        except UnsupportedError as error:
            raise refusal(error, "") from None

    compiled = jax.jit(model)

    def run(*arguments: Any) -> list[Any]:
        with tensorflow_semantics():
            results, is_valid = compiled(*arguments)
            has_failed = not isinstance(is_valid, jax.core.Tracer) and not is_valid
        if has_failed:
            raise InvalidArgumentError(
                "an index is out of range, or another check on the data failed",
                hint="Run the function itself on these values to learn which.",
            )
        return results

    return run
