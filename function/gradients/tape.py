"""GradientTape, and the functions that are written with it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Self

from ...graph import ops
from ...graph.graph import Graph
from ...graph.operands import as_tensor
from ...graph.seam import current_handler, handled_by
from ...graph.taping import open_tapes, own_tapes
from ...graph.tensor import Tensor
from ...schemas.errors import FailedPreconditionError, InvalidArgumentError
from ...schemas.public import public
from .. import nest
from ..variable import Variable
from .recorder import Recorder, source_tensor
from .seeds import filled, seeds_for
from .tools import is_differentiable


@public("__init__ watch watched_variables stop_recording gradient")
class GradientTape:
    """Records the ops inside a `with` block, so as to give gradients afterwards.

    It follows what is computed from Variables, and from the tensors given to `watch`.
    A tape that is not `persistent` lets go of all it holds on the first call to `gradient`.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._is_persistent = persistent
        self._recorder = Recorder(watches_variables=watch_accessed_variables)
        self._block: contextlib.AbstractContextManager[None] | None = None
        self._is_spent = False

    def __enter__(self) -> Self:
        if self._block is not None:
            raise FailedPreconditionError("the tape is already recording")
        self._recorder.inner = current_handler()
        self._block = handled_by(self._recorder)
        self._block.__enter__()
        if not isinstance(self._recorder.destination, Graph):
            open_tapes.append(self._recorder)
            own_tapes.set((*own_tapes.get(), self._recorder))
        return self

    def __exit__(self, *exception: object) -> None:
        block, self._block = self._block, None
        if block is not None:
            if self._recorder in open_tapes:
                open_tapes.remove(self._recorder)
                own_tapes.set(tuple(x for x in own_tapes.get() if x is not self._recorder))
            block.__exit__(None, None, None)

    def __repr__(self) -> str:
        state = "spent" if self._is_spent else "recording" if self._block else "idle"
        return f"<GradientTape {state}>"

    def watch(self, tensor: Any) -> None:
        """Follow tensors or Variables, which may be nested, from now on."""
        for leaf in nest.flatten(tensor)[0]:
            self._recorder.watch(source_tensor(leaf))

    def watched_variables(self) -> tuple[Variable, ...]:
        """The Variables that it has followed, in the order of their first use."""
        return tuple(self._recorder.variables())

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """What is computed inside counts as constant."""
        was_paused, self._recorder.is_paused = self._recorder.is_paused, True
        try:
            yield
        finally:
            self._recorder.is_paused = was_paused or self._is_spent

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Literal["none", "zero"] = "none",
    ) -> Any:
        """The gradient of the sum of `target` for each of `sources`, nested as they are.

        `output_gradients` weight the elements of the target. A source on which the target does
        not depend gets None, or zeros.
        """
        if self._is_spent:
            raise FailedPreconditionError(
                "the tape has already given its gradients",
                hint="GradientTape(persistent=True) can be asked many times.",
            )
        leaves, structure = nest.flatten(sources)
        tensors, recorder = [source_tensor(leaf) for leaf in leaves], self._recorder
        seeds = seeds_for(target, output_gradients)
        with contextlib.nullcontext() if self._is_persistent else self.stop_recording():
            grads = filled(recorder.gradients(seeds, tensors), leaves, unconnected_gradients)
            if not self._is_persistent:
                self._is_spent = True
                recorder.forget()
        return nest.pack(structure, grads)


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives both the scalar that `function` returns and its gradient.

    The gradient is that of the argument at position `argnums`, nested as it is, or a tuple for
    several positions. With `has_aux`, `function` returns a pair of the scalar and anything else.
    """
    positions = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not callable(function) or not all(isinstance(x, int) for x in positions):
        given = f"{function!r:.60} and {argnums!r:.60}"
        raise InvalidArgumentError(f"needs a function and its arguments' positions, not {given}")

    @functools.wraps(function)
    def both(*args: Any, **kwargs: Any) -> Any:
        arguments = list(args)
        for position in positions:
            if not -len(args) <= position < len(args):
                raise InvalidArgumentError(
                    f"needs the gradient of argument {position}, but got {len(args)} by position"
                )
            arguments[position] = nest.map_leaves(_own_copy, args[position])
        sources = tuple(arguments[position] for position in positions)
        with GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            result = function(*arguments, **kwargs)
            value = _scalar(result, has_aux)
        grads = tape.gradient(value, sources, unconnected_gradients="zero")
        return result, grads[0] if isinstance(argnums, int) else grads

    return both


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of the scalar that `function` returns.

    It is `value_and_grad` without the value. With `has_aux`, it gives the gradient and the rest.
    """
    both = value_and_grad(function, argnums, has_aux=has_aux)

    @functools.wraps(function)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        result, grads = both(*args, **kwargs)
        return (grads, result[1]) if has_aux else grads

    return gradient


def _own_copy(value: Any) -> Any:
    """Distinct from any other use that the function makes of the same tensor."""
    copy = value if isinstance(value, Variable) else ops.identity(value)
    if not is_differentiable(copy.dtype):
        raise InvalidArgumentError(
            f"an argument of dtype {copy.dtype} has no gradient", hint="Write 2.0 in place of 2."
        )
    return copy


def _scalar(result: Any, has_aux: bool) -> Tensor:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise InvalidArgumentError(f"has_aux needs a pair of results, but got {result!r:.60}")
    value = as_tensor(result[0] if has_aux else result)
    if value.ndim not in (0, None) or not is_differentiable(value.dtype):
        raise InvalidArgumentError(
            f"needs a function that returns a floating scalar, but got {value.describe()}"
        )
    return value
