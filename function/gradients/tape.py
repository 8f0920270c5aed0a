"""GradientTape, and `grad` and `value_and_grad`, which are written with it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Self

from ...graph import ops
from ...graph.operands import as_tensor
from ...graph.seam import current_handler
from ...graph.tensor import Tensor, refusal
from ...schemas.errors import FailedPreconditionError, InvalidArgumentError, ShapeError
from ...schemas.public import public
from .. import nest
from ..autograph.conversion import converted
from ..batching.axes import move_axis
from ..batching.vmap import vmap
from ..tracing import FunctionGraph
from ..variable import Variable
from .recorder import Recorder, source_tensor
from .seeds import filled, seeds_for
from .tools import is_differentiable, shape_of


@public("__init__ watch watched_variables stop_recording reset gradient jacobian batch_jacobian")
class GradientTape:
    """Records the ops inside a `with` block, so as to give gradients afterwards.

    It follows what is computed from Variables, and from the tensors given to `watch`.
    A tape that is not `persistent` lets go of all it holds on the first call to `gradient`.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._is_persistent = persistent
        self._recorder = Recorder(
            watches_variables=watch_accessed_variables, is_persistent=persistent
        )
        self._block: contextlib.AbstractContextManager[None] | None = None
        self._is_spent = False

    def __enter__(self) -> Self:
        if self._block is not None:
            raise FailedPreconditionError("the tape is already recording")
        self._block = self._recorder.recording()
        self._block.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        block, self._block = self._block, None
        if block is not None:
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

    def stop_recording(self) -> contextlib.AbstractContextManager[None]:
        """What is computed inside counts as constant."""
        self._check_sees(current_handler().destination, "stop recording", "Use ops.stop_gradient.")
        return self._paused()

    def _check_sees(self, graph: Any, action: str, hint: str) -> None:
        """A branch, a loop or a call reaches the tape as one node, once it has been traced."""
        if (
            self._block
            and isinstance(graph, FunctionGraph)
            and graph is not self._recorder.destination
        ):
            problem = f"a tape cannot {action} in a branch, a loop or a function that it encloses"
            raise refusal(problem, hint)

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        was_paused, self._recorder.is_paused = self._recorder.is_paused, True
        try:
            yield
        finally:
            self._recorder.is_paused = was_paused or self._is_spent

    def reset(self) -> None:
        """Forget what has been recorded and watched, and start again."""
        self._recorder.forget()
        self._recorder.handles.clear()
        if self._is_spent:
            self._is_spent = self._recorder.is_paused = False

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
        with self._answering():
            leaves, structure = nest.flatten(sources)
            grads = self._gradients(target, leaves, output_gradients)
            return nest.pack(structure, filled(grads, leaves, unconnected_gradients))

    def jacobian(
        self, target: Any, sources: Any, unconnected_gradients: Literal["none", "zero"] = "none"
    ) -> Any:
        """The Jacobian of a tensor for each of `sources`, of shape `target.shape + source.shape`.

        A source on which the target does not depend gets None, or zeros.
        """
        y = _single_target(target)
        with self._answering():
            leaves, structure = nest.flatten(sources)
            rows = _jacobian_rows(
                lambda seed: filled(
                    self._gradients(y, leaves, seed), leaves, unconnected_gradients
                ),
                shape_of(y),
                y,
            )
            return nest.pack(structure, rows)

    def batch_jacobian(
        self, target: Any, source: Any, unconnected_gradients: Literal["none", "zero"] = "none"
    ) -> Any:
        """The Jacobian of each `target[i]` for `source[i]`, stacked along the first axis.

        It is only meaningful if `target[i]` depends on no other row of the source.
        """
        y, x = _single_target(target), source_tensor(source)
        if 0 in (y.ndim, source.ndim) or not y.shape[:1].is_compatible_with(source.shape[:1]):
            raise ShapeError(
                "batch_jacobian needs a target and a source with the same first axis, but got "
                f"{y.shape} and {source.shape}"
            )

        def row(seed: Tensor) -> list[Any]:
            grads = self._gradients(y, [x], ops.broadcast_to(seed, shape_of(y)))
            return filled(grads, [source], unconnected_gradients)

        with self._answering():
            (rows,) = _jacobian_rows(row, shape_of(y)[1:], y)
            batch_axis = ops.rank(y) - 1 if y.ndim is None else y.ndim - 1
            return None if rows is None else move_axis(rows, batch_axis, 0)

    def _gradients(self, target: Any, sources: list[Any], weights: Any) -> list[Tensor | None]:
        for y in nest.flatten(target)[0]:
            hint = "Ask for the gradient after it, or open a tape inside it."
            self._check_sees(getattr(y, "graph", None), "differentiate what is computed", hint)
        tensors = [source_tensor(leaf) for leaf in sources]
        return self._recorder.gradients(seeds_for(target, weights), tensors)

    @contextlib.contextmanager
    def _answering(self) -> Iterator[None]:
        """A block that computes derivatives. Unless it fails, it spends a tape of one use."""
        if self._is_spent:
            raise FailedPreconditionError(
                "the tape has already given its gradients",
                hint="GradientTape(persistent=True) can be asked many times.",
            )
        with contextlib.nullcontext() if self._is_persistent else self._paused():
            yield
            if not self._is_persistent:
                self._is_spent = True
                self._recorder.forget()


def _jacobian_rows(row: Callable[[Tensor], Sequence[Any]], shape: Any, like: Tensor) -> list[Any]:
    """The results of `row(seed)` for each one-hot seed of a shape, laid out in that shape."""
    dtype = like.dtype.base
    if not isinstance(shape, Tensor) and not len(shape):
        return list(row(ops.ones([], dtype)))
    count = ops.reduce_prod(shape)
    basis = ops.one_hot(ops.range(count), count, dtype=dtype)
    return [
        None if x is None else ops.reshape(x, ops.concat([shape, shape_of(x)[1:]], 0))
        for x in vmap(lambda seed: row(ops.reshape(seed, shape)))(basis)
    ]


def _single_target(target: Any) -> Tensor:
    if (
        not isinstance(target, Tensor)
        or target.dtype.is_handle
        or not is_differentiable(target.dtype)
    ):
        shown = target.describe() if isinstance(target, Tensor) else f"{target!r:.60}"
        raise InvalidArgumentError(
            f"a Jacobian needs one floating tensor as its target, not {shown}"
        )
    return target


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives both the scalar that `function` returns and its gradient.

    The gradient is that of the argument at position `argnums`, nested as it is, or a tuple for
    several positions. With `has_aux`, `function` returns a pair of the scalar and anything else.
    """
    check_argnums(function, argnums)

    @functools.wraps(function)
    def both(*args: Any, **kwargs: Any) -> Any:
        arguments, sources = with_sources(args, argnums)
        with GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            result = converted(function)(*arguments, **kwargs)
            value = _scalar(result, has_aux)
        grads = tape.gradient(value, sources, unconnected_gradients="zero")
        return result, grads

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


def check_argnums(function: Any, argnums: Any) -> None:
    positions = argnums if isinstance(argnums, Sequence) else [argnums]
    if not callable(function) or not all(isinstance(x, int) for x in positions):
        given = f"{function!r:.60} and {argnums!r:.60}"
        raise InvalidArgumentError(f"needs a function and its arguments' positions, not {given}")


def with_sources(args: Sequence[Any], argnums: int | Sequence[int]) -> tuple[list[Any], Any]:
    """The arguments, with copies at `argnums`. Then that copy, or a tuple for several."""
    arguments, positions = list(args), [argnums] if isinstance(argnums, int) else argnums
    for position in positions:
        if not -len(args) <= position < len(args):
            raise InvalidArgumentError(
                f"needs the gradient of argument {position}, but got {len(args)} by position"
            )
        arguments[position] = nest.map_leaves(differentiable_copy, args[position])
    sources = tuple(arguments[position] for position in positions)
    return arguments, sources[0] if isinstance(argnums, int) else sources


def differentiable_copy(value: Any) -> Any:
    """An argument as a tensor distinct from any other use of it. A Variable stays itself."""
    copy = value if isinstance(value, Variable) else ops.identity(value)
    if not is_differentiable(copy.dtype):
        raise InvalidArgumentError(
            f"an argument of dtype {copy.dtype} has no gradient", hint="Write 2.0 in place of 2."
        )
    return copy


def split_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    """What is to be differentiated of a function's result, and its auxiliary part or None."""
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise InvalidArgumentError(f"has_aux needs a pair of results, but got {result!r:.60}")
    return (result[0], result[1]) if has_aux else (result, None)


def _scalar(result: Any, has_aux: bool) -> Tensor:
    value = as_tensor(split_aux(result, has_aux)[0])
    if value.ndim not in (0, None) or not is_differentiable(value.dtype):
        raise InvalidArgumentError(
            f"needs a function that returns a floating scalar, but got {value.describe()}"
        )
    return value
