"""Ops that are made of other ops, so that one definition is both shape rule and kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ...schemas.attrs import Attrs
from ..binding import Binding, bind_node
from ..kernels import evaluate, kernel
from ..registry import get_spec
from ..rules import infer, shape_rule

F = TypeVar("F", bound=Callable[..., Any])


class Steps(NamedTuple):
    """Applies other ops, to facts or to arrays, with the attrs that they share with this node."""

    apply: Callable[[Binding, Sequence[Any]], list[Any]]
    attrs: Attrs

    def __call__(self, op_type: str, *inputs: Any, **overrides: Any) -> Any:
        """The op's lone output, or a list of them. A list among the inputs is spliced in."""
        spec = get_spec(op_type)
        shared = {name: value for name, value in self.attrs.items() if name in spec.attrs}
        flat = [x for item in inputs for x in (item if type(item) is list else [item])]
        results = self.apply(bind_node(spec, shared | overrides), flat)
        return results[0] if len(results) == 1 else results


def composite(*op_types: str) -> Callable[[F], F]:
    """Register `definition(steps, *inputs)` as the shape rule and the kernel of these ops."""

    def register(definition: F) -> F:
        shape_rule(*op_types)(lambda *xs, **attrs: definition(Steps(infer, attrs), *xs))
        kernel(*op_types)(lambda *xs, **attrs: definition(Steps(evaluate, attrs), *xs))
        return definition

    return register


def alias(op_type: str, original: str) -> None:
    composite(op_type)(lambda steps, *inputs: steps(original, *inputs))
