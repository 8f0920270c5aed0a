"""Optimizer steps. One formula serves the dense and sparse ops, on resources and on refs.

A formula takes the variable and its slots by position, and the op's other inputs and its attrs
by name. It returns their new values.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...opdefs.binding import Binding
from ...opdefs.calling import keywords_of
from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.families.gather import checked_indices
from ...opdefs.kernels import Site, kernel
from ...opdefs.registry import find_spec
from ...opdefs.rules import shape_rule
from ...opdefs.spec import OpSpec
from ...schemas import dtypes
from ...schemas.dtypes import HALVES, Array, DType
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import UNKNOWN, Shape
from .variables import VariableResource, existing_variable, value_shape, while_locked

Values: TypeAlias = tuple[Array, ...]
Formula: TypeAlias = Callable[..., Values]


def _gradient_descent(var: Array, *, alpha: Array, grad: Array) -> Values:
    return (var - alpha * grad,)


def _momentum(
    var: Array, accum: Array, *, lr: Array, grad: Array, momentum: Array, use_nesterov: bool
) -> Values:
    accum = accum * momentum + grad
    return var - lr * (grad + accum * momentum if use_nesterov else accum), accum


def _keras_momentum(
    var: Array, accum: Array, *, lr: Array, grad: Array, momentum: Array, use_nesterov: bool
) -> Values:
    accum = accum * momentum - lr * grad
    return var + (accum * momentum - lr * grad if use_nesterov else accum), accum


def _adagrad(
    var: Array, accum: Array, *, lr: Array, grad: Array, update_slots: bool, epsilon: Any = 0
) -> Values:
    accum = accum + grad * grad if update_slots else accum
    return var - lr * grad / (np.sqrt(accum) + epsilon), accum


def _adagrad_dual_averaging(
    var: Array,
    total: Array,
    squares: Array,
    *,
    grad: Array,
    lr: Array,
    l1: Array,
    l2: Array,
    global_step: Array,
) -> Values:
    total, squares, step = total + grad, squares + grad * grad, int(global_step)
    return -lr * _shrunk(total, l1 * step) / (l2 * step * lr + np.sqrt(squares)), total, squares


def _adadelta(
    var: Array, squares: Array, steps: Array, *, lr: Array, rho: Array, epsilon: Array, grad: Array
) -> Values:
    squares = _averaged(squares, grad * grad, rho)
    step = np.sqrt(steps + epsilon) / np.sqrt(squares + epsilon) * grad
    return var - lr * step, squares, _averaged(steps, step * step, rho)


def _rms_prop(
    var: Array, *slots: Array, lr: Array, rho: Array, momentum: Array, epsilon: Array, grad: Array
) -> Values:
    """RMSProp. The centered form has the gradient's mean as its first slot."""
    means = [_averaged(mean, grad, rho) for mean in slots[:-2]]
    squares = _averaged(slots[-2], grad * grad, rho)
    spread = squares - means[0] * means[0] if means else squares
    step = slots[-1] * momentum + lr * grad / np.sqrt(spread + epsilon)
    return var - step, *means, squares, step


def _adam(
    var: Array,
    m: Array,
    v: Array,
    *v_peak: Array,
    beta1_power: Array,
    beta2_power: Array,
    lr: Array,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    grad: Array,
    use_nesterov: bool = False,
) -> Values:
    """Adam. AMSGrad has a third slot, for the largest `v` so far."""
    m, v = _averaged(m, grad, beta1), _averaged(v, grad * grad, beta2)
    peaks = [np.maximum(peak, v) for peak in v_peak]
    rate = lr * np.sqrt(1 - beta2_power) / (1 - beta1_power)
    direction = _averaged(m, grad, beta1) if use_nesterov else m
    return var - rate * direction / (np.sqrt(peaks[0] if peaks else v) + epsilon), m, v, *peaks


def _ada_max(
    var: Array,
    m: Array,
    v: Array,
    *,
    beta1_power: Array,
    lr: Array,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    grad: Array,
) -> Values:
    m, v = _averaged(m, grad, beta1), np.maximum(beta2 * v, np.abs(grad))
    return var - lr / (1 - beta1_power) * (m / (v + epsilon)), m, v


def _add_sign(
    var: Array, m: Array, *, lr: Array, alpha: Array, sign_decay: Array, beta: Array, grad: Array
) -> Values:
    m = _averaged(m, grad, beta)
    return var - lr * (alpha + sign_decay * np.sign(grad) * np.sign(m)) * grad, m


def _power_sign(
    var: Array, m: Array, *, lr: Array, logbase: Array, sign_decay: Array, beta: Array, grad: Array
) -> Values:
    m = _averaged(m, grad, beta)
    return var - lr * np.exp(logbase * sign_decay * np.sign(grad) * np.sign(m)) * grad, m


def _proximal_descent(var: Array, *, alpha: Array, l1: Array, l2: Array, grad: Array) -> Values:
    return (_shrunk(var - alpha * grad, alpha * l1) / (1 + alpha * l2),)


def _proximal_adagrad(
    var: Array, accum: Array, *, lr: Array, l1: Array, l2: Array, grad: Array
) -> Values:
    if not (lr > 0 and l1 >= 0 and l2 >= 0):
        raise InvalidArgumentError(f"needs lr > 0, l1 >= 0 and l2 >= 0, but got {lr}, {l1}, {l2}")
    accum = accum + grad * grad
    return *_proximal_descent(var, alpha=lr / np.sqrt(accum), l1=l1, l2=l2, grad=grad), accum


def _ftrl(
    var: Array,
    accum: Array,
    linear: Array,
    *,
    grad: Array,
    lr: Array,
    l1: Array,
    l2: Array,
    lr_power: Array,
    multiply_linear_by_lr: bool,
    l2_shrinkage: Any = 0,
) -> Values:
    is_rate = lr > 0 or (multiply_linear_by_lr and lr == 0)
    if not (is_rate and lr_power <= 0 and l1 >= 0 and l2 >= 0 and l2_shrinkage >= 0):
        raise InvalidArgumentError("needs lr > 0, lr_power <= 0, and no negative regularization")
    scale, divisor = (lr, 1) if multiply_linear_by_lr else (1, lr)
    before, accum = accum**-lr_power, accum + grad * grad
    after = accum**-lr_power
    linear = linear + (grad + 2 * l2_shrinkage * var) * scale - (after - before) / divisor * var
    moved = -_shrunk(linear, l1 * scale) / (after / divisor + 2 * l2 * scale)
    return np.where(np.abs(linear) > l1 * scale, moved, 0), accum, linear


def _averaged(average: Array, sample: Array, decay: Array) -> Array:
    return average + (sample - average) * (1 - decay)


def _shrunk(value: Array, amount: Array) -> Array:
    """Soft thresholding: move a value toward zero, but not past it."""
    return np.sign(value) * np.maximum(np.abs(value) - np.maximum(amount, 0), 0)


_FORMULAS: dict[str, Formula] = {
    "GradientDescent": _gradient_descent,
    "Momentum": _momentum,
    "KerasMomentum": _keras_momentum,
    "Adagrad": _adagrad,
    "AdagradV2": _adagrad,
    "AdagradDA": _adagrad_dual_averaging,
    "Adadelta": _adadelta,
    "RMSProp": _rms_prop,
    "CenteredRMSProp": _rms_prop,
    "Adam": _adam,
    "AdamWithAmsgrad": _adam,
    "AdaMax": _ada_max,
    "AddSign": _add_sign,
    "PowerSign": _power_sign,
    "ProximalGradientDescent": _proximal_descent,
    "ProximalAdagrad": _proximal_adagrad,
    "Ftrl": _ftrl,
    "FtrlV2": _ftrl,
}
DENSE_STEPS = tuple(f"ResourceApply{name}" for name in _FORMULAS)
SPARSE_STEPS = tuple(filter(find_spec, (f"ResourceSparseApply{name}" for name in _FORMULAS)))


def _parameter_names(spec: OpSpec) -> list[str]:
    """The inputs that follow the variable and its slots."""
    plain = [x.name for x in spec.inputs if not x.is_ref and x.dtype is not dtypes.resource]
    return ["grad" if name == "delta" else name for name in plain]


def _step_shape(names: Sequence[str], *inputs: Fact, T: DType) -> Shape:
    slots = [value_shape(x, T) for x in inputs[: -len(names)]]
    given = {name: x.shape for name, x in zip(names, inputs[len(slots) :], strict=True)}
    grad, indices = given.pop("grad"), given.pop("indices", None)
    for name, shape in given.items():
        shape.with_rank(0, name)
    return _common_shape(slots, grad, indices)


def _common_shape(slots: Sequence[Shape], grad: Shape, indices: Shape | None) -> Shape:
    shape = UNKNOWN
    for slot in slots:
        shape = shape.merge_with(slot, "shapes for the variable and its slots")
    if indices is None:
        return shape.merge_with(grad, "shapes for the variable and its gradient")
    rows = indices.with_rank(1, "indices") + shape.with_rank_at_least(1, "a variable")[1:]
    rows = rows.merge_with(
        grad.with_rank_at_least(1, "a gradient"), "shapes for the rows and gradient"
    )
    return Shape([shape[0]]) + rows[1:]


def formula_of(binding: Binding) -> tuple[Formula, list[str]]:
    """An op's formula under its attrs, and the names of the inputs that follow the slots."""
    spec, attrs = binding.spec, binding.attrs
    formula = _FORMULAS[spec.name.partition("Apply")[2]]
    settings = {name: attrs[name] for name in keywords_of(formula) or () if name in attrs}
    return functools.partial(formula, **settings), _parameter_names(spec)


class _Step:
    def __init__(self, *, site: Site) -> None:
        self._formula, self._names = formula_of(site.binding)
        self._dtype: DType = site.binding.attrs["T"]
        is_narrow = self._dtype in HALVES
        self._working = np.dtype(np.float32) if is_narrow else self._dtype.numpy

    def __call__(self, *inputs: Any) -> VariableResource:
        slots = [existing_variable(x, self._dtype) for x in inputs[: -len(self._names)]]
        given = dict(zip(self._names, map(self._widened, inputs[len(slots) :]), strict=True))
        while_locked(slots, self._update, slots, given)
        return slots[0]

    def _update(self, slots: Sequence[VariableResource], given: dict[str, Array]) -> None:
        indices, grad = given.pop("indices", None), given.pop("grad")
        shapes = [slot.read().shape for slot in slots]
        if indices is not None or any(shape != grad.shape for shape in shapes):
            count = None if indices is None else Shape(indices.shape)
            _common_shape(list(map(Shape, shapes)), Shape(grad.shape), count)
        if indices is None:
            values = self._formula(*(self._widened(x.read()) for x in slots), grad=grad, **given)
            for slot, value in zip(slots, values, strict=True):
                slot.adopt(value)
            return
        rows, places = np.unique(checked_indices(indices, shapes[0][0]), return_inverse=True)
        parts = [self._widened(slot.read()[rows]) for slot in slots]
        for chosen in _rounds(places):
            old = [part[places[chosen]] for part in parts]
            for part, new in zip(
                parts, self._formula(*old, grad=grad[chosen], **given), strict=True
            ):
                part[places[chosen]] = new
        for slot, part in zip(slots, parts, strict=True):
            slot.overwrite(functools.partial(_put_rows, rows, part))

    def _widened(self, value: Array) -> Array:
        is_data = value.dtype == self._dtype.numpy
        return value.astype(self._working, copy=False) if is_data else value


def _put_rows(rows: Array, values: Array, table: Array) -> None:
    table[rows] = values


def _rounds(indices: Array) -> Iterator[Array]:
    """Split positions into rounds without duplicate indices, keeping the order of duplicates."""
    order = np.argsort(indices, kind="stable")
    ordered = indices[order]
    occurrence = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    by_round = order[np.argsort(occurrence, kind="stable")]
    yield from np.split(by_round, np.bincount(occurrence).cumsum()[:-1])


for _prefix in ("Apply", "SparseApply", "ResourceApply", "ResourceSparseApply"):
    for _spec in filter(None, (find_spec(_prefix + name) for name in _FORMULAS)):
        shape_rule(_spec.name)(functools.partial(_step_shape, _parameter_names(_spec)))
        kernel(_spec.name, effects=Effect.WRITES_VARIABLE)(_Step)
