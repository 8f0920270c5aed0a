import numpy as np
import pytest

import opweave as ow
from opweave import ops


def saved(function, folder):
    ow.save_model({"serving_default": function}, folder / "model")
    return ow.load(folder / "model").signatures["serving_default"]


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        (["inputIds", None], ["inputIds", "attentionMask"]),
        (["A", "a"], ["A", "a"]),
        (["input-1/ids", "2nd one"], ["input-1/ids", "2nd one"]),
        (["same", "same"], ["same", "same_0"]),
    ],
)
def test_keys_are_spelled_as_the_user_spelled_them(tmp_path, names, keys):
    specs = [ow.TensorSpec([], name=name) for name in names]
    function = ow.trace(lambda x, attentionMask: {"Y": x - attentionMask}, input_signature=specs)
    assert saved(function, tmp_path)(**dict(zip(keys, [5.0, 2.0], strict=True))) == {"Y": 3}


def test_a_frozen_function_answers_to_its_keys():
    function = ow.trace(lambda inputIds: {"Y": inputIds * 2}).get_concrete_function(
        ow.TensorSpec([])
    )
    assert ow.Session(ow.freeze(function)).run("Y:0", {"inputIds:0": 2}) == 4


def test_a_signature_with_a_loop_keeps_its_effects_and_gradients(tmp_path):
    calls = ow.Variable(0)

    @ow.custom_gradient
    def steep(x):
        return ops.identity(x), lambda grad: grad * 10

    def serve(x):
        (y,) = ow.while_loop(lambda y: y < 5, lambda y: (y * 2,), (steep(x),))
        before = calls + 0
        calls.assign_add(1)
        return {"y": y, "calls": before}

    signature = saved(ow.trace(serve, input_signature=[ow.TensorSpec([])]), tmp_path)
    assert [signature(x=1.0) for _ in range(2)] == [{"y": 8, "calls": 0}, {"y": 8, "calls": 1}]
    graph = signature.model.graph
    x, y = graph[signature.inputs["x"]], graph[signature.outputs["y"]]
    (grad,) = ow.gradients(y, x)
    assert signature.model.session().run(grad, {x: np.float32(1)}) == 80
