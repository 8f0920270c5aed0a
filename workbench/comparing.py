"""Whether two models give the same results, and where they first part."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..graph.body import Body
from ..graph.editing.regions import Regions
from ..graph.editing.roles import NameList, listed
from ..graph.export import outline_of
from ..graph.operation import GraphTensor
from ..graph.tolerant_import import reloaded
from ..models.model import Model
from ..opdefs import registry
from ..schemas import dtypes
from ..schemas.arguments import explains_arguments
from ..schemas.dtypes import Array
from ..schemas.errors import Error, InvalidArgumentError, NotFoundError, did_you_mean
from ..schemas.shapes import Shape, ShapeLike
from .ports import Ports, Source, all_nodes, as_model, op_types, ports_of, with_function
from .running import results_of
from .samples import samples_for

RTOL, ATOL = 1e-4, 1e-6
AS_WRITTEN: dict[str, Any] = {"backend": "numpy", "optimize": False}
"""Session options under which no rewrite can hide a difference, or make one."""

_is_random = re.compile(r"(?!Stateless).*(Random|TruncatedNormal|Multinomial|Sample).*").fullmatch


class Divergence(NamedTuple):
    """A tensor on which two models disagree."""

    name: str
    """An output's key, or a tensor's name."""
    problem: str


class Comparison(NamedTuple):
    """What `diff_values` finds."""

    compared: list[str]
    """The keys of the outputs."""
    outputs: list[Divergence]
    """Those that differ. The models agree if there are none."""
    first: Divergence | None
    """The earliest tensor that differs, among those that have the same name in both."""


@explains_arguments
def diff_values(
    first: Source,
    second: Source,
    feeds: Mapping[Any, Any] | None = None,
    outputs: NameList = (),
    *,
    signature: str | None = None,
    shapes: Mapping[Any, ShapeLike] | None = None,
    seed: int = 0,
    rtol: float = RTOL,
    atol: float = ATOL,
) -> Comparison:
    """Run both on the same inputs, which are `feeds` and otherwise seeded samples.

    Inputs and outputs are paired by key, by name, or by being the only one. Two floats agree
    within `atol + rtol * (|x| + mean |x|)`. Random ops are given the same seeds on both sides.
    """
    models = [with_seeds(with_function(as_model(source), signature)) for source in (first, second)]
    # Any of a signature's keys is a name in the graph frozen from it, so that side leads.
    is_swapped = bool(models[1].signatures and not models[0].signatures)
    if not any(model.signatures for model in models):  # One may have had an input bound.
        is_swapped = any(
            x not in models[0].graph and x in models[1].graph for x in listed(feeds or ())
        )
    leader, follower = models[::-1] if is_swapped else models
    lead = ports_of(leader, signature, list(feeds or ()), outputs)
    values = samples_for(lead, lead.keyed(feeds), lead.keyed(shapes), seed)
    sides = [
        lead,
        _counterparts(lead, follower, "first" if is_swapped else "second", bool(outputs)),
    ]
    a, b = sides[::-1] if is_swapped else sides
    found = divergences(a, b, values, rtol, atol)
    earliest = _earliest(a, b, found, values, rtol, atol) if found else None
    return Comparison(list(lead.outputs), found, earliest)


def with_seeds(model: Model) -> Model:
    """The model itself, unless it has random ops that would draw differently on each run."""
    graph = model.graph
    kinds = set(op_types(graph))
    specs = filter(None, (registry.find_spec(kind) for kind in kinds if _is_random(kind)))
    if not (seeded := {spec.name for spec in specs if "seed2" in spec.attrs}):
        return model
    outline = outline_of(graph)
    for node in all_nodes(outline.graph_def):
        if node.op in seeded and not (node.attr["seed"].i or node.attr["seed2"].i):
            node.attr["seed"].i = node.attr["seed2"].i = 1
    return model.with_graph(reloaded(outline, graph))


def _counterparts(lead: Ports, model: Model, which: str, are_named: bool) -> Ports:
    """The other model's tensors, under the same keys. It may lack inputs that it does not need."""
    try:
        own = ports_of(model, lead.signature if lead.signature in model.signatures else None)
    except InvalidArgumentError:
        own = Ports(model, {}, {}, None)
    if any(k not in own.outputs and x.name not in model.graph for k, x in lead.outputs.items()):
        own = _opened(own)
    graph = own.model.graph

    def paired(
        ours: dict[str, GraphTensor], theirs: dict[str, GraphTensor], may_guess: bool
    ) -> dict[str, GraphTensor]:
        found = {}
        for key, tensor in ours.items():
            names = [name for name in (tensor.name, f"{key}:0") if name in graph]
            if key in theirs or names:
                found[key] = theirs[key] if key in theirs else graph[names[0]]
            elif may_guess and len(ours) == len(theirs) == 1:
                (found[key],) = theirs.values()
        return found

    outputs = paired(lead.outputs, own.outputs, not are_named)
    for key in [key for key in lead.outputs if key not in outputs]:
        hint = did_you_mean(key, [*own.outputs, *graph.nodes.by_name])
        raise NotFoundError(
            f"the {which} model has no output {key!r}", hint=hint or "Name the outputs to compare."
        )
    return Ports(own.model, paired(lead.inputs, own.inputs, True), outputs, None)


def divergences(
    a: Ports, b: Ports, feeds: Mapping[str, Any], rtol: float, atol: float
) -> list[Divergence]:
    """The outputs that differ, in order."""
    results = []
    for ports, which in ((a, "first"), (b, "second")):
        try:
            used = {key: value for key, value in feeds.items() if key in ports.inputs}
            results.append(results_of(ports, used, **AS_WRITTEN))
        except Error as error:
            raise error.within(f"the {which} model") from None
    return mismatches(results[0], results[1], rtol, atol)


def mismatches(
    a: Mapping[str, Array], b: Mapping[str, Array], rtol: float, atol: float
) -> list[Divergence]:
    return [Divergence(key, x) for key in a if (x := mismatch(a[key], b[key], rtol, atol))]


def mismatch(a: Array, b: Array, rtol: float = 0.0, atol: float = 0.0) -> str:
    """How two arrays differ, or nothing."""
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return " against ".join(f"{dtypes.of_numpy(x.dtype)}{Shape(x.shape)}" for x in (a, b))
    dtype, largest = dtypes.of_numpy(a.dtype), ""
    with np.errstate(all="ignore"):
        wrong = np.asarray(a != b)
        if wrong.any() and (dtype.is_floating or dtype.is_complex):
            x, y = (v.astype(np.complex128 if dtype.is_complex else np.float64) for v in (a, b))
            finite = np.abs(x[np.isfinite(x)])
            margin = atol + rtol * (finite.mean() if finite.size else 0.0)
            wrong = ~np.isclose(y, x, rtol, margin, equal_nan=True)
            gaps = np.asarray(abs(x - y))[wrong]
            gaps = gaps[np.isfinite(gaps)]
            largest = f" by up to {gaps.max():.3g}" if gaps.size else ""
    if not wrong.any():
        return ""
    at = tuple(map(int, np.unravel_index(np.argmax(wrong), a.shape)))
    pair = f"{a[at]!s:.40} against {b[at]!s:.40}"
    return (
        f"{wrong.sum()} of {a.size} values differ{largest}; at {list(at)}, {pair}" if at else pair
    )


def _earliest(
    a: Ports, b: Ports, found: list[Divergence], feeds: Mapping[str, Any], rtol: float, atol: float
) -> Divergence:
    """Only what the differing outputs depend on can be the cause."""
    sides = [_opened(ports) for ports in (a, b)]
    upstream = [_upstream(ports, [x.name for x in found], feeds) for ports in sides]
    common = [name for name in upstream[0] if name in upstream[1]]
    a, b = (
        ports._replace(outputs={name: tensors[name] for name in common})
        for ports, tensors in zip(sides, upstream, strict=True)
    )
    inner = divergences(a, b, feeds, rtol, atol) if common else []
    return (inner or found)[0]


def _opened(ports: Ports) -> Ports:
    if not (ports.model.signatures and len(ports.model.graph.library)):
        return ports
    model = ports.model.inlined()
    inputs, outputs = (
        {key: model.graph[tensor.name] for key, tensor in tensors.items()}
        for tensors in (ports.inputs, ports.outputs)
    )
    return Ports(model, inputs, outputs, ports.signature)


def _upstream(ports: Ports, keys: list[str], feeds: Mapping[str, Any]) -> dict[str, GraphTensor]:
    graph = ports.model.graph
    fed = tuple(tensor for key, tensor in ports.inputs.items() if key in feeds)
    body = Body(graph, fed, tuple(ports.outputs[key] for key in keys))
    operations, regions = body.operations(), Regions(graph)
    read = {tensor for op in operations for tensor in op.inputs}.union(body.outputs)
    return {
        tensor.name: tensor
        for op in operations
        for tensor in op.outputs
        if tensor in read and regions.is_fetchable(tensor) and not tensor.dtype.is_handle
        if not (tensor.dtype.is_ref and tensor.dtype.base is dtypes.string)  # An old handle.
    }
