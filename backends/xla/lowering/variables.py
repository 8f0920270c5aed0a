"""Reads and updates of resource variables, which a region commits only if all of it succeeds."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp

from ....opdefs.kernels import Site
from ....schemas.dtypes import DType
from ....schemas.shapes import Shape
from ..values import Cell, sizes_array
from .indexing import COMBINERS, checked, gather, gather_nd, scatter_nd
from .layout import strided_update
from .table import by_kernel, lowering

if TYPE_CHECKING:
    from ..tracer import Tracer

_OPTIMIZERS = ["GradientDescent", "Momentum", "KerasMomentum", "Adagrad", "AdagradV2", "Adadelta"]
_OPTIMIZERS += ["RMSProp", "CenteredRMSProp", "Adam", "AdamWithAmsgrad", "AdaMax", "AddSign"]
_OPTIMIZERS += ["PowerSign", "ProximalGradientDescent"]

by_kernel("ReadVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", any_type=True)
by_kernel(*(f"ResourceApply{name}" for name in _OPTIMIZERS), any_type=True)


@lowering("AssignVariableOp", any_type=True)
def _assign(cell: Cell, value: Any, *, validate_shape: bool) -> None:
    if validate_shape and cell.value is not None:
        Shape(cell.value.shape).merge_with(value.shape)
    cell.adopt(value)


@lowering("VariableShape", any_type=True)
def _shape(cell: Cell, *, out_type: DType) -> Any:
    return sizes_array(cell.read().shape, out_type)


@lowering("ResourceGather", any_type=True)
def _gather(cell: Cell, indices: Any, *, batch_dims: int, tracer: Tracer) -> Any:
    return gather(cell.read(), indices, batch_dims, batch_dims=batch_dims, tracer=tracer)


@lowering("ResourceGatherNd", any_type=True)
def _gather_nd(cell: Cell, indices: Any, *, tracer: Tracer) -> Any:
    return gather_nd(cell.read(), indices, tracer=tracer)


@lowering("ResourceStridedSliceAssign", any_type=True)
def _assign_slice(cell: Cell, *inputs: Any, site: Site, tracer: Tracer) -> None:
    cell.adopt(strided_update(cell.read(), *inputs, site=site, tracer=tracer))


def _scatter_rows(method: str, cell: Cell, indices: Any, updates: Any, *, tracer: Tracer) -> None:
    target = jnp.asarray(cell.read())
    cell.adopt(getattr(target.at[checked(indices, len(target), tracer)], method)(updates))


def _scatter_slices(
    method: str, cell: Cell, *inputs: Any, bad_indices_policy: str, tracer: Tracer
) -> None:
    policy = bad_indices_policy
    cell.adopt(scatter_nd(method, cell.read(), *inputs, bad_indices_policy=policy, tracer=tracer))


for _name, _method in (COMBINERS | {"Mul": "multiply"}).items():
    lowering(f"ResourceScatter{_name}", any_type=True)(functools.partial(_scatter_rows, _method))
for _name, _method in COMBINERS.items():
    _scatter = functools.partial(_scatter_slices, _method)
    lowering(f"ResourceScatterNd{_name}", any_type=True)(_scatter)
