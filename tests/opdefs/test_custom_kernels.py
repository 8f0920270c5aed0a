import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.eager import new_op, private_registries, running, value
from support.graphs import feed, graph_def, node, refused


@pytest.fixture(autouse=True)
def registries():
    with private_registries():
        yield


def generic_op():
    return new_op(inputs=["x: T"], outputs=["y: T"], attrs=["T: type"])


def giving(number):
    return lambda x: np.full_like(x, number)


def test_the_fitting_kernel_of_the_highest_priority_runs():
    name = generic_op()
    ow.register_kernel(name, constraints={"T": ["float32", "int32"]}, priority=2)(giving(1))
    ow.register_kernel(name, constraints={"T": "int32"}, priority=5)(giving(2))
    ow.register_kernel(name, constraints={"T": ["float32", "int64"]})(giving(3))
    ow.register_kernel(name, device_type="TOY", host_memory=["x"], priority=9)(giving(4))
    op = getattr(ops.raw, name)
    assert [value(op(np.zeros((), x))) for x in ("float32", "int32", "int64")] == [1, 2, 3]
    with refused(name, "on CPU", "int64", code=ow.Code.NOT_FOUND):
        op(np.float64(0))
    assert [(x.device_type, x.priority, x.host_memory) for x in ow.list_kernels(name)] == [
        ("TOY", 9, ("x",)),
        *[("CPU", priority, ()) for priority in (5, 2, 0)],
    ]
    assert ow.list_kernels(name)[1].constraints == {"T": ("int32",)}
    with ow.Graph().as_default() as graph:
        assert ow.Session(graph).run([op(0.0), op(0)]) == [1, 2]
        with ow.device("CPU:0"), refused(name, "no kernel for CPU"):
            ow.Session(graph).run(op(np.float64(0)))


@pytest.mark.parametrize(
    "options",
    [
        {"constraints": {"U": "float32"}},
        {"constraints": {"T": "floot"}},
        {"host_memory": ["z"]},
        {"device_type": "cpu"},
        {"priority": "high"},
    ],
)
def test_a_malformed_registration_is_refused(options):
    with refused("cannot register a kernel"):
        ow.register_kernel(generic_op(), **options)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_built_in_kernel_yields_to_a_users_of_at_least_its_priority(backend):
    assert [(x.device_type, x.priority) for x in ow.list_kernels("Tanh")] == [("CPU", 0)]
    ow.register_kernel("Tanh", priority=-1)(giving(1))
    assert value(ops.tanh(0.0)) == 0
    ow.register_kernel("Tanh", constraints={"T": "float32"})(giving(7))
    traced = ow.trace(lambda x: ops.tanh(x * 2) + 1)
    with running(backend=backend):
        for dtype, expected in (("float32", 8), ("float64", 1)):
            assert value(ops.tanh(np.zeros((), dtype)) + 1) == expected
            assert {value(traced(np.zeros(32, dtype)))[0] for _ in range(4)} == {expected}


def counting_kernel(events):
    class Counting:
        def __init__(self, *, node_name, **attrs):
            self.name, self.calls = node_name, 0
            events.append(("create", node_name, attrs))

        def __call__(self, x):
            self.calls += 1
            return x + np.float32(self.calls)

        def close(self):
            events.append(("close", self.name))

    return Counting


def test_a_class_has_one_instance_for_each_node_until_the_session_closes(graph):
    events = []
    op = getattr(ops.raw, new_op(counting_kernel(events)))
    x = ops.placeholder("float32")
    a, b = op(x, name="a"), op(x, name="b")
    with ow.Session(graph) as session:
        for count in range(1, 40):
            assert session.run([a, b], {x: 0}) == [count, count]
        assert session.run(a, {x: [0, 0]}).tolist() == [40, 40]
        assert sorted(events) == [("create", "a", {}), ("create", "b", {})]
    assert sorted(events[2:]) == [("close", "a"), ("close", "b")]


def test_a_class_is_created_from_attrs_of_every_kind_and_closed_with_its_context():
    given = {"i": 1, "f": 0.5, "b": True, "s": "hi", "t": "int8", "h": [2], "l": [1, 2]}
    kinds = ["int", "float", "bool", "string", "type", "shape", "list(int)"]
    events = []
    attrs = [f"{name}: {kind}" for name, kind in zip(given, kinds, strict=True)]
    op = getattr(ops.raw, new_op(counting_kernel(events), attrs=[*attrs, "v: tensor"]))
    with running():
        assert [value(op(0.0, v=np.int32([3]), **given)) for _ in range(2)] == [1, 2]
        ((_, _, seen),) = events
    assert seen.pop("v").tolist() == [3]
    assert seen == {**given, "l": (1, 2)} and events[1:] == [("close", "")]


def test_a_failure_to_create_fails_the_run(graph):
    class Broken:
        def __init__(self):
            raise ow.ResourceExhaustedError("no handle left")

    op = getattr(ops.raw, new_op(Broken))
    with refused("'y'", "no handle left", code=ow.Code.RESOURCE_EXHAUSTED):
        ow.Session(graph).run(op(1.0, name="y"))
    with running(), refused("no handle left", code=ow.Code.RESOURCE_EXHAUSTED):
        op(1.0)


def test_one_decorator_gives_an_op_its_kernel_shape_and_gradient():
    @ow.custom_op(
        "TestPower",
        inputs=["x: float"],
        outputs=["y: float"],
        attrs=["n: int = 3"],
        shape_fn=lambda x: x.shape,
        gradient=lambda op, grad: grad * op.attrs["n"] * power(op.inputs[0], n=op.attrs["n"] - 1),
    )
    def power(x, *, n):
        """Raises."""
        return x**n

    assert (power.__name__, power.__doc__, value(power(2.0, n=2))) == ("power", "Raises.", 4)
    assert value(ow.trace(ow.grad(ow.grad(power)))(np.float32(2))) == 12
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [2])
        y = power(x)
        assert y.shape == [2]
        assert ow.Session(graph).run(ow.gradients(y, [x])[0], {x: [1, 2]}).tolist() == [3, 12]


def load(tmp_path, message):
    (tmp_path / "model.pb").write_bytes(message.SerializeToString())
    return ow.load(tmp_path / "model.pb")


def test_an_op_that_is_registered_later_fills_in_a_loaded_model(tmp_path):
    message = graph_def(
        feed("x"), node("a", "LateSplit", "x"), node("b", "LateNeg", "a:1"), node("y", "Abs", "b")
    )
    model = load(tmp_path, message)
    session = model.session()
    with refused("LateSplit", "LateNeg", "register_op", code=ow.Code.NOT_FOUND):
        session.run("y:0", {"x:0": 2})
    ow.custom_op("LateNeg", inputs=["x: T"], outputs=["y: T"], attrs=["T: type"])(np.negative)
    outputs = ["p: T", "q: T", "r: T"]
    ow.custom_op("LateSplit", inputs=["x: T"], outputs=outputs, attrs=["T: type", "n: int = 3"])(
        lambda x, *, n: (x, x * n, -x)
    )
    assert session.run(["y:0", "a:2"], {"x:0": 2}) == [6, -2]
    assert model.graph.as_graph_def().node == message.node


def test_an_op_that_is_registered_later_fills_in_a_loaded_function(tmp_path):
    with ow.Graph().as_default() as graph:
        split = ow.trace(lambda x: ops.raw.Unique(x).idx)
        ops.identity(split(ops.placeholder("int32", [3], name="x")), name="y")
    message = graph.as_graph_def()
    next(x for x in message.library.function[0].node_def if x.op == "Unique").op = "LateUnique"
    session = load(tmp_path, message).session()
    with refused("LateUnique", code=ow.Code.NOT_FOUND):
        session.run("y:0", {"x:0": [1, 2, 3]})
    attrs = ["T: type", "out_idx: type"]
    define = ow.custom_op("LateUnique", inputs=["x: T"], outputs=["y: T", "idx: T"], attrs=attrs)
    define(lambda x: (x, -x))
    assert session.run("y:0", {"x:0": [1, 2, 3]}).tolist() == [-1, -2, -3]


@pytest.mark.parametrize(
    ("name", "inputs", "outputs", "mention"),
    [
        ("LateA", ["x: T", "z: T"], ["y: T"], "takes 2 inputs"),
        ("LateB", ["x: T"], ["y: int32"], "read as float32"),
        ("LateC", ["x: T"], [], "output 0"),
    ],
)
def test_a_late_op_that_does_not_fit_its_node_is_reported(tmp_path, name, inputs, outputs, mention):
    model = load(tmp_path, graph_def(feed("x"), node("a", name, "x"), node("y", "Abs", "a")))
    ow.custom_op(name, inputs=inputs, outputs=outputs, attrs=["T: type"])(lambda *inputs: inputs[0])
    with refused(name, "'a'", mention):
        model.session().run("y:0", {"x:0": 1})
