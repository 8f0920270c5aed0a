"""Temporary variables: refs that last until they are destroyed, or their run ends."""

from __future__ import annotations

from contextvars import ContextVar

import numpy as np

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...opdefs.variants import zeros
from ...schemas.dtypes import Array, DType
from ...schemas.errors import AlreadyExistsError, NotFoundError
from ...schemas.shapes import Shape
from ...schemas.tensors import check_expansion
from .variables import Target, VariableResource, variable_of

_creators: ContextVar[dict[str, str]] = ContextVar("opweave temporary variables")
"""The node that made each living variable of this run, by the variable's name."""


class _Temporary(VariableResource):
    __slots__ = ("is_destroyed",)
    is_destroyed: bool


@shape_rule("TemporaryVariable")
def _declared_shape(*, shape: Shape) -> Shape:
    return shape


@kernel("TemporaryVariable", effects=Effect.CREATES_VARIABLE)
def _create(*, site: Site, dtype: DType, shape: Shape, var_name: str) -> VariableResource:
    check_expansion(dtype, shape.sizes)
    name, creators = var_name or site.name, _creators.get({})
    if creators.setdefault(name, site.name) != site.name:  # A loop may run one node again.
        raise AlreadyExistsError(f"{creators[name]!r} has already made the variable {name!r}")
    _creators.set(creators)
    variable = _Temporary(name, dtype, shape)
    variable.is_destroyed = False
    variable.adopt(np.broadcast_to(zeros((), dtype), shape.sizes))
    return variable


@shape_rule("DestroyTemporaryVariable")
def _last_shape(ref: Fact) -> Shape:
    return ref.shape


@kernel("DestroyTemporaryVariable", effects=Effect.WRITES_VARIABLE)
def _destroy(ref: Target, *, T: DType, var_name: str) -> Array:
    variable = variable_of(ref, T)
    # Importing and inlining put a scope before a node's name, but not before the attr.
    is_named = f"/{variable.name}".endswith(f"/{var_name}")
    if not (isinstance(variable, _Temporary) and is_named) or variable.is_destroyed:
        raise NotFoundError(f"there is no temporary variable {var_name!r} to destroy")
    variable.is_destroyed = True
    _creators.get({}).pop(variable.name, None)
    return variable.read()
