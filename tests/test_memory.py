"""What is dropped frees its memory at once, with no help from automatic collection."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.graph import memory

SIZE = 2 << 20
X = np.ones((1, 512), "f")


def weights():
    return np.full((512, SIZE // 2048), 0.5, "f")


def heat(run):
    for _ in range(4):
        run()


def graph_with_weights():
    with ow.Graph().as_default() as graph:
        ops.tanh(ops.placeholder("float32", X.shape, name="x") @ weights(), name="y")
    return graph


def a_session(backend, folder):
    session = ow.Session(graph_with_weights(), backend=backend)
    heat(lambda: session.run("y:0", {"x:0": X}))
    return session


def a_model(backend, folder):
    model = ow.Model(graph_with_weights())
    signature = model.add_signature("f", {"x": "x:0"}, {"y": "y:0"})
    heat(lambda: signature(X))
    return model


def a_signature(backend, folder):
    signature = a_model(backend, folder).signatures["f"]
    assert signature(X)["y"][0, 0] == 1
    return signature


def a_saved_models_session(backend, folder):
    w = ow.Variable(weights())
    function = ow.trace(lambda x: {"y": ops.tanh(x @ (w * 2))}).get_concrete_function(X)
    ow.save_model({"f": function}, folder)
    model = ow.load(folder)
    session, signature = model.session(backend=backend), model.signatures["f"]
    heat(lambda: session.run(signature.outputs, {signature.inputs["x"]: X}))
    return session


def a_trace_of_constants(backend, folder):
    function = ow.trace(lambda x: ops.tanh(x @ (ops.constant(weights()) * 2)))
    heat(lambda: function(X))
    return function


def a_trace_of_variables(backend, folder):
    w = ow.Variable(weights())
    function = ow.trace(lambda x: ops.tanh(x @ w))
    heat(lambda: function(X))
    return function


def a_context(backend, folder):
    context = ow.Context(backend=backend)
    with context.as_default():
        w = ow.Variable(weights())
        function = ow.trace(lambda x: ops.tanh(x @ w))
        heat(lambda: function(X))
    return context, function


@pytest.fixture
def no_automatic_collection(monkeypatch):
    monkeypatch.setattr(memory, "_MIN_BYTES", SIZE // 2)
    monkeypatch.setattr(memory, "_BYTES_PER_BLOCK", 0)
    gc.disable()
    gc.freeze()  # Other tests' objects would slow each collection.
    yield
    gc.unfreeze()
    gc.enable()


def array_bytes():
    return sum(x.size for x in tracemalloc.take_snapshot().traces if x.size >= SIZE // 2)


@pytest.mark.parametrize(
    ("make", "backend"),
    [
        *[(x, "auto") for x in (a_model, a_signature, a_trace_of_constants, a_trace_of_variables)],
        *[
            (x, y)
            for x in (a_session, a_saved_models_session, a_context)
            for y in ("numpy", "native")
        ],
    ],
)
def test_dropping_frees_the_weights(make, backend, tmp_path, no_automatic_collection):
    make(backend, tmp_path / "warm")
    tracemalloc.start()
    try:
        owner = make(backend, tmp_path / "model")
        assert array_bytes() >= SIZE
        del owner
        assert array_bytes() == 0
    finally:
        tracemalloc.stop()


def test_dropping_a_loaded_model_frees_its_graph(tmp_path, no_automatic_collection):
    ow.save(graph_with_weights(), tmp_path / "model.pb")
    model = ow.load(tmp_path / "model.pb")
    graph = weakref.ref(model.graph)
    del model
    assert graph() is None


def test_small_things_cause_no_collection(monkeypatch):
    collections = []
    monkeypatch.setattr(memory, "_dropped_bytes", 0)
    monkeypatch.setattr(gc, "collect", lambda: collections.append(1))
    for _ in range(20):
        ow.trace(lambda x: x + 1)(X)
    assert not collections
