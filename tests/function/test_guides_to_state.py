"""The idioms of TensorFlow's guides to variables and modules, written once for both libraries.

Those that opweave spells differently are at the end, with the advice that docs/tensorflow.md gives.
"""

import copy
import gc
import types
import weakref

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import refused

OURS = types.SimpleNamespace(
    function=ow.trace,
    **{x: getattr(ow, x) for x in ("Variable", "Module", "GradientTape", "TensorSpec", "device")},
    **{x: getattr(ops, x) for x in ("constant", "argmax", "reshape", "matmul", "zeros", "fill")},
    convert_to_tensor=ops.constant,
)
IDIOMS = []


def gives(expected):
    return lambda function: IDIOMS.append(pytest.param(function, expected, id=function.__name__))


@gives([[[1, 2]], [False, True], [5 + 4j], b"text"])
def variables_of_any_dtype(tf):
    values = tf.constant([[1.0, 2.0]]), [False, True], [5 + 4j], "text"
    return [tf.Variable(value) for value in values]


@gives([[2, 2], "float32", True])
def a_variable_describes_itself(tf):
    v = tf.Variable([[1.0, 2.0], [3.0, 4.0]])
    return [list(v.shape), v.dtype.name, "3., 4." in repr(v)]


@gives([[[1, 4], [3, 2]], [1, 0], [[1, 4, 3, 2]], [2, 2]])
def ops_read_a_variable_and_leave_it(tf):
    v = tf.Variable([[1.0, 4.0], [3.0, 2.0]])
    return [tf.convert_to_tensor(v), tf.argmax(v), tf.reshape(v, [1, 4]), list(v.shape)]


@gives([[1, 2], "float32"])
def assignment_keeps_the_dtype_and_refuses_another_shape(tf):
    v = tf.Variable([2.0, 3.0])
    v.assign([1, 2])
    with pytest.raises((ValueError, ow.Error)):
        v.assign([1.0, 2.0, 3.0])
    return [v, v.dtype.name]


@gives([[5, 6], [2, 3]])
def a_variable_made_from_another_is_a_copy(tf):
    a = tf.Variable([2.0, 3.0])
    b = tf.Variable(a)
    a.assign([5, 6])
    return [a, b]


@gives([[4, 6], [-3, -3]])
def updates_give_the_new_value(tf):
    v = tf.Variable([2.0, 3.0])
    return [v.assign_add([2, 3]).numpy(), v.assign_sub([7, 9]).numpy()]


@gives([[False, True]])
def variables_may_share_a_name(tf):
    return [tf.Variable([1, 2], name="twin") == tf.Variable([3, 2], name="twin")]


@gives([6, True])
def a_counter_is_not_trained(tf):
    w, step = tf.Variable(3.0), tf.Variable(1.0, trainable=False)
    with tf.GradientTape() as tape:
        y = w * w * step
    for_w, for_step = tape.gradient(y, [w, step])
    return [for_w, for_step is None]


@gives([True, [[11]]])
def a_variable_is_placed_on_a_device(tf):
    with tf.device("CPU:0"):
        v = tf.Variable([[1.0, 2.0]])
    return [v.device.endswith("CPU:0"), tf.matmul(v, tf.constant([[3.0], [4.0]]))]


@gives([True])
def a_variable_lives_as_long_as_its_references(tf):
    reference = weakref.ref(tf.Variable(1.0))
    gc.collect()
    return [reference() is None]


@gives([[9, 0, 7]])
def parts_are_assigned(tf):
    v = tf.Variable([1, 2, 3])
    v[1].assign(0)
    v.scatter_nd_update([[0], [2]], [9, 7])
    return [v]


def layers(tf):
    class Dense(tf.Module):
        def __init__(self, width, name=None):
            super().__init__(name=name)
            self.width, self.is_built = width, False

        @tf.Module.with_name_scope
        def __call__(self, x):
            if not self.is_built:
                self.w = tf.Variable(tf.fill([x.shape[-1], self.width], 0.5), name="w")
                with self.name_scope:
                    self.b = tf.Variable(tf.zeros([self.width]), name="b", trainable=False)
                self.is_built = True
            return tf.matmul(x, self.w) + self.b

    class TwoLayers(tf.Module):
        def __init__(self, name=None):
            super().__init__(name=name)
            self.first, self.rest = Dense(3), {"last": [Dense(1, name="head")]}

        def plain(self, x):
            return self.rest["last"][0](self.first(x))

        __call__ = tf.function(plain)

    return TwoLayers(), tf.constant([[2.0, 2.0]])


@gives([30, 1, 2, "simple"])
def a_module_collects_its_variables(tf):
    class Line(tf.Module):
        def __init__(self, name):
            super().__init__(name=name)
            self.slope, self.offset = tf.Variable(5.0), tf.Variable(5.0, trainable=False)

        def __call__(self, x):
            return self.slope * x + self.offset

    line = Line("simple")
    return [line(tf.constant(5.0)), len(line.trainable_variables), len(line.variables), line.name]


@gives([["dense", "head"], "two_layers"])
def a_module_collects_its_submodules(tf):
    model, _ = layers(tf)
    return [[module.name for module in model.submodules], model.name]


@gives([0, [[3]], [[3], [2, 3], [1], [3, 1]]])
def layers_wait_for_their_input_to_build(tf):
    model, x = layers(tf)
    return [len(model.variables), model.plain(x), [list(v.shape) for v in model.variables]]


@gives([[[3]], [[[3]]], 4])
def a_traced_module_builds_in_its_first_call(tf):
    model, x = layers(tf)
    return [model(x), model(x[None]), len(model.variables)]


@gives([[[2.4]]])
def a_module_is_trained(tf):
    model, x = layers(tf)
    with tf.GradientTape() as tape:
        y = model(x)
    last = model.trainable_variables[-1]
    last.assign_sub(0.05 * tape.gradient(y, last))
    return [np.round(np.float64(model(x).numpy()), 4)]


@gives([[[3]], [[0]]])
def a_module_is_copied(tf):
    model, x = layers(tf)
    model.plain(x)
    twin = copy.deepcopy(model)
    twin.first.w.assign(tf.zeros([2, 3]))
    return [model(x), twin(x)]


def results(idiom, library):
    return [np.asarray(x.numpy()).tolist() if hasattr(x, "numpy") else x for x in idiom(library)]


def as_lists(values):
    return [x.tolist() if isinstance(x, np.ndarray) else x for x in values]


@pytest.mark.parametrize(("idiom", "expected"), IDIOMS)
def test_it_works_here(idiom, expected):
    assert as_lists(results(idiom, OURS)) == expected


@pytest.mark.tensorflow
@pytest.mark.parametrize(("idiom", "expected"), IDIOMS)
def test_it_works_in_tensorflow(tf, idiom, expected):
    assert as_lists(results(idiom, tf)) == expected


def test_a_checkpoint_is_written_listed_and_restored(tmp_path):
    (model, x), (twin, _) = layers(OURS), layers(OURS)
    model(x)
    model.first.b.assign([1, 1, 1])
    ow.save_checkpoint({"model": model}, tmp_path / "ckpt")
    assert ow.load_checkpoint(tmp_path)["model/first/w/.ATTRIBUTES/VARIABLE_VALUE"].shape == (2, 3)
    with refused("called first", code=ow.Code.NOT_FOUND):
        ow.restore_checkpoint({"model": twin}, tmp_path)
    twin(x)
    ow.restore_checkpoint({"model": twin}, tmp_path)
    assert twin(x).numpy().tolist() == [[4.5]]


def test_a_variable_is_its_own_key_and_keeps_its_plain_name():
    model, x = layers(OURS)
    model(x)
    assert {v: v.name for v in model.variables}[model.first.w] == "w"


def test_a_modules_graph_is_drawn_with_its_scopes():
    model, x = layers(OURS)
    graph = model.__call__.get_concrete_function(x).graph
    assert "head/MatMul" in graph and "head" in ow.workbench.draw(graph).dot()


def test_a_constraint_is_an_assignment_after_the_step():
    v = ow.Variable([0.5, 2.0])
    assert v.assign(ops.clip_by_value(v.assign_sub([1, 0]), 0, 1)).numpy().tolist() == [0, 1]


def test_placement_is_logged_by_a_context(capsys, caplog):
    caplog.set_level("INFO")
    config = ow.protos.ConfigProto(log_device_placement=True)
    with ow.Context(config) as context, context.as_default():
        ow.Variable(1.0)
    assert "VarHandleOp" in "".join(capsys.readouterr()) + caplog.text
