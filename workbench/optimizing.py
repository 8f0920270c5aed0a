"""A smaller graph with the same results, in TensorFlow's own ops."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..function import editing
from ..graph.editing.regions import is_unread
from ..graph.editing.replacing import placeholder_named
from ..graph.editing.roles import NameList, by_name, listed
from ..graph.graph import Graph
from ..graph.operation import GraphTensor
from ..graph.order import PLACEHOLDERS
from ..graph.rewrites.layout import use_channels_last
from ..graph.rewrites.local import Rewrite
from ..models.model import Model
from ..models.signatures import DEFAULT_SIGNATURE
from ..schemas.arguments import explains_arguments
from ..schemas.errors import Error, InternalError, InvalidArgumentError
from ..schemas.public import public
from ..schemas.shapes import ShapeLike
from .checking import repaired
from .comparing import AS_WRITTEN, ATOL, RTOL, mismatches, with_seeds
from .converting import frozen, needs_other_files, required_inputs
from .ports import Ports, Source, key_of, ports_of
from .running import results_of
from .samples import samples_for
from .shrinking import shrunk

DEFAULT_MAX_GROWTH = 16 << 10


@public("model graph unverified")
class Optimized(NamedTuple):
    """What `optimize` returns."""

    model: Model
    """Its one signature has the inputs and the outputs."""
    unverified: str | None
    """Why the results were not compared. None if they were, and agree."""

    @property
    def graph(self) -> Graph:
        """The model's graph."""
        return self.model.graph


@explains_arguments
def optimize(
    source: Source,
    inputs: NameList = (),
    outputs: NameList = (),
    *,
    signature: str | None = None,
    bind: Mapping[Any, Any] | None = None,
    shapes: Mapping[Any, ShapeLike] | None = None,
    max_growth: int = DEFAULT_MAX_GROWTH,
    keep_layout: bool = False,
    rewrites: Sequence[Rewrite] = (),
    verify: bool = True,
    feeds: Mapping[Any, Any] | None = None,
) -> Optimized:
    """Freeze, cut, inline and fold a model, and remove dead branches and what training left.

    Inputs and outputs keep their names. `bind` fixes the values of inputs, and `shapes` changes
    their shapes. No folded constant is more than `max_growth` bytes larger than those it replaces.
    Channels-first ops become channels-last, which any CPU runs, unless `keep_layout` is set.
    It fails if the results differ on `feeds`, which seeded samples complete.
    """
    if max_growth < 0:
        raise InvalidArgumentError(f"max_growth cannot be negative, as {max_growth} is")
    named = listed(inputs)
    ports = ports_of(source, signature, [*named, *(bind or ())] if named else (), outputs)
    ports = _with_placeholders(ports, [*by_name(bind or {}), *by_name(shapes or {})])
    bound, sizes = ports.keyed(bind), ports.keyed(shapes)
    graph = repaired(ports.model.graph)
    if sizes:
        graph = editing.resize_inputs(graph, {ports.inputs[key].name: sizes[key] for key in sizes})
    reference = _on(ports, graph)
    if bound:
        graph = editing.bind(graph, {ports.inputs[key].name: bound[key] for key in bound})
    explicit = {ports.input_key(name) for name in named}
    remaining = {key: tensor for key, tensor in ports.inputs.items() if key not in bound}
    aliases = [] if named else _second_names(remaining.values())
    ports = _on(ports._replace(inputs=remaining), graph)
    graph, keep = _cut_out(ports, explicit | sizes.keys() if named else None, aliases)
    rewrites = rewrites if keep_layout else (*rewrites, use_channels_last)
    result = Model(shrunk(graph, keep, max_growth, rewrites))
    used = {
        key: _name_in(result.graph, key, x) for key, x in ports.inputs.items() if x.name in keep
    }
    names = {key: tensor.name for key, tensor in ports.outputs.items()}
    result.add_signature(ports.signature or DEFAULT_SIGNATURE, used, names)
    if not verify:
        return Optimized(result, "verification was turned off")
    return Optimized(result, _verified(reference, result, reference.keyed(feeds) | bound))


def _with_placeholders(ports: Ports, names: list[str]) -> Ports:
    """A flag that the signature does not list may be bound too."""
    graph, inputs = ports.model.graph, dict(ports.inputs)
    for name in names:
        if name not in inputs and name in graph:
            tensor = placeholder_named(graph, name).outputs[0]
            if not any(tensor is other for other in inputs.values()):
                inputs[key_of(tensor)] = tensor
    return ports._replace(inputs=inputs)


def _on(ports: Ports, graph: Graph) -> Ports:
    """The same ports of an edited graph."""
    for tensor in ports.outputs.values():
        if tensor.name not in graph:
            raise InvalidArgumentError(f"the output {tensor.name!r} is in a branch that dies")
    inputs, outputs = (
        {key: graph[tensor.name] for key, tensor in tensors.items() if tensor.name in graph}
        for tensors in (ports.inputs, ports.outputs)
    )
    return Ports(ports.model.with_graph(graph), inputs, outputs, ports.signature)


def _second_names(inputs: Iterable[GraphTensor]) -> list[str]:
    """A frozen signature's input also answers to its old name, which is that of an Identity."""
    readers = [tensor.consumers for tensor in inputs if tensor.op.type in PLACEHOLDERS]
    return [x[0].outputs[0].name for x in readers if len(x) == 1 and x[0].type == "Identity"]


def _cut_out(ports: Ports, named: set[str] | None, aliases: list[str]) -> tuple[Graph, list[str]]:
    """The part to optimize, and the tensors whose names it must keep."""
    graph = ports.model.graph
    outputs = [tensor.name for tensor in ports.outputs.values()]
    if needs_other_files(ports.model):
        ports = ports._replace(inputs=required_inputs(ports, named or set()))
        graph = frozen(ports)
        inputs = [tensor.name for tensor in ports.inputs.values()]
        return graph, [name for name in (*inputs, *outputs) if name in graph]
    given = ports.inputs if named is None else required_inputs(ports, named)
    inputs = [tensor.name for tensor in given.values()]
    opened = [x.name for key, x in given.items() if ports.signature or key in (named or ())]
    if named is None:
        inputs += [name for name in aliases if name in graph]
        opened += [op.name for op in graph if op.type in PLACEHOLDERS and is_unread(op)]
    graph = editing.cut(graph, opened, [*outputs, *(x for x in inputs if x not in opened)])
    return graph, [*inputs, *outputs]


def _name_in(graph: Graph, key: str, tensor: GraphTensor) -> str:
    """An input's placeholder, which freezing names after its key."""
    kept = graph[tensor.name].op
    is_alias = kept.type == "Identity" and kept.inputs[0].op.name == key
    return f"{key}:0" if is_alias else tensor.name


def _verified(reference: Ports, result: Model, given: Mapping[str, Any]) -> str | None:
    before = _on(reference, with_seeds(reference.model).graph)
    try:
        feeds = samples_for(before, given, {}, seed=0)
        expected = results_of(before, feeds, **AS_WRITTEN)
    except Error as error:
        return f"the original does not run on the sample inputs: {error.message}"
    after = ports_of(with_seeds(result))
    hint = "Nothing is lost, but this is a fault in opweave or in a rewrite that was passed in."
    try:
        actual = results_of(after, {k: feeds[k] for k in feeds if k in after.inputs}, **AS_WRITTEN)
    except Error as error:
        raise InternalError(f"the optimized graph fails: {error.message}", hint=hint) from None
    for name, problem in mismatches(expected, actual, RTOL, ATOL):
        raise InternalError(f"optimizing would change {name!r}: {problem}", hint=hint)
    return None
