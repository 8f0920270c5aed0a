"""`trace`: a Python function as graph functions, one for each kind of arguments."""

from __future__ import annotations

import collections
import contextvars
import copy
import functools
import inspect
import sys
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from ..graph.graph import Graph
from ..graph.operands import as_tensor
from ..graph.operation import GraphTensor
from ..graph.seam import current_handler
from ..schemas import activity
from ..schemas.concurrency import Lock
from ..schemas.errors import Error, InvalidArgumentError
from ..schemas.public import public
from . import nest
from .autograph.conversion import call_converted, call_plainly, converted
from .compiling import Options, attrs_for_request
from .concrete import ConcreteFunction, Results
from .guards import Guard, may_have_state
from .keys import CallKey, TensorKey, differences, key_of, path_text, relaxed
from .lifting import write_count
from .specs import TensorSpec, fitted
from .values import OperandKey
from .variable_arguments import IdentityNeeded, VariableParameter, with_shared_keys

_MAX_TRACES = 64
_REMEMBERED_REASONS = 32
# The traces that enclose this one. A forked child must not take another thread's for its own.
_in_progress = contextvars.ContextVar[tuple[tuple[int, CallKey], ...]]("opweave traces", default=())
_WARNING_TRACES, _WARNING_CALLS = 6, 12  # So many traces within so many calls are worth a warning.
_runs_eagerly = False


@overload
def trace(
    function: Callable[..., Any],
    /,
    *,
    input_signature: Sequence[Any] | None = None,
    jit_compile: bool | Options = False,
    autograph: bool = True,
    reduce_retracing: bool = False,
) -> TracedFunction: ...
@overload
def trace(
    *,
    input_signature: Sequence[Any] | None = None,
    jit_compile: bool | Options = False,
    autograph: bool = True,
    reduce_retracing: bool = False,
) -> Callable[[Callable[..., Any]], TracedFunction]: ...
def trace(
    function: Callable[..., Any] | None = None,
    /,
    *,
    input_signature: Sequence[Any] | None = None,
    jit_compile: bool | Options = False,
    autograph: bool = True,
    reduce_retracing: bool = False,
) -> Any:
    """Run a Python function once on symbolic tensors, and from then on run the graph it built.

    Tensors and arrays are its inputs. Any other argument is fixed in the trace, so a new value,
    like a new dtype or shape, makes a new trace. `input_signature` gives nested TensorSpecs for
    the first parameters, and one trace then serves every value that fits them. With
    `jit_compile`, XLA compiles the function. With `autograph`, Python's control flow on tensors
    becomes the graph's. With `reduce_retracing`, a size that differs between calls is left unknown.
    """
    options = input_signature, jit_compile, autograph, reduce_retracing
    if function is None:
        return lambda function: TracedFunction(function, *options)
    return TracedFunction(function, *options)


def run_functions_eagerly(run_eagerly: bool) -> None:
    """Make every call of a traced function, outside a graph, run its Python, for debugging."""
    global _runs_eagerly
    _runs_eagerly = bool(run_eagerly)


def functions_run_eagerly() -> bool:
    """What `run_functions_eagerly` last set."""
    return _runs_eagerly


@public("get_concrete_function python_function input_signature trace_count retrace_reasons")
class TracedFunction:
    """What `trace` returns. Call it like the Python function."""

    def __init__(
        self,
        function: Callable[..., Any],
        input_signature: Sequence[Any] | None,
        jit_compile: bool | Options = False,
        autograph: bool = True,
        reduce_retracing: bool = False,
    ) -> None:
        if not callable(function):
            raise InvalidArgumentError(f"trace needs a function, not {function!r:.60}")
        if not isinstance(input_signature, Sequence | None):
            raise InvalidArgumentError("an input_signature is a list of TensorSpecs")
        functools.update_wrapper(self, function, updated=())
        self.python_function = function
        """The function that it traces."""
        self.input_signature = None if input_signature is None else tuple(input_signature)
        """As given to `trace`."""
        self._options = self.input_signature, jit_compile, autograph, reduce_retracing
        self._attrs = attrs_for_request(jit_compile)
        self._converts, self._relaxes = autograph, reduce_retracing
        self.trace_count = 0
        """How many traces it has made."""
        self._label = getattr(function, "__name__", type(function).__name__)
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters.values()
        is_plain = all(x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD) for x in parameters)
        self._plain_count = len(parameters) if is_plain else -1
        self._takes_only_varargs = [x.kind for x in parameters] == [
            inspect.Parameter.VAR_POSITIONAL
        ]
        self._traces: collections.OrderedDict[CallKey, tuple[ConcreteFunction, list[Any]]]
        self._traces = collections.OrderedDict()
        self._methods: dict[int, TracedFunction] = {}
        self._reasons: collections.deque[str] = collections.deque(maxlen=_REMEMBERED_REASONS)
        self._calls = 0
        self._recent: collections.deque[int] | None = collections.deque(maxlen=_WARNING_TRACES)
        self._last_key: CallKey | None = None
        self._lock = Lock()
        self._guard = Guard(function)
        self._shares_traces = input_signature is None
        """Whether Variables of one kind share a trace. It ends if the function tells them apart."""
        self._instance: Callable[[], Any] | None
        self._instance = (lambda: function) if may_have_state(function) else None
        specs = self.input_signature or ()
        self._is_flat = all(isinstance(x, TensorSpec) for x in specs)
        if not all(isinstance(x, TensorSpec) for x in nest.flatten(specs)[0]):
            raise InvalidArgumentError("an input_signature may hold only TensorSpecs")

    @property
    def retrace_reasons(self) -> list[str]:
        """For each recent trace but the first, how its arguments differed from earlier ones."""
        return list(self._reasons)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _runs_eagerly and not isinstance(current_handler().destination, Graph):
            return self._call_eagerly(args, kwargs)
        self._calls += 1
        if self.input_signature is not None:
            return self._for_signature(args, kwargs, is_call=True)(*args, **kwargs)
        leaves, structure = nest.flatten(self._values(args, kwargs), all_attributes=True)
        return self._concrete(leaves, structure, is_call=True).call_with_leaves(leaves)

    def _call_eagerly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The function gets tensors and gives them, as it does in a trace."""
        values = list(self._values(args, kwargs))
        for index, (name, specs) in enumerate(
            zip(self._signature.parameters, self.input_signature or (), strict=False)
        ):
            leaves, structure = nest.flatten(specs)
            try:
                given = nest.flatten_like(structure, values[index])
                ordered = nest.ordered_like(structure, values[index])
                values[index] = nest.pack(ordered, map(fitted, given, leaves))
            except Error as error:
                raise error.within(f"argument {name} of {self._label!r}") from None
        leaves, structure = nest.flatten(values, all_attributes=True)
        leaves = [as_tensor(x) if isinstance(x, np.ndarray | np.generic) else x for x in leaves]
        named = dict(zip(self._signature.parameters, nest.pack(structure, leaves), strict=True))
        bound = inspect.BoundArguments(self._signature, named)
        results = Results(self.python_function(*bound.args, **bound.kwargs), self._label)
        return results.packed(results.tensors)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The trace for these arguments, among which a TensorSpec may stand for a tensor."""
        if self.input_signature is not None:
            return self._for_signature(args, kwargs)
        return self._concrete(*nest.flatten(self._values(args, kwargs), all_attributes=True))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        method = self._methods.get(id(instance))
        if method is None:
            method = self._methods.setdefault(id(instance), self._as_method(instance))
        return _BoundMethod(method, instance)

    def _as_method(self, instance: Any) -> TracedFunction:
        """Bind it to an instance, which gets a trace cache of its own that dies with it."""
        function, methods, identity = self.python_function, self._methods, id(instance)
        try:
            reference = weakref.ref(instance, lambda _: methods.pop(identity, None))
        except TypeError:
            raise InvalidArgumentError(
                f"a traced method needs '__weakref__' in the slots of {type(instance).__name__}"
            ) from None

        def method(*args: Any, **kwargs: Any) -> Any:
            return converted(function)(reference(), *args, **kwargs)

        method.__name__, method.__doc__ = self._label, function.__doc__
        method.__signature__ = inspect.signature(function.__get__(object()))  # type: ignore[attr-defined]
        traced = TracedFunction(method, *self._options)
        traced._guard, traced._instance = Guard(function), reference
        return traced

    def _values(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Bind positional and keyword arguments to the parameters."""
        if len(args) == self._plain_count and not kwargs:
            return args
        if self._takes_only_varargs and not kwargs:
            return (args,)
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise _ArgumentsError(f"{self._label!r}: {error}") from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _for_signature(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], *, is_call: bool = False
    ) -> ConcreteFunction:
        specs = self.input_signature or ()
        covered = list(self._signature.parameters)[: len(specs)]
        rest = {name: value for name, value in kwargs.items() if name not in covered}
        values = self._values((*specs, *args[len(specs) :]), rest)
        leaves, structure = nest.flatten(values, all_attributes=True)
        if not self._is_flat:  # The function should see each dict in the caller's order.
            given = [*args[: len(specs)], *map(kwargs.get, covered[len(args) :])]
            structure = nest.ordered_like(structure, (*given, *values[len(given) :]))
        return self._concrete(leaves, structure, is_call=is_call)

    def _key(self, leaves: list[Any], structure: nest.Structure, may_share: bool) -> CallKey:
        keys = tuple(map(key_of, leaves))
        roots = [self._instance()] if self._instance else []
        positions, has_variables = [], False
        for index, key in enumerate(keys):
            if type(key) is OperandKey:
                has_variables = True
            elif type(key) is not TensorKey and may_have_state(leaves[index]):
                positions.append(index)
                roots.append(leaves[index])
        if not (roots or has_variables):
            return CallKey(structure, keys)

        def root_names() -> list[str]:
            paths, names = nest.paths(structure), [*self._signature.parameters]
            return ["self"] * bool(self._instance) + [path_text(paths[i], names) for i in positions]

        with self._lock:
            state = self._guard.state(roots, positions, root_names)
        if has_variables and may_share and not self._guard.tests_identity:
            keys = with_shared_keys(leaves, keys)
        elif has_variables:  # An enclosing trace cannot be shared either.
            for leaf in leaves:
                if type(leaf) is VariableParameter:
                    leaf.identified()
        return CallKey(structure, keys, state)

    def _concrete(
        self, leaves: list[Any], structure: nest.Structure, *, is_call: bool = False
    ) -> ConcreteFunction:
        """A trace that is handed out captures its Variables, so that it can be saved or frozen."""
        if is_call and self._shares_traces:
            concrete = self._find(leaves, structure, is_call, may_share=True)
            # Its gradients would miss that the argument and the capture are one Variable.
            if concrete and not concrete.captures_any(leaves):
                return concrete
        concrete = self._find(leaves, structure, is_call, may_share=False)
        assert concrete
        return concrete

    def _find(
        self, leaves: list[Any], structure: nest.Structure, is_call: bool, may_share: bool
    ) -> ConcreteFunction | None:
        """None if the function turns out to tell its Variables apart."""
        try:
            key = self._key(leaves, structure, may_share)
        except Error as error:
            raise error.within(f"an argument of {self._label!r}") from None
        with self._lock:
            known = self._traces.get(key)
            if not known and self._relaxes and is_call:
                key = relaxed(key, self._traces)
                known = self._traces.get(key)
            if known:
                self._traces.move_to_end(key)
                activity.trace_cache_hits.tick()
                return known[0]
            with activity.span(self._label, "trace"):
                first = self._trace(key, leaves, may_share)
                if first is None or not first.created:
                    return first
                # This call runs what the Python did this time, and later ones what it does next.
                second = self._trace(self._key(leaves, structure, may_share), leaves, may_share)
                if second and second.created:
                    raise InvalidArgumentError(
                        f"{self._label!r} creates {second.created[0]} each time that it is traced",
                        hint="Create it beforehand, or only once, as under `if self.v is None:`.",
                    )
                if second and not is_call and write_count(first.graph) > write_count(second.graph):
                    raise InvalidArgumentError(
                        f"{self._label!r} assigns to state when it creates {first.created[0]}, "
                        "and only a call would run that",
                        hint="Make that its initial value, or call the function first.",
                    )
                return first if is_call else second

    def _trace(self, key: CallKey, leaves: list[Any], may_share: bool) -> ConcreteFunction | None:
        if (entry := (id(self), key)) in (in_progress := _in_progress.get()):
            raise InvalidArgumentError(
                f"{self._label!r} calls itself with the same kind of arguments while it is traced",
                hint="Write the recursion as an opweave.while_loop.",
            )
        token = _in_progress.set((*in_progress, entry))
        try:
            concrete = ConcreteFunction(
                self._call_python, self._label, self._signature, key, leaves, self._attrs
            )
        except IdentityNeeded as signal:
            if signal.key is not key:
                raise
            self._shares_traces = False
            return None
        finally:
            _in_progress.reset(token)
        if concrete.created:
            self.trace_count += 1
            activity.traces.tick()
            return concrete
        self._note_trace(key)
        # A trace that reads another graph's tensors is of no use once that graph is done. One that
        # changed an object cannot stand for a later call, which has to change it too.
        is_local = any(isinstance(tensor, GraphTensor) for tensor in concrete.captures)
        latest = self._key(leaves, key.structure, may_share)
        if not is_local and (relaxed(latest, [key]) if self._relaxes else latest) == key:
            traces = self._traces
            traces[key] = concrete, key.when_obsolete(lambda _: traces.pop(key, None))
            if len(traces) > _MAX_TRACES:
                traces.popitem(last=False)
        return concrete

    def _call_python(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._converts:
            return call_plainly(self.python_function, *args, **kwargs)
        owner = self._instance() if self._instance else None
        return call_converted(self.python_function, owner, *args, **kwargs)

    def _note_trace(self, key: CallKey) -> None:
        self.trace_count += 1
        activity.traces.tick()
        if self._last_key is not None:
            names = list(self._signature.parameters)
            earlier = [*list(self._traces)[::-1], self._last_key]
            closest = min((differences(other, key, names) for other in earlier[:8]), key=len)
            self._reasons.append("; ".join(closest) or "its earlier trace could not be kept")
        self._last_key, recent = key, self._recent
        if recent is not None and self._calls and (not recent or recent[-1] != self._calls):
            recent.append(self._calls)
            if len(recent) == _WARNING_TRACES and self._calls - recent[0] < _WARNING_CALLS:
                self._recent = None
                warnings.warn(
                    f"{self._label!r} keeps being traced again, which is slow. The last time, "
                    f"{self._reasons[-1]}. Pass changing values as tensors or arrays, or give "
                    "trace an input_signature.",
                    stacklevel=6,
                )

    def traces(self) -> list[ConcreteFunction]:
        """Those that it has kept, from the least recently used."""
        with self._lock:
            return [concrete for concrete, _ in self._traces.values()]

    def __deepcopy__(self, memo: dict[int, Any]) -> TracedFunction:
        """The copy of a traced bound method belongs to the copy of its object."""
        function = copy.deepcopy(self.python_function, memo)
        return TracedFunction(function, *self._options)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return TracedFunction, (self.python_function, *self._options)

    def __repr__(self) -> str:
        return f"<TracedFunction {self._label}>"


class _BoundMethod:
    """Keeps the instance alive for as long as someone holds its method."""

    def __init__(self, traced: TracedFunction, instance: Any) -> None:
        self._traced, self.__self__ = traced, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._traced(*args, **kwargs)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        return self._traced.get_concrete_function(*args, **kwargs)

    def __reduce__(self) -> Any:
        members = inspect.getmembers_static(type(self.__self__))
        own = (
            name
            for name, x in members
            if isinstance(x, TracedFunction) and self._traced in x._methods.values()
        )
        return getattr, (self.__self__, next(own))

    def __getattr__(self, name: str) -> Any:
        if name == "__deepcopy__":  # The copy is a method of the instance's copy.
            raise AttributeError(name)
        return getattr(self._traced, name)


class _ArgumentsError(InvalidArgumentError, TypeError):
    """A TypeError too, as the Python function would raise."""
