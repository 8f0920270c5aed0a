"""Let a call read a large numpy argument in place, where nothing can keep it once the call ends."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..function.bodies import body_of
from ..graph.branching import BRANCHES, LOOPS
from ..graph.library import Definition, FunctionLibrary
from ..graph.operands import as_tensor
from ..graph.tensor import Immediate
from ..opdefs.effects import Effect, has_only
from ..opdefs.kernels import is_built_in, is_pure
from ..schemas.arrays import read_only
from ..schemas.attrs import FunctionRef
from ..schemas.dtypes import Array, DType, variant
from ..schemas.errors import Error

_MIN_BYTES = 64 << 10  # A smaller array is copied about as quickly.
_KEEP_NO_INPUT = Effect.READS_VARIABLE | Effect.WRITES_VARIABLE | Effect.RANDOM | Effect.ASSERTS
_RUN_FUNCTIONS = LOOPS | BRANCHES | {"PartitionedCall", "StatefulPartitionedCall"}
_MAX_DEPTH = 8  # Functions may be recursive.
_may_borrow: weakref.WeakKeyDictionary[Definition, bool] = weakref.WeakKeyDictionary()


def lend(
    definition: Definition, inputs: Sequence[Any], dtypes: Sequence[DType]
) -> tuple[list[Any], list[Array]]:
    """Convert a call's arguments to tensors. Also return the arrays that were not copied."""
    operands, lent = [], []
    for value, dtype in zip(inputs, dtypes, strict=False):
        if type(value) is np.ndarray and _is_large(value, dtype) and _is_safe(definition):
            lent.append(value)
            value = Immediate(read_only(value.view()), dtype)
        operands.append(as_tensor(value, dtype))
    return operands, lent


def detached(results: Sequence[Array], lent: Sequence[Array]) -> list[Array]:
    """Copy the results that are views of the caller's arrays."""
    return [x.copy() if any(np.may_share_memory(x, y) for y in lent) else x for x in results]


def _is_large(value: Array, dtype: DType) -> bool:
    if value.nbytes < _MIN_BYTES or value.dtype.hasobject:
        return False
    return value.dtype is dtype.numpy and value.flags.c_contiguous and value.flags.aligned


def _is_safe(definition: Definition) -> bool:
    if definition not in _may_borrow:
        function = FunctionRef("", None, definition)
        try:
            holds_lists = any(
                x.dtype is variant for x in body_of(function, FunctionLibrary()).outputs
            )
            _may_borrow[definition] = not holds_lists and _keeps_nothing(
                function, FunctionLibrary()
            )
        except Error:  # A branch is broken, which matters only if it is taken.
            _may_borrow[definition] = False
    return _may_borrow[definition]


def _keeps_nothing(function: FunctionRef, library: FunctionLibrary, depth: int = 0) -> bool:
    """Whether its only state is in variables, which copy what they are given."""
    body = body_of(function, library)
    for op in body.operations():
        spec = op.binding.spec
        if op.defect or spec.is_function or not is_built_in(spec.name) or depth > _MAX_DEPTH:
            return False
        if op.type in _RUN_FUNCTIONS:
            inner, library = op.binding.functions, body.graph.library
            if not all(_keeps_nothing(x, library, depth + 1) for x in inner):
                return False
        elif not (is_pure(op.binding) or has_only(spec, _KEEP_NO_INPUT)):
            return False
    return True
