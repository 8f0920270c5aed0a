import collections
import dataclasses

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import refused

ONE, TWO = np.float32(1), np.float32(2)
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Box:
    corner: Point
    label: str


def argument_names(concrete):
    signature = concrete.function_def.signature
    return [
        [argument.name for argument in group]
        for group in (signature.input_arg, signature.output_arg)
    ]


def test_arguments_and_results_nest():
    @ow.trace
    def move(box, steps):
        return {"moved": Point(box.corner.x + steps[0], box.corner.y + steps[1]["dy"]), "no": None}

    arguments = Box(Point(ONE, TWO), "a"), [ONE, {"dy": TWO}]
    result = move(*arguments)
    assert (type(result["moved"]), float(result["moved"].y), result["no"]) == (Point, 4, None)
    inputs, outputs = argument_names(move.get_concrete_function(*arguments))
    assert inputs == ["box_corner_x", "box_corner_y", "steps_0", "steps_1_dy"]
    assert outputs == ["moved_x", "moved_y"]


def test_any_spelling_of_a_call_shares_one_trace():
    @ow.trace
    def scale(x, factor=TWO, *rest, bias=0.0, **more):
        return x * factor + bias + sum(rest) + sum(more.values())

    assert [
        float(y) for y in (scale(ONE), scale(factor=ONE, x=TWO), scale(ONE, TWO, bias=0.0))
    ] == [2, 2, 2]
    assert scale.trace_count == 1
    assert float(scale(ONE, ONE, ONE, extra=TWO)) == 4
    with pytest.raises(TypeError, match="'x'"):
        scale()


def test_each_instance_has_its_own_traces():
    @dataclasses.dataclass
    class Scaler:
        factor: float

        @ow.trace(input_signature=[ow.TensorSpec([])])
        def apply(self, x):
            return x * self.factor

    assert [float(Scaler(factor).apply(2.0)) for factor in (1.0, 3.0)] == [2, 6]
    assert argument_names(Scaler(1.0).apply.get_concrete_function())[0] == ["x"]


def test_an_input_signature_serves_every_size_with_one_trace():
    total = ow.trace(lambda x: ops.reduce_sum(x), input_signature=[ow.TensorSpec([None])])
    assert [float(total([1, 2])), float(total(x=np.ones(5)))] == [3, 5]
    assert total.trace_count == 1
    with refused("argument x", "float32[?]", "float32[1, 1]"):
        total([[1.0]])


def test_a_concrete_function_checks_its_arguments():
    power = ow.trace(lambda x, n: x**n).get_concrete_function(ow.TensorSpec([], name="base"), 2)
    assert [float(power(3.0)), float(power(n=2, x=4.0))] == [9, 16]
    assert (power.inputs, power.outputs) == (
        [ow.TensorSpec([], name="base")],
        [ow.TensorSpec([], name="output")],
    )
    for arguments, mention in (
        ((3.0, 3), "traced for 2"),
        ((), "missing"),
        ((ops.constant(1),), "int32"),
    ):
        with refused(mention):
            power(*arguments)


def test_in_a_graph_a_call_is_one_node_with_known_shapes(graph):
    double = ow.trace(lambda x: ops.concat([x, x], 1))
    x = ops.placeholder("float32", [None, 2])
    y = double(double(x))
    assert (y.op.type, y.shape, len(graph.library)) == ("PartitionedCall", [None, 8], 2)


def test_captures_pass_through_any_depth(graph):
    outer, array = ops.placeholder("float32", []), np.float32(10)
    with ow.Context().as_default():
        eager = ops.constant(100.0)

    @ow.trace
    def first(x):
        second = ow.trace(lambda y: ow.trace(lambda: outer + array + eager + x + y)())
        return second(x * 2)

    assert ow.Session(graph).run(first(ops.constant(1000.0)), {outer: 1}) == 3111


def test_an_eager_value_is_a_constant_of_the_function():
    weights = ops.constant([1.0, 2.0])
    concrete = ow.trace(lambda x: x * weights).get_concrete_function(ow.TensorSpec([2]))
    assert (concrete.captures, argument_names(concrete)[0]) == ([], ["x"])


def test_effects_run_in_program_order_whether_or_not_they_are_returned():
    total = ow.Variable(1.0)
    double = ow.trace(lambda: total.assign(total * 2))

    @ow.trace
    def program(x):
        before = total.read_value()
        total.assign_add(x)
        double()
        middle = total.read_value()
        total.assign_sub(1.0)
        return before, middle

    for start in (1, 3, 7, 15, 31):  # The later runs use a plan that is specialised.
        assert [float(x) for x in (*program(ONE), total)] == [start, 2 * start + 2, 2 * start + 1]
    assert program.get_concrete_function(ONE).variables == [total]


def test_a_tensor_cannot_outlive_its_trace():
    kept = []

    @ow.trace
    def leak(x):
        kept.append(x * 2)

    leak(ONE)
    for use in (lambda: kept[0] + 1, lambda: ow.trace(lambda: kept[0] + 1)()):
        with refused("'leak'", "outside that trace"):
            use()


def test_unconverted_control_flow_on_a_tensor_names_the_line_and_the_remedy():
    @ow.trace(autograph=False)
    def branch(x):
        return x if x > 0 else -x

    line = branch.python_function.__code__.co_firstlineno + 2
    with refused(f"test_trace.py:{line}", "opweave.cond"):
        branch(ONE)


def test_a_failure_at_run_time_names_the_line_that_built_the_node():
    lookup = ow.trace(lambda index: ops.gather([1.0], index))
    for _ in range(40):  # The same holds once the plan is generated code.
        with refused("Gather", "test_trace.py:"):
            lookup(np.int32(3))
        assert float(lookup(np.int32(0))) == 1


def test_recursion_and_results_that_are_no_tensors_are_refused():
    again = ow.trace(lambda x: again(x))
    with refused("calls itself"):
        again(ONE)
    with refused("result of"):
        ow.trace(lambda: object())()


def test_a_result_does_not_change_with_the_array_that_was_passed():
    array = np.ones(2, np.float32)
    result = ow.trace(lambda x: x)(array)
    array[0] = 5
    assert result.numpy().tolist() == [1, 1]
