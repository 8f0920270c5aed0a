"""`jvp`: a function's result and its directional derivative, in one forward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...graph.graph import Graph
from ...graph.operands import as_tensor
from ...graph.seam import current_handler
from ...graph.tensor import Tensor
from ...schemas.errors import Error, InvalidArgumentError
from .. import nest
from ..autograph.conversion import converted
from ..concrete import Results
from ..gradients.recorder import source_tensor
from ..gradients.staging import outside_plain_graph, trace_closure
from ..gradients.tape import differentiable_copy, split_aux
from ..gradients.tools import zeros_for
from ..gradients.walk import checked_gradient
from .accumulator import Accumulator
from .rules import Tangent


def jvp(
    function: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    has_aux: bool = False,
) -> Any:
    """`function(*primals)`, and the product of its Jacobian with `tangents`, by forward mode.

    Both are tuples with an entry for each argument, nested alike. A primal may be a Variable. With
    `has_aux`, the function returns a pair, whose second part is returned third.
    """
    if not callable(function) or not all(isinstance(x, tuple | list) for x in (primals, tangents)):
        raise InvalidArgumentError(
            "jvp needs a function, a tuple of its arguments, and a tuple of their tangents",
            hint="For one argument, write jvp(f, (x,), (dx,)).",
        )
    leaves, structure = nest.flatten(tuple(primals))
    try:
        directions = nest.flatten_like(structure, tuple(tangents))
    except Error as error:
        raise error.within("jvp's tangents") from None
    returned: list[Results] = []

    def both() -> list[Tensor]:
        arguments = [differentiable_copy(leaf) for leaf in leaves]
        sources = [source_tensor(x) for x in arguments]
        seeds = [_checked(*triple) for triple in zip(directions, arguments, sources, strict=True)]

        def flat() -> list[Tensor]:
            parts = split_aux(converted(function)(*nest.pack(structure, arguments)), has_aux)
            returned.append(Results(parts[0], "jvp"))
            # Only the tensors in the auxiliary part have to pass through a trace.
            aux.extend(nest.flatten(parts[1]))
            return [*returned[0].tensors, *(x for x in aux[0] if isinstance(x, Tensor))]

        values, found = _push_forward(flat, sources, seeds)
        pairs = zip(values, found[: len(returned[0].tensors)], strict=False)
        return [*(_whole(*pair) for pair in pairs), *values]

    aux: list[Any] = []
    outputs = outside_plain_graph(both, "jvp", leaves)
    count = len(returned[0].tensors)
    result = returned[0].packed(outputs[count : 2 * count]), returned[0].packed(outputs[:count])
    rest = iter(outputs[2 * count :])
    extra = nest.pack(aux[1], [next(rest) if isinstance(x, Tensor) else x for x in aux[0]])
    return (*result, extra) if has_aux else result


def _checked(direction: Any, primal: Any, source: Tensor) -> Tensor | None:
    try:
        given = None if direction is None else as_tensor(direction, primal.dtype.base)
        if given is not None and given.dtype.base is not primal.dtype.base:
            raise InvalidArgumentError("")
        return checked_gradient(given, source)
    except InvalidArgumentError:
        shown = direction.describe() if isinstance(direction, Tensor) else f"{direction!r:.60}"
        raise InvalidArgumentError(
            f"jvp needs a tangent like its primal, {primal.dtype}{primal.shape}, but got {shown}"
        ) from None


def _push_forward(
    function: Callable[[], list[Tensor]], sources: Sequence[Tensor], seeds: Sequence[Tangent]
) -> tuple[list[Tensor], list[Tangent]]:
    if isinstance(current_handler().destination, Graph):
        callee, captures = trace_closure(function, "jvp")
        by_source = dict(zip(sources, seeds, strict=True))
        return Accumulator.run(callee, captures, [by_source.get(x) for x in captures])
    accumulator = Accumulator(sources, seeds)
    with accumulator.recording():
        values = function()
    tangents = [accumulator.tangent_of(y) for y in values]
    accumulator.forget()
    return values, tangents


def _whole(value: Tensor, tangent: Tangent) -> Tensor:
    if isinstance(tangent, Error):
        raise tangent
    return zeros_for(value) if tangent is None else tangent
