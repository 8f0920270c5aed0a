"""`vjp`, `jacobian` and `hessian`, by reverse mode."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ...graph.operands import as_tensor
from ...graph.tensor import Tensor
from ...schemas.errors import Error, InvalidArgumentError
from .. import nest
from ..autograph.conversion import converted
from ..concrete import Results
from .tape import GradientTape, check_argnums, split_aux, with_sources
from .tools import is_differentiable


def vjp(function: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`function(*primals)`, and a function that gives vector-Jacobian products.

    That function takes a cotangent nested like the result, in which None stands for zeros, and
    returns a tuple with a gradient for each primal. It can be called many times. With `has_aux`,
    `function` returns a pair, whose second part is returned third.
    """
    positions = tuple(range(len(primals)))
    check_argnums(function, positions)
    run = _Recording(function, primals, positions, has_aux)

    def pullback(cotangent: Any) -> Any:
        try:
            given = nest.flatten_like(run.results.structure, cotangent)
        except Error as error:
            raise error.within("the cotangent") from None
        seeds = [x for x, is_kept in zip(given, run.results.is_tensor, strict=True) if is_kept]
        return run.pull_back(seeds)

    result = run.results.packed(run.outputs)
    return (result, pullback, run.aux) if has_aux else (result, pullback)


def jacobian(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `function` for the argument at position `argnums`.

    Its shape is the result's followed by the argument's. For nested ones, each leaf of the result
    is replaced by Jacobians nested like the argument, or by a tuple for several positions. With
    `has_aux`, `function` returns a pair, and its second part is returned beside the Jacobian.
    """
    check_argnums(function, argnums)

    @functools.wraps(function, updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        run = _Recording(functools.partial(function, **kwargs), args, argnums, has_aux)
        blocks = run.results.packed([run.jacobian(y) for y in run.outputs])
        return (blocks, run.aux) if has_aux else blocks

    return derivative


def hessian(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives second derivatives: the `jacobian` of the `jacobian`."""
    return jacobian(jacobian(function, argnums, has_aux=has_aux), argnums, has_aux=has_aux)


class _Recording:
    """One call of a function on a persistent tape."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        argnums: int | Sequence[int],
        has_aux: bool,
    ) -> None:
        arguments, self._sources = with_sources(args, argnums)
        with GradientTape(persistent=True, watch_accessed_variables=False) as self._tape:
            self._tape.watch(self._sources)
            result, self.aux = split_aux(converted(function)(*arguments), has_aux)
            self.results = Results(result, getattr(function, "__name__", "the function"))
        self.outputs = self.results.tensors

    def pull_back(self, seeds: list[Any]) -> Any:
        pairs = zip(self.outputs, seeds, strict=True)
        given = [(y, x) for y, x in pairs if x is not None and is_differentiable(y.dtype)]
        weights = [as_tensor(x, y.dtype.base) for y, x in given]
        return self._tape.gradient([y for y, _ in given], self._sources, weights, "zero")

    def jacobian(self, y: Tensor) -> Any:
        if not y.dtype.is_floating:
            raise InvalidArgumentError(
                f"jacobian needs results of real floats, but got {y.describe()}",
                hint="Return the real and imaginary parts of a complex one, or use jvp. Return "
                "any other with has_aux=True.",
            )
        return self._tape.jacobian(y, self._sources, "zero")
