"""Context: the handler that runs each op as it is applied."""

from __future__ import annotations

import collections
import contextlib
import weakref
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Self

from ...function.bodies import body_of
from ...function.inlining import with_definitions
from ...graph.library import Definition, FunctionLibrary
from ...graph.operands import as_tensor, bind_operands, call_failure
from ...graph.operation import GraphTensor
from ...graph.seam import Applied, OpType, handled_by
from ...graph.tensor import EagerTensor, Tensor
from ...opdefs.binding import Binding, bind_node
from ...opdefs.kernels import Compute, instantiate, quiet_context, replacement_listeners
from ...opdefs.kernels import with_array_outputs as with_arrays
from ...opdefs.rules import validated
from ...schemas.attrs import Attrs, FunctionRef
from ...schemas.errors import FailedPreconditionError, InvalidArgumentError
from ..access import FileAccess
from ..plan.functions import Functions
from ..plan.settings import Settings, as_config
from ..runtime import Function

_MAX_KERNELS = 4096
_contexts: weakref.WeakSet[Context] = weakref.WeakSet()


def _forget_kernels() -> None:
    for context in _contexts:
        context.clear_caches()


replacement_listeners.append(_forget_kernels)


class _Ran:
    __slots__ = ("binding", "inputs", "outputs")

    def __init__(
        self, binding: Binding, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        self.binding, self.inputs, self.outputs = binding, inputs, outputs


class _Called:
    """A traced function is named, and so bound, only if someone asks."""

    __slots__ = ("_definition", "inputs", "outputs")

    def __init__(
        self, definition: Definition, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        self._definition, self.inputs, self.outputs = definition, inputs, outputs

    @property
    def binding(self) -> Binding:
        return bind_node(self._definition.spec, {})


class Context:
    """Runs ops eagerly, and owns the resources and functions that they use.

    There is a default one. `backend` and `optimize` apply to the functions that it calls.
    """

    def __init__(self, config: Any = None, *, backend: str = "auto", optimize: bool = True) -> None:
        settings = Settings.of(as_config(config), backend, optimize)
        self.library = FunctionLibrary()
        self._additions: collections.Counter[str] = collections.Counter()
        self._functions = Functions(settings, FileAccess(), is_eager=True)
        self._kernels: dict[Hashable, Compute] = {}
        self._calls: weakref.WeakKeyDictionary[Definition, tuple[Function, Any, Any]]
        self._calls = weakref.WeakKeyDictionary()
        self._is_closed = False
        _contexts.add(self)

    @property
    def destination(self) -> Self:
        return self

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Self]:
        """Make `ops`, operators and traced functions run in this context."""
        with handled_by(self):
            yield self

    def add_function(self, function: Any, gradient: Any = None) -> str:
        """Store a copy of a function, which then works as an op type, and return its name."""
        name = self.library.add(function, gradient)
        self._additions[name] += 1
        return name

    def remove_function(self, name: str) -> None:
        """A function that was added several times stays until it is removed as often."""
        if self._additions[name] <= 1:
            self.library.remove(name)
            self.clear_caches()
        self._additions -= collections.Counter([name])

    def clear_caches(self) -> None:
        """Forget kernels and plans. Functions and variables stay."""
        self._kernels.clear()
        self._calls.clear()
        self._functions.clear()

    def close(self) -> None:
        self._is_closed = True
        self.clear_caches()
        self._functions.runtime.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def apply(
        self, op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Applied:
        if self._is_closed:
            raise FailedPreconditionError("the context is closed")
        if not isinstance(op_type, str):
            return self._call(op_type, inputs, attrs, name)
        spec = self.library.get_spec(op_type)
        try:
            binding, operands = bind_operands(spec, inputs, attrs)
            arrays = [x.array for x in operands if isinstance(x, EagerTensor)]
            if len(arrays) == len(operands):
                compute = self._kernels.get(binding) or self._kernel(binding)
                result = quiet_context().run(compute, *arrays)
                types = binding.output_dtypes
                if len(types) == 1:
                    return _Ran(binding, operands, (EagerTensor(result, types[0]),))
                return _Ran(binding, operands, tuple(map(EagerTensor, result, types)))
        except Exception as exception:
            raise call_failure(exception, spec, name, inputs) from exception.__cause__
        return _in_their_graph(op_type, operands, inputs, attrs, name)

    def _kernel(self, binding: Binding) -> Compute:
        if any(dtype.is_ref for dtype in binding.input_dtypes + binding.output_dtypes):
            raise InvalidArgumentError("uses refs, which exist only in graphs")
        if binding.spec.name == "Switch":
            raise InvalidArgumentError("works only in a graph", hint="Use opweave.cond.")
        runtime, spec = self._functions.runtime, binding.spec
        if binding.functions or spec.is_function:
            resolved = with_definitions(binding, self.library)
            return with_arrays(instantiate(resolved, "", runtime), binding.output_dtypes)
        compute = with_arrays(instantiate(binding, "", runtime), binding.output_dtypes)
        compute = validated(compute, binding)
        if not any(attr.kind == "tensor" for attr in spec.attrs.values()):
            if len(self._kernels) >= _MAX_KERNELS:
                self._kernels.clear()
            self._kernels[binding] = compute
        return compute

    def _call(
        self, definition: Definition, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Applied:
        known = self._calls.get(definition)
        if known is None:
            function = FunctionRef("", None, definition)
            body = body_of(function, self.library)
            types = [
                [tensor.dtype for tensor in tensors] for tensors in (body.inputs, body.outputs)
            ]
            known = self._calls[definition] = self._functions.prepare(function), types[0], types[1]
        run, input_types, output_types = known
        operands = inputs
        arrays = [x.array for x in inputs if isinstance(x, EagerTensor)]
        if len(arrays) < len(inputs):
            operands = list(map(as_tensor, inputs, input_types))
            arrays = [x.array for x in operands if isinstance(x, EagerTensor)]
            if len(arrays) < len(operands):
                return _in_their_graph(definition, operands, inputs, attrs, name)
        if len(inputs) != len(input_types) or [x.dtype for x in operands] != input_types:
            given = [as_tensor(x).dtype for x in inputs]
            raise InvalidArgumentError(f"{definition.name!r} takes {input_types}, but got {given}")
        results = quiet_context().run(run, *arrays)
        return _Called(definition, operands, tuple(map(EagerTensor, results, output_types)))


def _in_their_graph(
    op_type: OpType,
    operands: Sequence[Tensor],
    inputs: Sequence[Any],
    attrs: Attrs | None,
    name: str | None,
) -> Applied:
    """An op on a graph's tensors joins that graph, with or without `as_default`."""
    graph = next(tensor.graph for tensor in operands if isinstance(tensor, GraphTensor))
    with graph.as_default():
        return graph.apply(op_type, inputs, attrs, name)
