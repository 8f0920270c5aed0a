import gc
import weakref

import numpy as np
import pytest

import opweave as ow
from opweave import ops

pytestmark = pytest.mark.filterwarnings("ignore:.*keeps being traced")


def test_variables_of_one_kind_share_a_trace():
    update = ow.trace(lambda v, g: v.assign_sub(g))
    variables = [ow.Variable(float(i)) for i in range(80)]
    for variable in variables * 4:
        update(variable, np.float32(1))
    assert update.trace_count == 1 and list(map(float, variables)) == list(range(-4, 76))
    update(ow.Variable(1.0, trainable=False), np.float32(1))
    assert "non-trainable" in update.retrace_reasons[0]


def programs(outer, slots):
    def mix(a, b):
        a.assign_add(1)
        outer.assign(outer * 2)
        return a * b + outer

    def gradient(a, b):
        with ow.GradientTape() as tape:
            y = a * a * b * outer
        return sum(tape.gradient(y, [a, b]))

    def in_a_loop(a, b):
        return ow.while_loop(
            lambda i, y: i < 2, lambda i, y: (i + 1, y + gradient(a, b)), (0, 0.0)
        )[1]

    inner = ow.trace(lambda v: v * slots[v])
    return [
        mix,
        gradient,
        in_a_loop,
        lambda a, b: ow.trace(gradient)(b, a),
        lambda a, b: a * slots[a] + b,
        lambda a, b: inner(a) + b,
        lambda a, b: a * 0 if a is outer else a + b,
        lambda a, b: a * 0 if a.name == "outer" else a + b,
        lambda a, b: a * (id(b) == id(outer)).real,
    ]


@pytest.mark.parametrize("index", range(9))
def test_aliases_and_identity_keep_their_meaning(index):
    def results(run):
        a, b, outer = ow.Variable(2.0), ow.Variable(3.0), ow.Variable(0.5, name="outer")
        function = run(programs(outer, {a: 10.0, b: 20.0, outer: 30.0})[index])
        pairs = [(a, b), (b, a), (a, a), (outer, a), (b, outer), (outer, outer)]
        return [float(function(*pair)) for pair in pairs * 4]

    np.testing.assert_allclose(results(ow.trace), results(lambda f: f), rtol=1e-6)


def test_a_tape_outside_gives_each_argument_its_gradient():
    square = ow.trace(lambda v: v * v)
    variables = [ow.Variable(1.0), ow.Variable(4.0)]
    with ow.GradientTape() as tape:
        y = sum(map(square, variables))
    assert list(map(float, tape.gradient(y, variables))) == [2, 8] and square.trace_count == 1


def test_a_concrete_function_captures_its_variable():
    variable, double = ow.Variable(2.0), ow.trace(lambda v: 2 * v)
    double(variable)
    concrete = double.get_concrete_function(variable)
    assert float(concrete()) == 4 and concrete.variables[0] is variable


def test_an_argument_that_is_kept_stays_usable():
    kept, variable = [], ow.Variable(1.0)
    ow.trace(lambda v: kept.append(v))(variable)
    kept[0].assign(3)
    assert float(variable) == 3 and {variable: 1}[kept[0]] == 1


def test_a_shared_trace_keeps_no_value_alive():
    total, variable = ow.trace(lambda v: ops.reduce_sum(v[1:])), ow.Variable(np.ones(9))
    for _ in range(5):
        total(variable)
    value = weakref.ref(variable.handle.array.item().value)
    del variable
    for _ in range(2):  # The first frees the Variable, and the second its plan.
        gc.collect()
    assert value() is None
    assert float(total(ow.Variable(np.full(9, 2.0)))) == 16 and total.trace_count == 1
