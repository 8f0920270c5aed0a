"""Sound calls of the public API, with each argument in turn replaced by something else."""

import inspect
from types import SimpleNamespace

import numpy as np
import pytest

import opweave as ow
from fuzz.verdict import succeeds_or_is_refused
from opweave import ops
from support.graphs import refused

WRONG = [None, -3, 1.5, "text", b"\xff", ["text"], [None], {"text": 1}, object()]
_X = np.ones((2, 2), np.float32)
_IMAGE = np.ones((1, 2, 2, 1), np.float32)


def things():
    """Fresh objects to call and to pass."""
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [2, 2], name="x")
        y = ops.negative(x, name="y")
    model = ow.Model(graph)
    model.add_signature("serving_default", {"x": x}, {"y": y})
    traced = ow.trace(lambda a: a * 2)
    return SimpleNamespace(
        graph=graph, x=x, y=y, model=model, traced=traced, session=ow.Session(graph), feeds={x: _X}
    )


def _entering(manager):
    def enter(argument):
        with manager(argument):
            ops.constant(1)

    return enter


def _tape_gradient(target, sources, output_gradients=None, unconnected_gradients="none"):
    with ow.GradientTape() as tape:
        tape.watch(sources)
    return tape.gradient(target, sources, output_gradients, unconnected_gradients)


def _trace_and_call(function, input_signature=None, jit_compile=False):
    return ow.trace(function, input_signature=input_signature, jit_compile=jit_compile)(_X)


def _differentiate(function, argnums=0, has_aux=False):
    return ow.value_and_grad(function, argnums, has_aux=has_aux)(_X)


def _session(graph, config=None, backend="auto", optimize=True, allow_read=(), allow_write=()):
    """Without `target`, which names other machines."""
    files = {"allow_read": allow_read, "allow_write": allow_write}
    return ow.Session(graph, config, backend=backend, optimize=optimize, **files)


def _first(*arguments):
    return arguments[0]


# Each gives a function, and the arguments that it needs. Its optional ones are tried too.
CALLS = {
    "Session": lambda t: (_session, ow.load("model.pb").graph),
    "Session.run": lambda t: (t.session.run, t.y, t.feeds),
    "Session.explain": lambda t: (t.session.explain, t.y, t.feeds),
    "Session.extend": lambda t: (t.session.extend, b""),
    "Session.make_callable": lambda t: (t.session.make_callable, t.y, [t.x]),
    "Session.partial_run_setup": lambda t: (t.session.partial_run_setup, t.y, [t.x]),
    "Session.partial_run": lambda t: (
        t.session.partial_run,
        t.session.partial_run_setup(t.y, [t.x]),
        t.y,
        t.feeds,
    ),
    "Graph[]": lambda t: (t.graph.__getitem__, "y"),
    "in Graph": lambda t: (t.graph.__contains__, "y"),
    "Graph.add_function": lambda t: (t.graph.add_function, t.traced.get_concrete_function(_X)),
    "Graph.create_op": lambda t: (t.graph.create_op, "Neg", [t.x]),
    "Graph.import_graph_def": lambda t: (ow.Graph().import_graph_def, t.graph.as_graph_def()),
    "Graph.control_dependencies": lambda t: (_entering(t.graph.control_dependencies), [t.x]),
    "Graph.device": lambda t: (_entering(t.graph.device), "CPU:0"),
    "Graph.name_scope": lambda t: (_entering(t.graph.name_scope), "scope"),
    "FunctionLibrary.get_op_def": lambda t: (t.graph.library.get_op_def, "Neg"),
    "Operation.add_control_input": lambda t: (t.y.op.add_control_input, t.x.op),
    "Operation.colocate_with": lambda t: (t.y.op.colocate_with, t.x.op),
    "Operation.get_attr": lambda t: (t.y.op.get_attr, "T"),
    "Operation.input_length": lambda t: (t.y.op.input_length, "x"),
    "Operation.set_attr": lambda t: (t.y.op.set_attr, "_note", 1),
    "Operation.set_control_inputs": lambda t: (t.y.op.set_control_inputs, []),
    "Operation.set_device": lambda t: (t.y.op.set_device, "CPU:0"),
    "Operation.update_input": lambda t: (t.y.op.update_input, 0, t.x),
    "Tensor[]": lambda t: (t.x.__getitem__, 0),
    "Tensor +": lambda t: (t.x.__add__, 1),
    "Tensor @": lambda t: (ops.constant(_X).__matmul__, _X),
    "Tensor.set_shape": lambda t: (t.x.set_shape, [2, 2]),
    "TensorShape": lambda t: (ow.TensorShape, [1]),
    "TensorSpec": lambda t: (ow.TensorSpec, [1]),
    "Variable": lambda t: (ow.Variable, _X),
    "Variable.assign_add": lambda t: (ow.Variable(_X).assign_add, _X),
    "Context": lambda t: (ow.Context,),
    "Function": lambda t: (ow.Function, t.traced.get_concrete_function(_X)),
    "Function.from_graph": lambda t: (ow.Function.from_graph, t.graph, "f", [t.x], [t.y]),
    "FunctionRef": lambda t: (ow.FunctionRef, "f"),
    "ConcreteFunction()": lambda t: (lambda a: t.traced.get_concrete_function(_X)(a), _X),
    "GradientTape.gradient": lambda t: (_tape_gradient, ops.constant(1.0), ops.constant(1.0)),
    "Model": lambda t: (ow.Model, t.graph),
    "Model.add_signature": lambda t: (t.model.add_signature, "s", {"x": t.x}, {"y": t.y}),
    "Model.with_graph": lambda t: (t.model.with_graph, t.graph),
    "Signature()": lambda t: (lambda x: t.model.signatures["serving_default"](x=x), _X),
    "apply": lambda t: (ow.apply, "Neg", [_X]),
    "as_dtype": lambda t: (ow.as_dtype, "int32"),
    "cond": lambda t: (ow.cond, True, float, float),
    "device": lambda t: (_entering(ow.device), "CPU:0"),
    "freeze": lambda t: (ow.freeze, t.traced.get_concrete_function(_X)),
    "from_dlpack": lambda t: (ow.from_dlpack, _X),
    "get_op_def": lambda t: (ow.get_op_def, "Neg"),
    "gradients": lambda t: (ow.gradients, t.y, t.x),
    "infer_shapes": lambda t: (ow.infer_shapes, "Neg", [[2]], {"T": "float32"}),
    "edit.inline": lambda t: (ow.edit.inline, t.graph),
    "edit.apply_rewrites": lambda t: (ow.edit.apply_rewrites, t.graph, []),
    "edit.bind": lambda t: (ow.edit.bind, t.graph, {"x": _X}),
    "edit.cut": lambda t: (ow.edit.cut, t.graph, ["x"], ["y"]),
    "edit.known_value": lambda t: (ow.edit.known_value, t.x),
    "edit.prune": lambda t: (ow.edit.prune, t.graph, ["y"]),
    "edit.rename": lambda t: (ow.edit.rename, t.graph, {"y": "z"}),
    "edit.replace": lambda t: (ow.edit.replace, t.graph, {}),
    "edit.resize_inputs": lambda t: (ow.edit.resize_inputs, t.graph, {"x": [1, 2]}),
    "load": lambda t: (ow.load, "model.pb"),
    "load_checkpoint": lambda t: (ow.load_checkpoint, "weights"),
    "save": lambda t: (ow.save, t.graph, "copy.pb"),
    "save_checkpoint": lambda t: (ow.save_checkpoint, {"w": _X}, "copy"),
    "save_model": lambda t: (ow.save_model, t.model, "folder"),
    "scan": lambda t: (ow.scan, _first, _X),
    "switch_case": lambda t: (ow.switch_case, 0, [float]),
    "trace": lambda t: (_trace_and_call, _first),
    "value_and_grad": lambda t: (_differentiate, ops.reduce_sum),
    "while_loop": lambda t: (ow.while_loop, lambda i: False, lambda i: [i], [0]),
    "ops.add_n": lambda t: (ops.add_n, [_X]),
    "ops.concat": lambda t: (ops.concat, [_X, _X], 0),
    "ops.constant": lambda t: (ops.constant, 1),
    "ops.conv2d": lambda t: (ops.conv2d, _IMAGE, _IMAGE[:, :1, :1], 1, "SAME"),
    "ops.einsum": lambda t: (lambda equation: ops.einsum(equation, _X), "ab->a"),
    "ops.pad": lambda t: (ops.pad, _X, [[0, 1], [1, 0]]),
    "ops.random_uniform": lambda t: (ops.random_uniform, [2]),
    "ops.softmax": lambda t: (ops.softmax, _X),
    "ops.unstack": lambda t: (ops.unstack, _X),
    "workbench.check": lambda t: (ow.workbench.check, t.graph),
    "workbench.convert": lambda t: (ow.workbench.convert, t.graph, "copy.pbtxt"),
    "workbench.diff": lambda t: (ow.workbench.diff, t.graph, t.graph),
    "workbench.diff_values": lambda t: (ow.workbench.diff_values, t.graph, t.graph),
    "workbench.draw": lambda t: (ow.workbench.draw, t.graph),
    "workbench.find": lambda t: (ow.workbench.find, t.graph),
    "workbench.freeze": lambda t: (ow.workbench.freeze, t.graph),
    "workbench.optimize": lambda t: (ow.workbench.optimize, t.graph),
    "workbench.run": lambda t: (ow.workbench.run, t.graph, {"x": _X}),
    "workbench.sample_inputs": lambda t: (ow.workbench.sample_inputs, t.graph),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # Most of the time would go to it.
    ow.save(things().graph, "model.pb")
    ow.save_checkpoint({"w": _X}, "weights")


def _call(label, **changes):
    function, *arguments = CALLS[label](things())
    bound = inspect.signature(function).bind(*arguments)
    bound.apply_defaults()
    bound.arguments.update(changes)
    function(*bound.args, **bound.kwargs)
    return [name for name in bound.arguments if not name.startswith("_")]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("label", CALLS)
def test_a_wrong_argument_gives_no_bare_error(label):
    for name in _call(label):
        for value in WRONG:
            with succeeds_or_is_refused():
                _call(label, **{name: value})


@pytest.mark.parametrize(
    ("label", "changes", "message"),
    [
        ("Session.make_callable", {"feed_list": 3}, "needs a list for 'feed_list', not 3"),
        ("Graph.import_graph_def", {"prefix": None}, "needs a string for 'prefix', not None"),
        ("cond", {"true_fn": 1.5}, "cond needs a function for 'true_fn', not 1.5"),
        ("switch_case", {"branch_fns": [1]}, "a list in which each item is a function"),
        ("apply", {"attrs": 3}, "needs a dict"),
    ],
)
def test_the_refusal_names_the_argument_and_what_it_should_be(label, changes, message):
    with refused(message):
        _call(label, **changes)


def test_a_failure_of_the_users_own_function_stays_what_it_is():
    with pytest.raises(KeyError):
        ow.cond(True, lambda: {}["mine"], float)
    with pytest.raises(KeyError):  # Nor is a numpy integer blamed for it.
        ow.while_loop(lambda i: {}["mine"], lambda i: i, [0], maximum_iterations=np.int64(2))
    with pytest.raises(KeyError):
        ow.switch_case(0, {np.int32(0): lambda: {}["mine"]})
