"""`vmap`: a function of one example as a function of a batch."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ...graph import ops
from ...graph.operands import as_tensor
from ...graph.seam import current_handler
from ...graph.tensor import Tensor
from ...opdefs.facts import Fact
from ...schemas.errors import Error, InvalidArgumentError, ShapeError
from .. import nest
from ..autograph.conversion import call_converted, converted
from ..concrete import Results
from ..gradients.staging import outside_plain_graph
from ..gradients.tools import size_along
from ..lifting import allowing_creation
from ..tracing import FunctionGraph
from .axes import move_axis
from .batcher import Batcher
from .values import Batch, Batched


def vmap(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Any:
    """Vectorize a function: apply it to each slice of its arguments, and stack the results.

    `in_axes` is the axis to map over, None for an argument that every example shares, or a tuple
    with an entry for each positional argument, which may be nested as that argument is. Keyword
    arguments are mapped over axis 0. `out_axes` says likewise where the results get the batch axis.

    The returned function's `looped_ops` lists the ops that its calls ran one example at a time.
    """
    if not callable(function):
        raise InvalidArgumentError(f"vmap needs a function, not {function!r:.60}")
    label = getattr(function, "__name__", "function")

    @functools.wraps(function, updated=())
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = nest.flatten((args, kwargs))
        axes = _axes_for(nest.flatten(args)[1], in_axes, "in_axes")
        axes += [0] * (len(leaves) - len(axes))
        returned: list[Results] = []
        is_in_trace = isinstance(current_handler().destination, FunctionGraph)
        # Outside a trace, the function is converted and may create Variables, as under `trace`.
        run = (
            converted(function)
            if is_in_trace
            else functools.partial(call_converted, function, None)
        )

        def example(*values: Any) -> list[Tensor]:
            args, kwargs = nest.pack(structure, values)
            returned.append(Results(run(*args, **kwargs), label))
            return returned[0].tensors

        def batched() -> list[Tensor]:
            batch, inputs = _batched_inputs(leaves, axes)
            outputs = Batcher(batch).map(example, inputs, label)
            wrapper.looped_ops = sorted({*wrapper.looped_ops, *batch.looped_ops})
            wanted = _axes_for(returned[0].structure, out_axes, "out_axes")
            kept = [x for x, is_kept in zip(wanted, returned[0].is_tensor, strict=True) if is_kept]
            return [_result(batch, y, axis) for y, axis in zip(outputs, kept, strict=True)]

        with contextlib.nullcontext() if is_in_trace else allowing_creation({}):
            outputs = outside_plain_graph(batched, "vmap", leaves)
        return returned[0].packed(outputs)

    wrapper: Any = vectorized
    wrapper.looped_ops, wrapper.__signature__ = [], _without_defaults(function)
    return wrapper


def _without_defaults(function: Callable[..., Any]) -> inspect.Signature:
    """The signature that `trace` should see. It passes defaults on, and they would be mapped."""
    kinds = inspect.Parameter
    rest = [kinds("varargs", kinds.VAR_POSITIONAL), kinds("varkw", kinds.VAR_KEYWORD)]
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # Some built-in functions have none.
        return inspect.Signature(rest)
    if all(x.default is x.empty for x in parameters):
        return inspect.Signature(parameters)
    required = [x for x in parameters if x.default is x.empty and x.kind < x.VAR_POSITIONAL]
    return inspect.Signature([*required, *rest])


def _axes_for(structure: nest.Structure, axes: Any, subject: str) -> list[int | None]:
    """An axis for each leaf, from axes that are nested like the structure or a prefix of it."""
    if axes is None or type(axes) is int:
        return [axes] * len(nest.paths(structure))
    if structure is None or nest.flatten(axes)[1] is None:
        raise InvalidArgumentError(
            f"vmap needs an int or None in {subject} for {nest.describe(structure)}, "
            f"but got {axes!r:.60}"
        )
    try:
        parts = nest.flatten_like(
            structure._replace(children=(None,) * len(structure.children)), axes
        )
    except Error as error:
        raise error.within(f"vmap's {subject}") from None
    pairs = zip(structure.children, parts, strict=True)
    return [axis for child, part in pairs for axis in _axes_for(child, part, subject)]


def _batched_inputs(leaves: Sequence[Any], axes: Sequence[int | None]) -> tuple[Batch, list[Any]]:
    mapped = {
        i: _batch_axis_first(as_tensor(leaf), axis)
        for i, (leaf, axis) in enumerate(zip(leaves, axes, strict=True))
        if axis is not None and leaf is not None
    }
    if not mapped:
        raise InvalidArgumentError("vmap needs at least one tensor to map over")
    known = {x.shape[0] for x in mapped.values()} - {None}
    if len(known) > 1:
        found = ", ".join(
            f"{x.shape[0]} in {as_tensor(leaves[i]).describe()}" for i, x in mapped.items()
        )
        raise ShapeError(f"vmap needs mapped axes of one size, but got {found}")
    first = next(iter(mapped.values()))
    batch, inputs = Batch(next(iter(known)) if known else size_along(first, 0)), list(leaves)
    for i, x in mapped.items():
        fact = Fact(x.dtype.base, x.shape[1:])
        if x.shape[0] is None and (known or x is not first):
            # This fails in a run where the sizes differ. A size of 1 might otherwise broadcast.
            sizes = ops.concat([[batch.size], ops.shape(x)[1:]], 0)
            x = ops.reshape(x, sizes, name="vmap_needs_mapped_axes_of_one_size")
        inputs[i] = batch.wrap(x, fact)
    return batch, inputs


def _batch_axis_first(x: Tensor, axis: int) -> Tensor:
    if x.dtype.is_handle or (x.ndim is not None and not -x.ndim <= axis < x.ndim):
        raise ShapeError(
            f"vmap cannot map over axis {axis} of {x.describe()}",
            hint="Give None in in_axes for an argument that every example shares. A list is "
            "taken as several arguments, so convert one of numbers to an array.",
        )
    return move_axis(x, axis, 0)


def _result(batch: Batch, y: Tensor, axis: int | None) -> Tensor:
    if axis is None:
        if isinstance(y, Batched):
            raise InvalidArgumentError(
                f"out_axes is None for a {y.describe()} result that differs between examples"
            )
        return y
    if y.dtype.is_handle or (y.ndim is not None and not -y.ndim - 1 <= axis <= y.ndim):
        raise ShapeError(f"vmap cannot stack {y.describe()} results along axis {axis}")
    return move_axis(batch.stack(y), 0, axis)
