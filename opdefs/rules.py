"""The table of shape rules, and inference with them.

A rule follows the convention in calling.py, with a `Fact` for each input. For each output it
gives a `Shape`, or a `Fact` where a resource or variant has contents. It must accept unknown
shapes and values, and raise for inputs that provably cannot fit. It is also the op's validator:
what could not be checked beforehand is checked by the same rule when the op runs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ..schemas.dtypes import Array
from ..schemas.errors import InternalError, ShapeError
from ..schemas.limits import limits, over_limit
from ..schemas.machine import memory_bytes
from ..schemas.shapes import UNKNOWN, Shape, as_shape
from ..schemas.tensors import check_expansion
from . import registry
from .binding import Binding, bind_node
from .calling import attrs_for, flattened, keywords_of
from .facts import Fact
from .families import find_in_families
from .kernels import Compute, as_outputs, instantiate, op_type_of
from .spec import OpSpec

F = TypeVar("F", bound=Callable[..., Any])

_rules: dict[str, Callable[..., Any]] = {}
_MAX_ACCEPTED = 256
_MAX_REMEMBERED_BYTES = 1024


def shape_rule(*op_types: str) -> Callable[[F], F]:
    def register(rule: F) -> F:
        for op_type in op_types:
            if op_type in _rules:
                raise InternalError(f"{op_type} has two shape rules")
            _rules[op_type] = rule
        return rule

    return register


def has_shape_rule(op_type: str) -> bool:
    return find_in_families(_rules, op_type) is not None


def attrs_of_rule(spec: OpSpec) -> frozenset[str] | None:
    """The attrs that an op's shape rule reads, or None if any of them may decide its shapes."""
    rule = None if spec.is_function else find_in_families(_rules, op_type_of(spec.name))
    return None if rule is None else keywords_of(rule)


def infer(binding: Binding, inputs: Sequence[Fact]) -> list[Fact]:
    """The facts about an op's flat outputs."""
    result = (binding.rule or _prepare(binding))(*inputs)
    dtypes = binding.output_dtypes
    if not inputs and binding.spec.name == "Const" and not binding.is_template:
        return [Fact(dtypes[0], result, (), binding.attrs["value"])]
    if type(result) is Shape and len(dtypes) == 1:
        # Only integers are worked out in part, so a float with an unknowable input needs no origin.
        # That leaves most of a graph with far fewer objects.
        if dtypes[0].is_floating:
            for fact in inputs:
                if fact.origin is None and fact.partial is None:
                    return [Fact(dtypes[0], result)]
        if not inputs and binding.spec.name == "Placeholder":
            return [Fact(dtypes[0], result)]
        return [Fact(dtypes[0], result, (), (binding, inputs, 0))]
    results = (result,) if len(dtypes) == 1 else result
    if len(results) != len(dtypes):
        raise ShapeError(f"has {len(dtypes)} outputs, but its inputs make {len(results)}")
    facts = []
    for index, (dtype, item) in enumerate(zip(dtypes, results, strict=True)):
        shape, contents = (
            (item.shape, item.contents) if type(item) is Fact else (as_shape(item), ())
        )
        facts.append(Fact(dtype, shape, contents, (binding, inputs, index)))
    return facts


def infer_for_running(binding: Binding, inputs: Sequence[Fact]) -> list[Fact]:
    """`infer`, which also refuses a result that is too large to make from such small inputs."""
    facts = infer(binding, inputs)
    check_result_sizes(facts, inputs)
    return facts


def check_result_sizes(results: Sequence[Fact], inputs: Sequence[Fact]) -> None:
    """Raise if one is out of all proportion to the inputs."""
    for fact in results if inputs else ():
        _check_size(fact, inputs)


def _check_size(result: Fact, inputs: Sequence[Fact]) -> None:
    dims = result.shape.dims or ()
    # Nearly every result is far below the limit, whatever its dtype.
    if len(dims) < 8 and 16 * math.prod(filter(None, dims)) <= limits.tensor_bytes:
        return
    sources = []
    for fact in inputs:
        size = fact.shape.size
        if size is None or fact.dtype.is_handle:
            return  # It may hold any amount of data.
        sources.append(size * fact.dtype.numpy.itemsize)
    least = [1 if size is None else size for size in dims]
    check_expansion(result.dtype, least, sum(sources))
    # Doubling a tensor again and again is always in proportion, and the system kills what tries.
    needed, held = math.prod(least) * result.dtype.numpy.itemsize, max(sources)
    if needed > max(held, limits.tensor_bytes) and needed + held > memory_bytes():
        problem = f"its result would not fit in this machine's memory: it has {needed:,} bytes"
        raise over_limit("tensor_bytes", problem)


def validated(compute: Compute, binding: Binding) -> Compute:
    """Put the shape rule in front of a kernel. Inputs like earlier ones skip it."""
    accepted: set[Any] = set()
    inspected: tuple[int, ...] = ()  # The inputs whose values the rule has asked for.

    def check(inputs: Sequence[Array]) -> None:
        nonlocal inspected
        facts = [
            Fact(dtype, UNKNOWN) if dtype.is_ref else Fact.of_array(array, dtype)
            for array, dtype in zip(inputs, binding.input_dtypes, strict=True)
        ]
        infer_for_running(binding, facts)
        wanted = {i for i, fact in enumerate(facts) if fact.value_was_wanted and fact.partial}
        if len(accepted) >= _MAX_ACCEPTED or not wanted.issubset(inspected):
            accepted.clear()
            inspected = tuple(wanted.union(inspected))
        if (key := key_of(inputs)) is not None:
            accepted.add(key)

    def key_of(inputs: Sequence[Array]) -> Any:
        key: list[Any] = [x.shape if type(x) is np.ndarray else None for x in inputs]
        for index in inspected:
            if inputs[index].nbytes > _MAX_REMEMBERED_BYTES or inputs[index].dtype.hasobject:
                return None
            key.append((index, inputs[index].tobytes()))
        return tuple(key)

    def checked(*inputs: Array) -> Any:
        if key_of(inputs) not in accepted:
            check(inputs)
        return compute(*inputs)

    return checked


def checked_kernel(op_type: str, **attrs: Any) -> Callable[..., list[Array]]:
    """A pure op as a function from flat inputs to flat outputs, for kernels that build on it."""
    binding = bind_node(registry.get_spec(op_type), attrs)
    compute = validated(instantiate(binding), binding)
    return lambda *inputs: as_outputs(compute(*inputs), binding.output_dtypes)


def _prepare(binding: Binding) -> Callable[..., Any]:
    spec = binding.spec
    has_rule = not (spec.is_function or binding.is_template)
    rule = find_in_families(_rules, op_type_of(spec.name)) if has_rule else None
    if rule is None:
        count = len(binding.output_dtypes)
        binding.rule = lambda *_: UNKNOWN if count == 1 else [UNKNOWN] * count
    else:
        keywords = attrs_for(keywords_of(rule), binding)
        binding.rule = flattened(functools.partial(rule, **keywords) if keywords else rule, binding)
    return binding.rule
