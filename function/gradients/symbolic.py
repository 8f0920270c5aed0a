"""What the SymbolicGradient op computes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...graph.library import FunctionLibrary
from ...graph.seam import apply
from ...graph.tensor import Tensor
from ...opdefs import registry
from ...opdefs.binding import bind_node, group
from ...schemas.attrs import FunctionRef
from ...schemas.errors import InvalidArgumentError
from ..bodies import body_of
from .composite import pull_back
from .replay import apply_link, linked_gradient, replay
from .tools import is_differentiable, zeros_for


def expand(
    function: FunctionRef, library: FunctionLibrary, inputs: Sequence[Tensor]
) -> list[Tensor]:
    """The gradient of each argument of a function or an op, which is zero where it has none.

    `inputs` are the arguments, followed by the gradient of each result.
    """
    if function.definition or function.name in library:
        body = body_of(function, library)
        takes, returns = ([x.dtype.base for x in xs] for xs in (body.inputs, body.outputs))

        def forward(*xs: Tensor) -> Sequence[Any]:
            return replay(body, xs)[0]
    else:
        binding = bind_node(registry.get_spec(function.name), function.attrs)
        takes, returns = list(binding.input_dtypes), list(binding.output_dtypes)

        def forward(*xs: Tensor) -> Sequence[Any]:
            return apply(function.name, group(xs, binding.input_layout), function.attrs).outputs

    if (given := [x.dtype.base for x in inputs]) != takes + returns:
        raise InvalidArgumentError(
            f"needs the arguments {takes} of {function.name!r} and gradients for its results "
            f"{returns}, but got {given}"
        )
    xs, grads = inputs[: len(takes)], inputs[len(takes) :]
    if link := linked_gradient(function, library):
        found = apply_link(link, xs, grads, grads)
    else:
        found = pull_back(forward, xs, [is_differentiable(x.dtype) for x in xs], grads)
    return [zeros_for(x) if grad is None else grad for x, grad in zip(xs, found, strict=True)]
