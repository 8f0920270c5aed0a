"""The table of batching rules, and what a rule is given.

A rule takes a `BatchedOp`, and returns the op's outputs with a leading batch axis. Where it does
not apply, it raises `NotVectorizedError`, as `op.shared` and `op.rank` do. The op's next rule is
then tried, then its `defined_as` decomposition, and last a loop over the examples.

An ordinary op needs only its name in one of the tables of `rules/elementwise.py` or
`rules/layouts.py`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from ...graph import ops
from ...graph.seam import apply
from ...graph.tensor import Tensor
from ...opdefs.binding import Binding, group
from ...opdefs.facts import Fact
from ...schemas.concurrency import import_module
from ..gradients.composite import find_definition
from ..gradients.registry import Call
from .axes import NotVectorizedError, rank, with_unit_axes
from .values import Batched, Layout, fact_of, static, value_of

if TYPE_CHECKING:
    from .batcher import Batcher

_FAMILIES = ("elementwise", "products", "layouts", "arrays", "indexing", "nn", "lists")


class Shared(NamedTuple):
    """An output that is the same for every example, and so has no batch axis."""

    value: Tensor


Outputs: TypeAlias = "Tensor | Sequence[Tensor | Shared]"
Rule: TypeAlias = "Callable[[BatchedOp], Outputs]"
R = TypeVar("R", bound=Callable[..., Any])


class BatchedOp:
    """One op under vmap. Inputs are flat, and go by position."""

    def __init__(
        self,
        batcher: Batcher,
        binding: Binding,
        operands: Sequence[Tensor],
        results: Sequence[Fact],
        name: str | None,
    ) -> None:
        self.batcher, self.batch, self.size = batcher, batcher.batch, batcher.batch.size
        self.binding, self.type, self.attrs = binding, binding.spec.name, binding.attrs
        self.operands, self.name = operands, name
        self.inputs = [value_of(x) for x in operands]
        """Each has a leading batch axis if it `is_batched`."""
        self.is_batched = [isinstance(x, Batched) for x in operands]
        self.facts = [fact_of(x) for x in operands]
        """What is known of one example's inputs."""
        self.results = results
        """What is known of one example's outputs."""

    @property
    def arguments(self) -> list[str]:
        """For each input, the name of the argument that it belongs to."""
        return [name.partition("[")[0] for name in self.binding.input_names()]

    def rank(self, position: int) -> int:
        """The rank of one example of an input."""
        return rank(self.facts[position])

    def shared(self, position: int) -> Any:
        """An input that must be the same for every example: an array if it holds known integers."""
        x = self.inputs[position]
        if self.is_batched[position]:
            raise NotVectorizedError
        return static(x) if x.dtype.is_integer else x

    def constant(self, position: int) -> Any:
        """An integer input whose value must be known, as Python's numbers."""
        if isinstance(value := self.shared(position), Tensor):
            raise NotVectorizedError
        return value.tolist()

    def stacked(self, position: int) -> Tensor:
        """An input with a leading batch axis. A shared one is broadcast."""
        return self.batch.convert(self.operands[position], Layout.STACKED)

    def aligned(self, position: int, wanted: int) -> Tensor:
        """An input that broadcasts against a batch of examples of the `wanted` rank."""
        missing = wanted - self.rank(position) if self.is_batched[position] else 0
        return with_unit_axes(self.inputs[position], 1, missing)

    def apply(self, *inputs: Any, **attrs: Any) -> Sequence[Tensor]:
        """The same op on other inputs, with these attrs changed."""
        spec = self.binding.spec
        inferred = {x.type_attr or x.type_list_attr for x in spec.inputs}
        kept = {name: self.attrs[name] for name in spec.attrs if name not in inferred}
        grouped = group(inputs, self.binding.input_layout)
        return apply(self.type, grouped, kept | attrs, self.name).outputs

    def define(self, function: Callable[..., Any]) -> list[Tensor | Shared]:
        """Batch `function(*inputs)`, which computes one example's outputs from other ops."""
        results = self.batcher.map(function, self.operands, self.type)
        return [y if isinstance(y, Batched) else Shared(y) for y in results]


_rules: dict[str, list[Rule]] = {}


def batching_rule(*op_types: str) -> Callable[[R], R]:
    """Register a rule for these ops, to be tried after those that they already have."""

    def register(rule: R) -> R:
        for op_type in op_types:
            _rules.setdefault(op_type, []).append(rule)
        return rule

    return register


def rules_for(op_type: str) -> list[Rule]:
    _load_families()
    return [*_rules.get(op_type, ()), *([_by_definition] if find_definition(op_type) else [])]


def _by_definition(op: BatchedOp) -> Outputs:
    def outputs(*inputs: Tensor) -> list[Tensor]:
        definition: Any = find_definition(op.type)
        given = list(definition(Call(op.type, inputs, (), op.attrs), *inputs))
        # A definition leaves out the outputs that are only scratch space.
        given += [None] * (len(op.results) - len(given))
        return [_scratch(x) if y is None else y for x, y in zip(op.results, given, strict=True)]

    return op.define(outputs)


def _scratch(fact: Fact) -> Tensor:
    return ops.zeros([size or 0 for size in fact.shape.dims or ()], fact.dtype)


@functools.cache
def _load_families() -> None:
    for family in _FAMILIES:
        import_module(f".rules.{family}", __package__)
