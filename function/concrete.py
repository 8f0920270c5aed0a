"""ConcreteFunction: one trace of a Python function, for one kind of arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..graph.graph import Graph
from ..graph.library import Definition
from ..graph.memory import Reclaimer, constant_bytes, tensor_bytes
from ..graph.operands import as_tensor
from ..graph.operation import Operation
from ..graph.seam import current_handler
from ..graph.taping import check_not_recorded, open_tapes
from ..graph.tensor import Tensor, refusal
from ..opdefs.facts import Fact
from ..schemas import protos
from ..schemas.attrs import FunctionRef
from ..schemas.errors import Error, InvalidArgumentError
from ..schemas.messages import as_message
from ..schemas.public import public
from ..schemas.shapes import Shape
from . import nest
from .keys import CallKey, TensorKey, key_of, path_text
from .lifting import allowing_creation
from .specs import TensorSpec, fitted
from .tracing import FunctionGraph, Traced
from .variable import Variable, VariableHandle
from .variable_arguments import VariableKey, VariableParameter
from .writing import argument_names


class Results:
    """What a traced Python function returned: its nesting, and which leaves were tensors."""

    def __init__(self, returned: Any, label: str) -> None:
        leaves, self.structure = nest.flatten(returned)
        # An Operation has nothing to return, and runs in any case if it has an effect.
        self.is_tensor = [not (leaf is None or isinstance(leaf, Operation)) for leaf in leaves]
        self.paths = [
            x for x, kept in zip(nest.paths(self.structure), self.is_tensor, strict=True) if kept
        ]
        try:
            self.tensors = [
                as_tensor(x) for x, kept in zip(leaves, self.is_tensor, strict=True) if kept
            ]
        except Error as error:
            raise refusal(f"the result of {label!r}: {error.message}", error.hint) from None

    def names(self) -> list[str]:
        """The names of the outputs, which are the keys if the result is a dict."""
        return argument_names(
            "_".join(map(str, path if path and isinstance(path[0], str) else ("output", *path)))
            for path in self.paths
        )

    def packed(self, tensors: Sequence[Any]) -> Any:
        if self.structure is None:
            return tensors[0] if tensors else None
        rest = iter(tensors)
        return nest.pack(self.structure, [next(rest) if x else None for x in self.is_tensor])


@public("name function_def graph inputs outputs structured_outputs captures variables")
class ConcreteFunction:
    """One trace. Call it like the Python function, with or without the arguments that it fixed."""

    def __init__(
        self,
        function: Callable[..., Any],
        label: str,
        signature: inspect.Signature,
        key: CallKey,
        leaves: Sequence[Any],
        attrs: Any = None,
    ) -> None:
        self._key, self._names = key, list(signature.parameters)
        self._signature = signature
        self._positions = [i for i, leaf in enumerate(key.leaves) if type(leaf) is TensorKey]
        self._paths = nest.paths(key.structure)
        self.input_keys = self._input_keys(leaves)
        """The name of each tensor argument as the user spelled it. Some may be equal."""
        self.inputs = self._input_specs()
        """A TensorSpec for each tensor argument, flattened, under its name in the FunctionDef."""
        graph, symbolic = FunctionGraph(label), list(leaves)
        for position, spec in zip(self._positions, self.inputs, strict=True):
            leaf = leaves[position]
            contents = (
                leaf.fact.contents if isinstance(leaf, Tensor) and leaf.dtype.is_handle else ()
            )
            symbolic[position] = graph.add_parameter(
                Fact(spec.dtype, spec.shape, contents), spec.name or ""
            )
        parameters = self._add_variables(graph, symbolic)
        values = dict(zip(self._names, nest.pack(key.structure, symbolic), strict=True))
        bound = inspect.BoundArguments(signature, values)
        given = dict(zip(graph.parameters, self._operands(leaves), strict=True))
        try:
            with allowing_creation(given) as self.created, graph.as_default():  # type: ignore[arg-type]
                self._results = Results(function(*bound.args, **bound.kwargs), label)
        finally:
            for parameter in parameters:
                parameter.release()
        self._check_unchanged(label, values, symbolic)
        self._traced: Traced = graph.finish(self._results.tensors, self._results.names(), attrs)
        self._results.tensors = []
        # A context takes a plain resource more quickly. Only tapes need to know its Variable.
        self._bare_captures = [
            x.resource if isinstance(x, VariableHandle) and x.is_plain else x
            for x in self._traced.captures
        ]
        arguments = [*graph.parameters, *self._traced.captures.values()]
        # The first pass frees the trace, and with it the keys under which contexts keep its plans.
        self._reclaimer = Reclaimer(
            lambda: constant_bytes(graph) + tensor_bytes(arguments), passes=2
        )

    @property
    def key(self) -> CallKey:
        return self._key

    @property
    def python_signature(self) -> inspect.Signature:
        return self._signature

    def _add_variables(self, graph: FunctionGraph, leaves: list[Any]) -> list[VariableParameter]:
        """Put a parameter in place of each Variable that the key leaves open."""
        self._variable_positions = []
        for position, key in enumerate(self._key.leaves):
            if type(key) is VariableKey and key.first != position:
                leaves[position] = leaves[key.first]
            elif type(key) is VariableKey:
                variable, name = leaves[position], self._names[self._paths[position][0]]
                handle = graph.add_parameter(
                    variable.handle.fact.as_argument(), name.lstrip("_") or "variable"
                )
                leaves[position] = VariableParameter(variable, handle, self._key)
                self._variable_positions.append(position)
        return [leaves[position] for position in self._variable_positions]

    def _operands(self, leaves: Sequence[Any]) -> list[Any]:
        operands = [leaves[position] for position in self._positions]
        for position in self._variable_positions:
            operands.append(leaves[position].handle)
        return operands

    def captures_any(self, leaves: Sequence[Any]) -> bool:
        """Whether it also reaches, as a capture, one of the Variables that it would be passed."""
        captures = self._traced.captures
        positions = self._variable_positions
        return bool(positions) and any(leaves[x].handle in captures for x in positions)

    def _check_unchanged(self, label: str, values: dict[str, Any], leaves: list[Any]) -> None:
        """The function was given copies of the containers, so the caller would miss a change."""
        assert self._key.structure
        given = iter(leaves)
        for (name, value), structure in zip(
            values.items(), self._key.structure.children, strict=True
        ):
            if not nest.is_unchanged(
                structure, [next(given) for _ in nest.paths(structure)], value
            ):
                raise refusal(
                    f"{label!r} changes its argument {name}, of which a trace has only a copy",
                    "Change a copy, and return it. State can also be kept in a Variable.",
                )

    def _input_keys(self, leaves: Sequence[Any]) -> list[str]:
        wanted = []
        for position in self._positions:
            parameter, *rest = self._paths[position]
            is_keywords = (
                self._signature.parameters[self._names[parameter]].kind.name == "VAR_KEYWORD"
            )
            default = "_".join(map(str, rest if is_keywords else [self._names[parameter], *rest]))
            leaf = leaves[position]
            wanted.append((isinstance(leaf, TensorSpec) and leaf.name) or default)
        return wanted

    def _input_specs(self) -> list[TensorSpec]:
        keys: Any = [self._key.leaves[position] for position in self._positions]
        pairs = zip(keys, argument_names(self.input_keys), strict=True)
        return [TensorSpec(Shape(key.dims), key.dtype, name) for key, name in pairs]

    @property
    def name(self) -> str:
        """The name of its FunctionDef."""
        return self._traced.definition.name

    @property
    def graph(self) -> Graph:
        """Its body. It is for looking at, and not for editing."""
        graph = self._traced.body.graph
        graph.library.complete()
        return graph

    @property
    def function_def(self) -> protos.FunctionDef:
        """Its inputs are `inputs` and then `captures`. The functions it calls are in `graph`."""
        return as_message(protos.FunctionDef, self._traced.definition.function_def)

    @property
    def outputs(self) -> list[TensorSpec]:
        """A TensorSpec for each result, flattened, under its name in the FunctionDef."""
        pairs = zip(self._traced.body.outputs, self._results.names(), strict=True)
        return [TensorSpec(tensor.shape, tensor.dtype, name) for tensor, name in pairs]

    @property
    def structured_outputs(self) -> Any:
        """`outputs`, nested as the function returns them."""
        return self._results.packed(self.outputs)

    @property
    def captures(self) -> list[Tensor]:
        """The outer tensors and resources that a call passes on. Eager values became constants."""
        return list(self._traced.captures)

    @property
    def variables(self) -> list[Variable]:
        """The Variables among its captures."""
        handles = [tensor for tensor in self.captures if isinstance(tensor, VariableHandle)]
        return [variable for handle in handles if (variable := handle.variable) is not None]

    def as_definition(self) -> Definition:
        for tensor in self._traced.all_captures:
            if tensor not in self._traced.captures:
                check_not_recorded(tensor, "a function that holds it as a constant")
        return self._traced.definition

    def as_function_ref(self) -> FunctionRef:
        return self.as_definition().as_function_ref()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            given = self._signature.bind_partial(*args, **kwargs).arguments
        except TypeError as error:
            raise InvalidArgumentError(f"{self._traced.label!r}: {error}") from None
        assert self._key.structure
        leaves: dict[tuple[Any, ...], Any] = {}
        for index, structure in enumerate(self._key.structure.children):
            name = self._names[index]
            default = self._signature.parameters[name].default
            has_tensors = any(self._paths[position][0] == index for position in self._positions)
            if name in given or (has_tensors and default is not inspect.Parameter.empty):
                try:
                    parts = nest.flatten_like(structure, given.get(name, default))
                except Error as error:
                    raise error.within(f"argument {name} of {self._traced.label!r}") from None
                leaves.update(zip(nest.paths(structure, (index,)), parts, strict=True))
        specs = iter(self.inputs)
        return self.call_flat(
            [
                tensor
                for path, key in zip(self._paths, self._key.leaves, strict=True)
                for tensor in self._checked(path, key, leaves, specs)
            ]
        )

    def _checked(
        self, path: tuple[Any, ...], key: Any, leaves: dict[Any, Any], specs: Any
    ) -> list[Any]:
        try:
            if type(key) is not TensorKey:
                if path in leaves and key_of(leaves[path]) != key:
                    raise InvalidArgumentError(f"was traced for {key!r}, not {leaves[path]!r:.60}")
                return []
            if path not in leaves:
                raise InvalidArgumentError("is missing")
            value, spec = leaves[path], next(specs)
            is_ready = type(value) is np.ndarray and value.dtype is spec.dtype.numpy
            if is_ready and spec.dtype.is_floating and spec.shape.is_compatible_with(value.shape):
                return [value]  # The handler may not need to copy it.
            return [fitted(value, spec)]
        except Error as error:
            subject = f"argument {path_text(path, self._names)} of {self._traced.label!r}"
            raise error.within(subject) from None

    def call_with_leaves(self, leaves: Sequence[Any]) -> Any:
        """Call it with flattened arguments that match this trace's cache key."""
        return self.call_flat(self._operands(leaves))

    def call_flat(self, tensors: list[Any]) -> Any:
        traced, handler = self._traced, current_handler()
        is_watched = handler.destination is not handler or isinstance(handler, FunctionGraph)
        definition = traced.open_definition if is_watched else traced.definition
        if is_watched:
            tensors += traced.all_captures
        else:
            tensors += traced.captures if open_tapes else self._bare_captures
        return self._results.packed(handler.apply(definition, tensors, None, None).outputs)

    def __repr__(self) -> str:
        parameters = ", ".join(f"{x.name}: {x.dtype}{x.shape}" for x in self.inputs)
        return f"<ConcreteFunction {self._traced.label}({parameters})>"
