"""The functions of a loaded object."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, NamedTuple

from ..function import decorator
from ..function.concrete import ConcreteFunction
from ..function.gradients.passes import Scratch
from ..function.specs import TensorSpec
from ..function.tracing import PassedTensor
from ..function.variable import Variable, variable_of
from ..function.writing import GraphFunction
from ..graph.builder import add_constant
from ..graph.library import Definition
from ..graph.operands import as_tensor
from ..graph.seam import apply, is_intercepted
from ..graph.tensor import EagerTensor, Tensor
from ..opdefs.facts import Fact
from ..schemas import dtypes, protos
from ..schemas.concurrency import cached_property
from ..schemas.errors import DataLossError, Error, InvalidArgumentError
from ..schemas.shapes import UNKNOWN
from ..schemas.tensors import Literal
from .detaching import detached
from .structures import VariableSpec, flat_specs, match, pack
from .traces import Arguments, Trace, describe_arguments, traces_of, usual_traces

if TYPE_CHECKING:
    from ..session.session import Session
    from .shared_state import SharedState

Capture = Callable[[int], Tensor]
"""Gives the tensor that stands for an object, by its position in the object graph."""


class _Wrapper(NamedTuple):
    """A function that calls a trace. It holds the constants, and takes the other captures."""

    definition: GraphFunction
    captures: list[Any]
    input_types: list[dtypes.DType]


class LoadedTrace:
    """A trace that can be called with flat tensors."""

    def __init__(self, label: str, trace: Trace, session: Session, capture: Capture) -> None:
        self.label, self.trace, self._session, self._capture = label, trace, session, capture
        self._wrappers: dict[bool, tuple[int, _Wrapper]] = {}

    def wrapper(self, *, is_portable: bool) -> _Wrapper:
        """One that `is_portable` may run outside the model's Session, and join other functions."""
        graph = self._session.graph
        version, known = graph.library.edit_count, self._wrappers.get(is_portable)
        if known is None or known[0] != version:
            callee = graph.library.get(self.trace.name)
            callee = detached(graph, [callee.name])[callee.name] if is_portable else callee
            known = self._wrappers[is_portable] = version, self._wrap(callee)
        return known[1]

    def _wrap(self, callee: Definition) -> _Wrapper:
        signature, scratch = callee.function_def.signature, Scratch()
        captured = [self._capture(index) for index in self.trace.captured]
        specs, results = flat_specs(self.trace.arguments), flat_specs(self.trace.outputs)
        declared = signature.input_arg[: max(len(signature.input_arg) - len(captured), 0)]
        if self.trace.inputs is None:
            specs = [None] * len(declared)
        if (len(specs), len(results)) != (len(declared), len(signature.output_arg)):
            raise DataLossError(f"the function {callee.name!r} differs from its description")
        inputs = [
            scratch.argument(_fact(spec, dtypes.as_dtype(argument.type)), "input")
            for spec, argument in zip(specs, declared, strict=True)
        ]
        passed = [x for x in captured if x.dtype.is_handle or isinstance(x, PassedTensor)]
        inside = {id(x): scratch.argument(x.fact, "capture") for x in passed}
        for x in captured:
            if id(x) not in inside:
                literal = Literal.adopt(x.array, x.dtype)  # type: ignore[attr-defined]
                inside[id(x)] = add_constant(scratch, literal, "constant")
        passed = [*{id(x): x for x in passed}.values()]
        call = scratch.apply(callee, [*inputs, *(inside[id(x)] for x in captured)], None, "call")
        for tensor, spec in zip(call.outputs, results, strict=True):
            if isinstance(spec, TensorSpec) and not tensor.dtype.is_handle:
                tensor.fact.shape = spec.shape
        arguments = [*inputs, *(inside[id(x)] for x in passed)]
        function = scratch.function(self.label, arguments, call.outputs, [call])
        return _Wrapper(function.definition, passed, [x.dtype for x in inputs])

    def __call__(self, values: Sequence[Any]) -> Any:
        types = self.wrapper(is_portable=False).input_types
        if len(values) != len(types):
            raise InvalidArgumentError(f"takes {len(types)} tensors, but got {len(values)}")
        tensors: list[Any] = list(map(as_tensor, values, types))
        if (given := [x.dtype.base for x in tensors]) != types:
            raise InvalidArgumentError(f"takes tensors of {types}, but got {given}")
        if all(isinstance(x, EagerTensor) and x.is_plain for x in tensors) and not is_intercepted():
            return self.run(tensors)
        definition, captures, _ = self.wrapper(is_portable=True)
        return pack(self.trace.outputs, iter(apply(definition, [*tensors, *captures]).outputs))

    def run(self, tensors: Sequence[EagerTensor]) -> Any:
        """Run it in the model's Session."""
        definition, captures, _ = self.wrapper(is_portable=False)
        arrays = self._session.run_function(definition, [x.array for x in (*tensors, *captures)])
        types = [fact.dtype for fact in definition.output_facts]
        return pack(self.trace.outputs, map(EagerTensor, arrays, types))

    @property
    def variables(self) -> list[Variable]:
        found = map(variable_of, self.wrapper(is_portable=False).captures)
        return [variable for variable in found if variable is not None]


def _fact(spec: Any, dtype: dtypes.DType) -> Fact:
    if isinstance(spec, VariableSpec):
        return Fact(dtype, UNKNOWN, (Fact(spec.value.dtype, spec.value.shape),))
    return Fact(dtype, UNKNOWN if spec is None or dtype.is_handle else spec.shape)


class SavedFunction:
    """A function of a loaded object. A call runs the first saved trace that its arguments fit."""

    def __init__(
        self, label: str, node: protos.SavedObject, state: SharedState, capture: Capture
    ) -> None:
        self.label, self.node, self.state, self._capture = label, node, state, capture
        self.objects = state.objects
        self.__name__ = label.rpartition(".")[2]

    @cached_property
    def traces(self) -> list[LoadedTrace]:
        found = traces_of(self.node, self.objects)
        return [LoadedTrace(self.__name__, x, self.state.session, self._capture) for x in found]

    @property
    def concrete_functions(self) -> list[SavedFunction]:
        """A function for each trace, whose Python arguments may be left out."""
        return [self._concrete(trace) for trace in self.traces]

    def _concrete(self, trace: LoadedTrace) -> SavedFunction:
        if not self.node.HasField("function"):
            return self
        node = protos.SavedObject()
        bare = node.bare_concrete_function
        bare.concrete_function_name = trace.trace.name
        bare.function_spec.CopyFrom(self.node.function.function_spec)
        function = SavedFunction(self.label, node, self.state, self._capture)
        function.traces = [trace]
        return function

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """A trace of a call with these arguments, among which TensorSpecs stand for tensors."""
        known = self.traces[0].trace.parameters.positional if self.traces else ()
        names = [*known, *(f"args_{i}" for i in range(len(known), len(args)))][: len(args)]

        def call(*args: Any, **kwargs: Any) -> Any:
            return self(*args, **kwargs)

        with contextlib.suppress(ValueError):  # A file's names may be no identifiers.
            parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names]
            parameters.append(Parameter("keywords", Parameter.VAR_KEYWORD))
            vars(call)["__signature__"] = Signature(parameters)
        return decorator.trace(call, autograph=False).get_concrete_function(*args, **kwargs)

    @property
    def structured_input_signature(self) -> Any:
        """The positional and the keyword arguments of its only trace, with TensorSpecs."""
        return self.only_trace().trace.inputs

    @property
    def structured_outputs(self) -> Any:
        """The results of its only trace, with TensorSpecs."""
        return self.only_trace().trace.outputs

    @property
    def variables(self) -> list[Variable]:
        """The Variables that its traces use."""
        return [*{id(x): x for trace in self.traces for x in trace.variables}.values()]

    def only_trace(self) -> LoadedTrace:
        if len(self.traces) != 1:
            raise InvalidArgumentError(
                f"the saved function {self.label!r} has {len(self.traces)} traces, and not one",
                hint=f"Pick one of its `concrete_functions`.{self._listed()}" * bool(self.traces),
            )
        return self.traces[0]

    def usual_trace(self) -> Trace:
        """Its only trace, or the only one for its parameters' defaults."""
        found = usual_traces([loaded.trace for loaded in self.traces])
        return found[0] if len(found) == 1 else self.only_trace().trace

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            trace, values = self.pick(args, kwargs)
            return trace(values)
        except Error as error:
            raise error.within(f"the saved function {self.label!r}") from None

    def pick(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[LoadedTrace, list[Any]]:
        """The trace for these arguments, and its tensors among them."""
        if not self.traces:
            raise InvalidArgumentError(
                "it was saved without a trace",
                hint="Its author neither called it before saving, nor gave it an input_signature.",
            )
        is_bare = not self.node.HasField("function")
        given = self.traces[0].trace.parameters.bind(args, kwargs)
        for converts in (False, True):
            for loaded in self.traces:
                values = loaded.trace.match(given, converts=converts, is_only=is_bare)
                if values is not None:
                    return loaded, values
        if is_bare and (values := self._flat(args, kwargs)) is not None:
            return self.traces[0], values
        raise self._mismatch(given)

    def _flat(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any] | None:
        """A concrete function also takes its tensors alone, in order or by their keywords."""
        trace, keywords = self.traces[0].trace, self.node.bare_concrete_function.argument_keywords
        rest = keywords[len(args) :]
        if set(rest) != kwargs.keys():
            return None
        values, found = [*args, *(kwargs[name] for name in rest)], list[Any]()
        if trace.inputs is None:
            return values
        return found if match(flat_specs(trace.arguments), values, found, converts=True) else None

    def _mismatch(self, given: Arguments) -> Error:
        return InvalidArgumentError(
            f"no saved trace takes {describe_arguments(given)}",
            hint=f"It was saved for these arguments:{self._listed()}",
        )

    def _listed(self) -> str:
        return "".join(f"\n    {loaded.trace}" for loaded in self.traces)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        raise InvalidArgumentError(
            f"cannot copy the saved function {self.label!r}, which is tied to its Variables",
            hint="Load the model again.",
        )

    def __repr__(self) -> str:
        try:
            return f"<SavedFunction {self.label!r}{self._listed()}>"
        except Error as error:
            return f"<SavedFunction {self.label!r}: {error.message}>"
