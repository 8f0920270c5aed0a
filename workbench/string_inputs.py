"""Find what a string input must hold, from the ops that decode it."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..function.bodies import body_of
from ..graph.branching import BRANCHES
from ..graph.operation import GraphTensor, Operation, known_value
from ..schemas import dtypes
from ..schemas.attrs import FunctionRef, attr_bytes
from ..schemas.dtypes import DType
from ..schemas.errors import Error
from ..schemas.shapes import Shape

EXAMPLE_PARSERS = frozenset({"ParseExample", "ParseExampleV2", "ParseSingleExample"})
SEQUENCE_PARSERS = frozenset(
    {"ParseSequenceExample", "ParseSequenceExampleV2", "ParseSingleSequenceExample"}
)
PARSERS = EXAMPLE_PARSERS | SEQUENCE_PARSERS
_VALUES = {"sparse": "sparse_values", "dense": "dense_values", "ragged": "ragged_values"}


class Feature(NamedTuple):
    """What an Example's parser asks for."""

    key: str
    dtype: DType
    shape: Shape
    """Of one example or one step. It is unknown for a sparse or ragged feature."""
    is_sequence: bool
    values: GraphTensor
    """Where the parser puts it."""


def readers_of(tensor: GraphTensor) -> Iterator[Operation]:
    """Yield the operations that a tensor's strings reach, nearest first.

    It looks through calls, branches, loops and lists, but not past a parser.
    """
    seen, pending = {tensor}, collections.deque([tensor])
    while pending:
        carrier = pending.popleft()
        for op in (op for op in carrier.consumers if not op.defect):
            if op.inputs[0] is carrier:
                yield op
            fresh = [x for x in _carriers(op, carrier) if x not in seen]
            seen.update(fresh)
            pending += fresh


def _carriers(op: Operation, carrier: GraphTensor) -> list[GraphTensor]:
    if op.type in PARSERS:
        return []
    kinds = dtypes.string, dtypes.variant, carrier.dtype
    found = [x for x in op.outputs if x.dtype in kinds or op.type.startswith("TensorArray")]
    arguments, spec = op.inputs[op.type in BRANCHES :], op.binding.spec
    functions = [FunctionRef(spec.name, op.attrs)] if spec.is_function else op.binding.functions
    for function in functions:
        with contextlib.suppress(Error):  # Running it will say what is wrong.
            inner = body_of(function, op.graph.library).inputs
            found += [y for x, y in zip(arguments, inner, strict=False) if x is carrier]
    return found


def features_of(parser: Operation) -> list[Feature]:
    """List the features whose keys are constants."""
    op_def = parser.binding.spec.op_def
    inputs = _by_argument(op_def.input_arg, parser.inputs, parser)
    outputs = _by_argument(op_def.output_arg, parser.outputs, parser)
    features = []
    for prefix in ("context_", "feature_list_") if parser.type in SEQUENCE_PARSERS else ("",):
        for kind, name in _VALUES.items():
            tensors = outputs.get(prefix + name, ())
            keys = _keys(parser, inputs, f"{prefix}{kind}_keys")
            shapes = parser.attrs.get(f"{prefix}{kind}_shapes") or [Shape(None)] * len(tensors)
            features += [
                Feature(key, tensor.dtype, shape, prefix == "feature_list_", tensor)
                for key, shape, tensor in zip(keys, shapes, tensors, strict=False)
            ]
    return features


def _by_argument(
    arguments: Sequence[Any], tensors: Sequence[GraphTensor], op: Operation
) -> dict[str, Sequence[GraphTensor]]:
    groups, start = {}, 0
    for argument in arguments:
        count = op.attrs[argument.number_attr] if argument.number_attr else 1
        count = len(op.attrs[argument.type_list_attr]) if argument.type_list_attr else count
        groups[argument.name], start = tensors[start : start + count], start + count
    return groups


def _keys(parser: Operation, inputs: dict[str, Sequence[GraphTensor]], name: str) -> list[str]:
    keys = list(map(attr_bytes, parser.attrs.get(name, ())))
    for tensor in inputs.get(name, ()):
        if (value := known_value(tensor)) is None:
            return []
        keys += value.ravel().tolist()
    return [key.decode(errors="replace") for key in keys]
