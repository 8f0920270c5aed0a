"""Softmax cross-entropies. The loss and its gradient come from one visit to each row."""

from __future__ import annotations

from ....graph.operation import Operation
from ..elementary.transcendental import exp_of_negative
from ..emit import Value
from ..expressions import Apply, Literal, Load, Node, Reduce, Store, apply
from ..formulas import FLOATS, INTEGERS, Formula, cast_to, require
from ..kernels.elementwise import Map
from ..memory import MisfitError, View, allocate, counting
from ..sizes import same_shape
from .arithmetic import check_dtype
from .scope import Lowered, Scope, rule
from .shapes import broadcast_shape


def _checked_label(label: Value, classes: Value) -> Value:
    require((label >= 0) & (label < classes))
    return label.convert("int32")


_CHECKED_LABEL = Formula(INTEGERS, _checked_label, 4)
_WEIGHT = Formula(FLOATS, exp_of_negative, 12)


def _softmax_parts(logits: View) -> tuple[Node, Node, Node]:
    """Return the logits less their peak, the log of the softmax's divisor, and the softmax."""
    check_dtype("Exp", logits.dtype)
    value = Load(logits)
    shifted = apply("Sub", value, Reduce("Peak", value, logits.dtype))
    weights = Apply(_WEIGHT, [shifted])
    total = Reduce("Add", weights, logits.dtype)
    return shifted, apply("Log", total), apply("Mul", weights, apply("Reciprocal", total))


def _stored(scope: Scope, logits: View, loss: Node, slope: Node) -> list[Lowered]:
    losses = allocate(logits.dtype, [logits.shape[0], 1])
    slopes = allocate(logits.dtype, logits.shape)
    scope.builder.add(Map([Store(slopes, slope), Store(losses.broadcast(logits.shape), loss)]))
    return [losses.axes([0]), slopes]


@rule("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(scope: Scope, op: Operation) -> list[Lowered]:
    views = [scope.view(tensor) for tensor in op.inputs]
    shape = broadcast_shape(views[0].shape, views[1].shape)
    logits, labels = (scope.builder.with_dense_rows(view.broadcast(shape)) for view in views)
    shifted, log_total, probabilities = _softmax_parts(logits)
    label = Load(labels)
    terms = apply("Mul", label, apply("Sub", log_total, shifted))
    loss = Reduce("Add", terms, logits.dtype)
    return _stored(scope, logits, loss, apply("Sub", probabilities, label))


@rule("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(scope: Scope, op: Operation) -> list[Lowered]:
    logits, labels = (
        scope.builder.with_dense_rows(scope.view(op.inputs[0])),
        scope.view(op.inputs[1]),
    )
    (batch, classes), dtype = logits.shape, logits.dtype
    if not same_shape(labels.shape, [batch]):
        raise MisfitError
    shifted, log_total, probabilities = _softmax_parts(logits)
    given = Apply(cast_to("int64"), [Load(labels.reshaped([batch, 1]).broadcast(logits.shape))])
    label = Apply(_CHECKED_LABEL, [given, Literal("int64", classes)])
    is_label = apply("Equal", Load(counting(classes).broadcast(logits.shape)), label)
    chosen = Reduce("Add", apply("SelectV2", is_label, shifted, Literal(dtype, 0)), dtype)
    slope = apply("Sub", probabilities, Apply(cast_to(dtype), [is_label]))
    return _stored(scope, logits, apply("Sub", log_total, chosen), slope)
