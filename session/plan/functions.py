"""The cache of function plans. Each function is planned once, when it is first called."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ...function.bodies import body_of
from ...function.compiling import requested_options
from ...function.writing import PreparedFunction
from ...graph.body import Body
from ...graph.builder import add_placeholder
from ...graph.graph import Graph
from ...graph.library import FunctionLibrary
from ...graph.liveness import Liveness
from ...graph.operation import Operation
from ...opdefs.binding import Binding
from ...opdefs.facts import Fact
from ...schemas.attrs import FunctionRef
from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import UNKNOWN
from ..access import FileAccess
from ..runtime import Function, Runtime
from .background import QUEUE
from .executable import Executable
from .passes import optimize
from .settings import BACKENDS, Settings
from .steps import DEAD


class Functions:
    def __init__(self, settings: Settings, files: FileAccess) -> None:
        self.settings = self._nested = settings
        if jit := settings.planning.jit:
            # Where all must be compiled, a loop reaches its kernel only to raise an error.
            self._nested = settings.with_jit(dataclasses.replace(jit, must_compile=False))
        self.runtime = Runtime(self, files)
        # Each function has a graph of its own, which lives as long as its definition.
        self._prepared: weakref.WeakKeyDictionary[Graph, dict[Any, Function]]
        self._prepared = weakref.WeakKeyDictionary()

    def prepare(self, function: FunctionRef, *, may_be_dead: bool = False) -> Function:
        """Plan a function. With `may_be_dead`, dead values and refs may pass in and out."""
        body = body_of(function, FunctionLibrary())
        if isinstance(function.definition, PreparedFunction):
            return self._callable(body, function.name, self._nested, is_nested=True)
        jit = requested_options(function) if function.definition else None
        settings = (
            self.settings.with_jit(jit) if jit and BACKENDS.jit.is_installed() else self.settings
        )
        table = self._prepared.setdefault(body.graph, {})
        ends = (tuple((x.op.serial, x.index) for x in y) for y in (body.inputs, body.outputs))
        key = jit, *ends, *(op.serial for op in body.targets)
        if key not in table:
            facts = [Fact(tensor.dtype, UNKNOWN) for tensor in body.inputs]
            # To name a traced function would mean writing it out, and a serial is as distinct.
            name = function.name or next((f"#{op.serial}" for op in body.graph), "")
            planned = optimize(body, facts, settings.options, function=name)
            declared = [tensor.fact.shape for tensor in body.inputs]
            if may_be_dead:
                program = Executable(planned, self.settings, self.runtime).general
                table[key] = lambda *inputs: program.run(*inputs)
            else:
                table[key] = self._callable(planned, function.name, settings, declared=declared)
        return table[key]

    def compile_loop(
        self, loop: Binding, values: Sequence[Array], deliver: Callable[[Function | None], None]
    ) -> None:
        """Compile the rest of a long loop in the background, if `auto` may."""
        settings = self.settings
        if settings.backend or not (
            settings.options.eliminate and BACKENDS.compiler.is_installed()
        ):
            deliver(None)
        else:
            QUEUE.add(object(), lambda: deliver(self._compiled_loop(loop, values)))

    def _compiled_loop(self, loop: Binding, values: Sequence[Array]) -> Function | None:
        settings = self.settings
        graph, types = Graph(), loop.input_dtypes
        inputs = tuple(add_placeholder(graph, Fact(dtype, UNKNOWN), "value") for dtype in types)
        op = Operation(graph, "loop", loop, inputs, [Fact(dtype, UNKNOWN) for dtype in types])
        body = optimize(
            Body(graph, inputs, op.outputs, (op,)), [x.fact for x in inputs], settings.options
        )
        # If the compiled code declines, the loop's kernel takes over, and must not try this again.
        interpreted = Functions(settings._replace(backend=BACKENDS.interpreter), self.runtime.files)
        interpreted.runtime = self.runtime.with_functions(interpreted)
        executable = Executable(
            body, settings._replace(backend=BACKENDS.compiler), interpreted.runtime
        )
        program = executable.program_for(values)
        if any(
            isinstance(x.origin, Operation) and x.origin.binding.functions for x in program.steps
        ):
            return None
        return executable  # It checks again what it assumed of shapes and variables.

    def clear(self) -> None:
        self._prepared.clear()

    def _callable(self, body: Body, name: str, settings: Settings, **traits: Any) -> Function:
        executable = Executable(body, settings, self.runtime, **traits)
        if not has_dead_or_ref_outputs(body):
            return executable
        labels = [f"result {index} of the function {name!r}" for index in range(len(body.outputs))]
        return lambda *inputs: as_live_arrays(executable(*inputs), labels)


def has_dead_or_ref_outputs(body: Body) -> bool:
    """Whether an output may be dead or a ref."""
    has_refs = any(tensor.dtype.is_ref for tensor in body.outputs)
    return has_refs or bool(Liveness(body.graph.nodes.by_name.values()).of_all(body.outputs))


def as_live_arrays(results: Sequence[Any], labels: Sequence[str]) -> list[Any]:
    """Read the results that are refs, and raise for one that is dead."""
    for value, label in zip(results, labels, strict=True):
        if value is DEAD:
            raise InvalidArgumentError(f"{label} is dead: it lies on a branch that was not taken")
    return [value.read() if hasattr(value, "read") else value for value in results]
