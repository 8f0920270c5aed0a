"""The back end, its switches and jit_compile."""

import subprocess
import sys

import numpy as np
import pytest

import opweave as ow
from opweave import ops

pytestmark = pytest.mark.xla
X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


def mixed():
    x = ops.placeholder("float32", [None, 3])
    text = ops.raw.AsString(ops.tanh(x) + 1)
    return x, ops.exp(ops.raw.StringToNumber(text)) * 2


def test_leaves_the_rest_to_numpy_and_says_why(graph, declined):
    x, y = mixed()
    session = ow.Session(graph, backend="xla")
    np.testing.assert_allclose(session.run(y, {x: X}), np.exp(np.tanh(X) + 1) * 2, rtol=1e-5)
    text = session.explain(y, {x: X})
    assert text.count("xla: 2 operations") == 2
    assert "no XLA code for AsString" in text
    assert not declined


@pytest.mark.parametrize(("level", "is_on"), [("ON_1", True), ("ON_2", True), ("OFF", False)])
def test_global_jit_level(graph, level, is_on):
    x, y = mixed()
    config = ow.protos.ConfigProto(graph_options={"optimizer_options": {"global_jit_level": level}})
    assert ("xla:" in ow.Session(graph, config).explain(y, {x: X})) == is_on


def test_min_cluster_size(graph):
    x, y = mixed()
    text = ow.Session(graph, backend=ow.xla.Options(min_cluster_size=3)).explain(y, {x: X})
    assert "xla:" not in text
    assert "min_cluster_size" in text


def test_lazy_compilation_waits_for_the_third_run(graph, monkeypatch):
    from opweave.backends.xla.region import CompiledGroup

    x, calls = ops.placeholder("float32", [2, 3]), []
    y = ops.tanh(x)
    monkeypatch.setattr(CompiledGroup, "run", lambda *_: calls.append(1))
    session = ow.Session(graph, backend=ow.xla.Options(lazy=True))
    assert [(session.run(y, {x: X}), len(calls))[1] for _ in range(3)] == [0, 0, 1]


def test_folding_is_an_option(graph):
    y = ops.tanh(ops.constant(np.ones(100, np.float32)))
    assert "xla:" not in ow.Session(graph, backend="xla").explain(y)
    assert "xla:" in ow.Session(graph, backend=ow.xla.Options(fold_constants=False)).explain(y)


@pytest.mark.parametrize("bad", [{"precision": "low"}, {"min_cluster_size": 0}, {"lazy": "yes"}])
def test_bad_options_are_refused(bad):
    with pytest.raises(ow.InvalidArgumentError, match=next(iter(bad))):
        ow.xla.Options(**bad)


def test_keeps_64_bits_without_changing_jax(jax, declined):
    result = ow.trace(lambda x: x + 1, jit_compile=True)(np.array([1 << 40]))
    assert np.asarray(result).tolist() == [(1 << 40) + 1]
    assert not jax.config.jax_enable_x64
    assert not declined


def test_dividing_by_a_constant_is_exact():
    x = np.arange(1, 100, dtype=np.float32) * 41
    result = ow.trace(lambda x: x // 41.0, jit_compile=True)(x)
    np.testing.assert_array_equal(result, np.arange(1, 100))


def test_jit_compile_refuses_a_node_by_name():
    function = ow.trace(lambda x: ops.raw.AsString(x, name="words"), jit_compile=True)
    assert function.get_concrete_function(X).function_def.attr["_XlaMustCompile"].b
    for call in (function, ow.trace(lambda x: function(x + 1))):
        with pytest.raises(ow.InvalidArgumentError, match=r"words' ?:? must be compiled"):
            call(X)


def test_an_input_may_decide_a_shape(declined):
    function = ow.trace(lambda x, shape: ops.reshape(x * 2, shape), jit_compile=True)
    for shape in ([3, 2], [6, 1]):
        np.testing.assert_array_equal(function(X, np.array(shape)), X.reshape(shape) * 2)
    assert not declined


def test_loops_branches_and_variables_compile_together(declined):
    total = ow.Variable(np.zeros(3, np.float32))

    @ow.trace(jit_compile=True)
    def accumulate(rows):
        def step(i):
            total.assign_add(ow.cond(i > 0, lambda: rows[i] * 10, lambda: rows[i]))
            return (i + 1,)

        ow.while_loop(lambda i: i < 2, step, (0,))
        return total * 1

    accumulate(X)
    np.testing.assert_array_equal(accumulate(X), 2 * (X[0] + 10 * X[1]))
    assert not declined


def test_a_bad_index_is_reported_and_earlier_updates_happen_once():
    calls = ow.Variable(0)

    @ow.trace(jit_compile=True)
    def pick(x, index):
        calls.assign_add(1)
        return ops.gather(x, index + calls * 0)

    np.testing.assert_array_equal(pick(X, np.int32(1)), X[1])
    with pytest.raises(ow.InvalidArgumentError, match="is not in"):
        pick(X, np.int32(-1))
    assert np.asarray(calls.read_value()) == 2


def test_an_assigned_feed_is_copied():
    kept = ow.Variable(np.zeros(4096, np.float32))
    value = np.ones(4096, np.float32)
    ow.trace(lambda x: (kept.assign(x), None)[1], jit_compile=True)(value)
    value[:] = 5
    assert np.asarray(kept.read_value()).max() == 1


def test_the_gradient_of_a_loop_compiles(declined):
    def cubed(x):
        return ow.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * x), (0, x))[1]

    slope = ow.trace(ow.grad(lambda x: ops.reduce_sum(cubed(x))), jit_compile=True)
    np.testing.assert_allclose(slope(X), 3 * X * X)
    assert not declined


WITHOUT_JAX = """
import sys
sys.modules["jax"] = None
import opweave as ow

config = ow.protos.ConfigProto(graph_options={"optimizer_options": {"global_jit_level": "ON_1"}})
model = ow.load(".")
signature = model.signatures["serving_default"]
print(model.session(config).run(signature.outputs["output_0"], {signature.inputs["x"]: 2.0}))
for request in (lambda: model.session(backend="xla"), lambda: ow.trace(abs, jit_compile=True)):
    try:
        request()
    except ow.UnimplementedError as error:
        print("[xla]" in error.hint)
"""


def test_without_jax_a_file_runs_and_a_request_is_refused(tmp_path):
    spec = ow.TensorSpec([], "float32")
    square = ow.trace(lambda x: x * x, input_signature=[spec], jit_compile=True)
    ow.save_model({"serving_default": square}, tmp_path)
    command = [sys.executable, "-c", WITHOUT_JAX]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=60)
    assert printed.split() == ["4.0", "True", "True"]


def test_constants_are_not_regrouped(graph):
    x = ops.placeholder("float32", [3])
    results = [(1.0 - x) + 2e-8, (x * 1e30) * 1e-30, ops.raw.Reciprocal(ops.raw.Reciprocal(x))]
    feeds = {x: [1, 1e30, 7]}
    plain = ow.Session(graph, optimize=False).run(results, feeds)
    np.testing.assert_array_equal(ow.Session(graph, backend="xla").run(results, feeds), plain)
