"""Signatures under a tape and inside a trace."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.ops import raw


@pytest.fixture
def signature(tmp_path):
    weights, calls = ow.Variable([2.0, 3.0]), ow.Variable(0)

    @ow.trace(input_signature=[ow.TensorSpec([2])])
    def serve(x):
        return {"y": x * x * weights, "calls": calls.assign_add(1)}

    ow.save_model({"serving_default": serve}, tmp_path / "model")
    return ow.load(tmp_path / "model").signatures["serving_default"]


def test_a_gradient_passes_through_a_signature(signature):
    def loss(x):
        return ops.reduce_sum(signature(x=x * 2)["y"] + x)

    x = ops.constant([1.0, 2.0])
    for gradient in (ow.grad(loss), ow.trace(ow.grad(loss)), ow.grad(ow.trace(loss))):
        assert gradient(x).numpy().tolist() == [17, 49]
    plain = signature(x=x)
    assert isinstance(plain["y"], np.ndarray) and plain["calls"] == 4  # They share one state.


def test_a_signature_takes_variables_and_lists_of_tensors(signature):
    v = ow.Variable([1.0, 2.0])
    with ow.GradientTape() as tape:
        y = signature(v)["y"] + signature([v[0], 5])["y"]
        assert isinstance(signature(np.float32([1, 2]))["y"], ow.Tensor)  # It has weights.
        with pytest.raises(ow.ShapeError, match="cannot feed"):
            signature(v[:1])
    assert tape.gradient(y, v).numpy().tolist() == [8, 12]
    with ow.GradientTape(watch_accessed_variables=False):
        assert isinstance(signature(np.float32([1, 2]))["y"], np.ndarray)


def test_a_trace_that_calls_a_signature_can_be_saved(signature, tmp_path):
    outer = ow.trace(lambda x: {"z": signature(x)["y"] + 1}, input_signature=[ow.TensorSpec([2])])
    ow.save_model({"f": outer}, tmp_path / "outer")
    assert ow.load(tmp_path / "outer").signatures["f"]([1, 1])["z"].tolist() == [3, 4]


def test_a_signature_with_ref_variables_and_switches():
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [], "x")
        w = raw.VariableV2(shape=[], dtype="float32")
        start = raw.Assign(w, 3.0)
        low, high = raw.Switch(x, x > 0)
        y = raw.Merge([-low, high * high]).output * w
    model = ow.Model(graph)
    model.shared_session().run(start)
    signature = model.add_signature("f", {"x": x}, {"y": y})
    gradient = ow.grad(lambda x: signature(x)["y"])
    for function in (ow.trace(gradient), gradient):
        assert [float(function(ops.constant(x))) for x in (2.0, -2.0)] == [12, -3]


def test_a_loaded_signature_gains_no_right_to_files(tmp_path):
    (tmp_path / "number").write_text("2")

    @ow.trace(input_signature=[ow.TensorSpec([])])
    def scaled(x):
        return x * raw.StringToNumber(raw.ReadFile(str(tmp_path / "number")))

    ow.save_model({"f": scaled}, tmp_path / "model")
    signature = ow.load(tmp_path / "model").signatures["f"]
    with pytest.raises(ow.PermissionDeniedError, match="ReadFile"):
        ow.grad(lambda x: signature(x)["output_0"])(1.0)
