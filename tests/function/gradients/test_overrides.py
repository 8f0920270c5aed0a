"""Gradients that nodes name by `_gradient_op_type`."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops, workbench
from opweave.ops import raw


@ow.custom_gradient
def reversed_gradient(x):
    return x, lambda grad: -grad


@ow.custom_gradient
def log1pexp(x):
    e = ops.exp(x)
    return ops.log1p(e), lambda grad: grad * (1 - 1 / (1 + e))


def mixed(x):
    """At 100 its slope is -8 + 2 + 1, and NaN without its overrides."""
    straight_through = raw.Round(x, _gradient_op_type="Identity") + raw.Round(x)
    cut = raw.Square(x, _gradient_op_type="StopGradient") + ops.stop_gradient(x)
    return {"y": 8 * reversed_gradient(x) + 2 * log1pexp(x) + straight_through + cut}


def in_control_flow(x):
    def step(i, y):
        return i + 1, y + ow.cond(x > 0, lambda: mixed(x)["y"], lambda: x)

    return {"y": ow.while_loop(lambda i, y: i < 1, step, (0, 0.0))[1]}


def graph_slope(graph, x="x:0", y="y:0"):
    return ow.Session(graph).run(ow.gradients(graph[y], graph[x]), {x: 100})[0]


def imported(graph):
    copy = ow.Graph()
    copy.import_graph_def(graph.as_graph_def())
    return copy


@pytest.mark.parametrize("function", [mixed, in_control_flow])
@pytest.mark.parametrize(
    "change",
    [
        lambda graph: graph,
        imported,
        ow.edit.inline,
        lambda graph: ow.edit.cut(graph, ["x:0"], ["y:0"]),
        lambda graph: workbench.optimize(graph, ["x:0"], ["y:0"]).graph,
    ],
)
def test_overrides_survive_a_change_of_the_graph(function, change):
    concrete = ow.trace(function).get_concrete_function(ow.TensorSpec([]))
    assert graph_slope(change(ow.freeze(concrete))) == -5


@pytest.mark.parametrize("function", [mixed, ow.trace(mixed), ow.trace(in_control_flow)])
def test_a_tape_follows_overrides(function):
    gradient = ow.grad(lambda x: function(x)["y"])
    assert float(gradient(100.0)) == float(ow.trace(gradient)(np.float32(100))) == -5


@pytest.mark.parametrize(
    ("name", "message"),
    [("CustomGradient-7", "'CustomGradient-7', which its file does not hold"), ("Mul", "not fit")],
)
def test_a_gradient_that_cannot_be_had_is_refused_by_name(name, message):
    def function(x):
        return raw.Round(x, _gradient_op_type=name)

    assert float(ow.trace(function)(np.float32(1.2))) == 1
    for gradient in (ow.grad(function), ow.trace(ow.grad(function)), ow.grad(ow.trace(function))):
        with pytest.raises(ow.Error, match=message):
            gradient(ops.constant(1.0))


def test_a_gradient_link_survives_inlining_and_freezing():
    spec = ow.TensorSpec([])
    with ow.Graph().as_default() as graph:
        name = graph.add_function(
            ow.trace(lambda x: x * x).get_concrete_function(spec),
            ow.trace(lambda x, grad: 7 * grad).get_concrete_function(spec, spec),
        )
        ops.identity(ow.apply(name, [ops.placeholder("float32", [], "x")]).outputs[0], "y")
    signature = ow.Model(graph).add_signature("f", {"x": "x:0"}, {"y": "y:0"})
    assert graph_slope(ow.edit.inline(graph)) == graph_slope(ow.freeze(signature)) == 7
