"""One combination of feeds, fetches and targets, planned once and run many times."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...function import nest
from ...graph.body import Body
from ...graph.graph import Graph
from ...graph.liveness import Liveness
from ...graph.operation import GraphTensor, Operation
from ...graph.order import PLACEHOLDERS
from ...opdefs import registry
from ...opdefs.facts import Fact
from ...opdefs.kernels import has_kernel
from ...opdefs.variants import deep_copy
from ...schemas.arrays import as_array
from ...schemas.dtypes import Array, invalid, variant
from ...schemas.errors import (
    Error,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    ShapeError,
    first_few,
)
from ...schemas.shapes import Shape
from .executable import Executable
from .functions import Functions, as_live_arrays, has_dead_or_ref_outputs
from .passes import optimize
from .steps import FAILING

_MAX_LISTED = 12


class Request:
    """The feeds, fetches and targets of a run, resolved to tensors and operations."""

    def __init__(self, graph: Graph, fetches: Any, feeds: Iterable[Any]) -> None:
        leaves, self.structure = nest.flatten(fetches)
        self.fetched = [element_of(graph, leaf, "fetch") for leaf in leaves]
        if not self.fetched:
            raise InvalidArgumentError(
                "a run needs at least one tensor to fetch or operation to run"
            )
        self.fed = tuple(fed_tensor(graph, key) for key in feeds)
        if len(set(self.fed)) < len(self.fed):
            twice = next(
                x for index, x in enumerate(self.fed) if any(x is y for y in self.fed[:index])
            )
            raise InvalidArgumentError(f"{twice.name!r} is fed twice")
        outputs = tuple(x for x in self.fetched if isinstance(x, GraphTensor))
        targets = tuple(x for x in self.fetched if isinstance(x, Operation))
        self.body = Body(graph, self.fed, outputs, targets)

    def arrays(self, values: Iterable[Any]) -> list[Array]:
        return list(map(as_feed, self.fed, values))

    def packed(self, results: Sequence[Any], inputs: Sequence[Any]) -> Any:
        """Nest the results like the fetches, copying any array that shares memory."""
        arrays, seen = [], set(map(id, inputs))
        for array, tensor in zip(results, self.body.outputs, strict=True):
            if tensor.dtype is variant:
                array = deep_copy(array)
            flags = array.flags
            is_own = flags.owndata and flags.writeable and flags.c_contiguous
            arrays.append(array if is_own and id(array) not in seen else array.copy())
            seen.add(id(array))
        if self.structure is None:
            return arrays[0] if arrays else None
        rest = iter(arrays)
        leaves = [next(rest) if isinstance(x, GraphTensor) else None for x in self.fetched]
        return nest.pack(self.structure, leaves)


class Plan:
    def __init__(self, request: Request, functions: Functions, options: Any = None) -> None:
        self.request = request
        facts = [Fact(tensor.dtype.base, tensor.fact.shape) for tensor in request.fed]
        body = optimize(request.body, facts, options or functions.settings.options)
        check_runnable(body)
        self.executable = Executable(body, functions.settings, functions.runtime)
        is_plain = not has_dead_or_ref_outputs(body)
        self._labels = None if is_plain else [repr(x.name) for x in request.body.outputs]

    def finish(self, results: Sequence[Any], inputs: Sequence[Any]) -> Any:
        if self._labels is not None:
            results = as_live_arrays(results, self._labels)
        return self.request.packed(results, inputs)


def element_of(graph: Graph, item: Any, use: str) -> GraphTensor | Operation:
    if isinstance(item, str):
        try:
            return graph[item]
        except NotFoundError as error:
            raise error.within(f"cannot {use} {item!r}") from None
    if hasattr(item, "as_graph_element"):
        item = item.as_graph_element()
    if not isinstance(item, GraphTensor | Operation):
        raise InvalidArgumentError(f"cannot {use} {item!r:.80}: it is no tensor, operation or name")
    if item.graph is not graph:
        raise InvalidArgumentError(f"cannot {use} {item.name!r}: it belongs to another graph")
    return item


def fed_tensor(graph: Graph, key: Any) -> GraphTensor:
    item = element_of(graph, key, "feed")
    if isinstance(item, Operation) and len(item.outputs) != 1:
        raise InvalidArgumentError(f"cannot feed {item.name!r}: it has {len(item.outputs)} outputs")
    tensor = item.outputs[0] if isinstance(item, Operation) else item
    if tensor.dtype is invalid:
        problem = "its op is not understood, and no reader tells its dtype"
        raise InvalidArgumentError(f"cannot feed {tensor.name!r}: {problem}")
    return tensor


def as_feed(tensor: GraphTensor, value: Any) -> Array:
    dtype, dims = tensor.dtype, tensor.fact.shape.dims
    is_ready = (
        type(value) is np.ndarray and value.dtype is dtype.numpy and not value.dtype.hasobject
    )
    try:
        array = value if is_ready else as_array(value, dtype)[0]
        if array.shape != dims and not _fits(array.shape, dims):
            raise ShapeError(f"needs shape {tensor.fact.shape}, but got {Shape(array.shape)}")
    except Error as error:
        raise error.within(f"cannot feed {tensor.name!r}") from None
    return array


def _fits(sizes: tuple[int, ...], dims: tuple[int | None, ...] | None) -> bool:
    if dims is None or len(sizes) != len(dims):
        return dims is None
    return all(dim is None or dim == size for size, dim in zip(sizes, dims, strict=True))


def check_runnable(body: Body) -> None:
    """Report at once every feed and kernel that is missing for an operation that is sure to run."""
    kinds = collections.Counter([op.type for op in body.graph.nodes.by_name.values()])
    lacking = {kind for kind in kinds if not has_kernel(kind)}
    placeholders = sum(kinds[kind] for kind in PLACEHOLDERS)
    if not lacking and placeholders <= len(body.inputs):
        return
    operations = body.operations()
    liveness = Liveness(operations)
    certain = [op for op in operations if not liveness.of(op)]
    if stuck := [op for op in certain if op.type in lacking and _lacks_kernel(op)]:
        raise _missing_kernels(stuck)
    if unfed := [op.outputs[0] for op in certain if op.type in PLACEHOLDERS and not op.defect]:
        listed = first_few([f"{x.name!r} ({x.dtype}{x.shape})" for x in unfed], _MAX_LISTED)
        raise InvalidArgumentError(
            f"the run needs a feed for the placeholder{'s' * (len(unfed) > 1)} {listed}"
        )
    for op in certain:  # What leads up to a tensor that is too large is often huge itself.
        if isinstance(op.defect, ResourceExhaustedError):
            raise op.defect


def _stated_type(op: Operation) -> str:
    return op.attrs["op_type"] if op.type == FAILING else op.type


def _lacks_kernel(op: Operation) -> bool:
    is_otherwise_sound = op.defect is None or isinstance(op.defect, NotFoundError)
    return is_otherwise_sound and not has_kernel(_stated_type(op))


def _missing_kernels(operations: Sequence[Operation]) -> NotFoundError:
    first = {_stated_type(op): op for op in reversed(operations)}
    described = [f"{kind!r} (node {first[kind].name!r})" for kind in sorted(first)]
    hint = f"Supply {'each' if len(first) > 1 else 'it'} with @opweave.register_kernel(op_type)"
    if any(registry.find_spec(kind) is None for kind in first):
        hint += ", after opweave.register_op for an op that is not TensorFlow's"
    return NotFoundError(
        f"there is no kernel for {first_few(described, _MAX_LISTED)}", hint=f"{hint}."
    )
