"""Containers and objects mean the same plainly, eagerly and traced, or are refused."""

import collections
import dataclasses
import functools
import types
from collections.abc import Mapping

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opweave as ow
from opweave import ops
from support.graphs import refused

ONE, TWO = np.float32(1), np.float32(2)
Pair = collections.namedtuple("Pair", "y x")
pytestmark = pytest.mark.filterwarnings("ignore:.*keeps being traced")


def tagged(base):
    """A subclass with an attribute, and a constructor that must not run twice."""

    class Tagged(base):
        def __init__(self, items, tag):
            if base is not tuple:
                super().__init__(items)
            self.tag = tag

        def __new__(cls, items, tag):
            return super().__new__(cls, items) if base is tuple else super().__new__(cls)

    return functools.partial(Tagged, tag=0.1)


class AttributeDict(dict):
    def __init__(self, items):
        super().__init__(items)
        self.__dict__ = self


@dataclasses.dataclass(frozen=True)
class Frozen:
    y: object
    x: object
    unset: int = dataclasses.field(init=False, repr=False)
    tag = None

    def __post_init__(self):
        object.__setattr__(self, "tag", ["set", 2])


@dataclasses.dataclass(slots=True)
class Slotted:
    y: object
    x: object


class SlottedMore(Slotted):
    __slots__ = ("tag",)

    def __init__(self, y, x):
        super().__init__(y, x)
        self.tag = "slot"


SEQUENCES = [
    *(tuple, list, functools.partial(collections.deque, maxlen=5)),
    *map(tagged, (tuple, list, collections.deque, collections.UserList)),
]
MAPPINGS = [
    *(dict, collections.OrderedDict, AttributeDict, types.MappingProxyType),
    functools.partial(collections.defaultdict, int),
    *map(tagged, (dict, collections.OrderedDict, collections.UserDict)),
]
RECORDS = [Pair, Frozen, Slotted, SlottedMore, lambda y, x: types.SimpleNamespace(y=y, x=x)]
KEYS = st.sampled_from(["b", "a", "Z", 10, 9, 2.5, None, (1, "x"), (0,), b"a", frozenset([1])])


def containers(children):
    return st.one_of(
        st.builds(lambda f, x: f(x), st.sampled_from(SEQUENCES), st.lists(children, max_size=3)),
        st.builds(
            lambda f, x: f(dict(x)),
            st.sampled_from(MAPPINGS),
            st.lists(st.tuples(KEYS, children), max_size=4),
        ),
        st.builds(lambda f, y, x: f(y, x), st.sampled_from(RECORDS), children, children),
    )


NESTS = containers(st.recursive(st.integers(1, 99).map(np.float32), containers, max_leaves=4))


def observed(value, leaf=float):
    """All that Python code sees of a nest, in the order in which it sees it."""
    if isinstance(value, np.generic | np.ndarray | ow.Tensor):
        return leaf(value)
    if isinstance(value, Mapping):
        items = value.items()
    elif hasattr(value, "x"):
        items = [("y", value.y), ("x", value.x)]
    else:
        items = enumerate(value)
    extras = [getattr(value, name, None) for name in ("tag", "maxlen", "default_factory")]
    return type(value), extras, [(key, observed(item, leaf)) for key, item in items]


def weighted(value):
    """Depends on the order of the leaves."""
    leaves = []
    observed(value, leaves.append)
    return sum((x * float(i) for i, x in enumerate(leaves, 1)), ops.constant(0.0))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(NESTS)
def test_a_container_passes_through_calls_branches_loops_and_gradients(value):
    def through_control_flow(x):
        x = ow.cond(ops.constant(True), lambda: x, lambda: x)
        return ow.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x), (0, x))[1]

    for run in (ow.trace(lambda x: x), through_control_flow, ow.trace(through_control_flow)):
        assert observed(run(value)) == observed(value)
    assert float(ow.trace(weighted)(value)) == float(weighted(value))
    for run in (ow.grad(weighted), ow.trace(ow.grad(weighted))):
        positions = iter(range(1, 1000))
        assert observed(run(value)) == observed(value, lambda _: next(positions))  # noqa: B023


def joined(entries):
    return ops.stack(list(entries.values()))


def test_each_order_of_a_dict_has_its_own_trace_with_the_same_signature():
    specs = [{"a": ow.TensorSpec([]), "b": ow.TensorSpec([])}]
    for function in (ow.trace(joined), ow.trace(joined, input_signature=specs)):
        for entries, values in (({"b": ONE, "a": TWO}, [1, 2]), ({"a": TWO, "b": ONE}, [2, 1])) * 2:
            assert function(entries).numpy().tolist() == values
            assert function(entries=entries).numpy().tolist() == values
            names = [x.name for x in function.get_concrete_function(entries).inputs]
            assert names == ["entries_a", "entries_b"]
        assert function.trace_count == 2
    assert ow.trace(lambda **named: joined(named))(b=ONE, a=TWO).numpy().tolist() == [1, 2]


@pytest.mark.tensorflow
@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
@pytest.mark.parametrize("keys", [["b", "Z", "a"], [10, 9, -1], [(10, 1), (9, 2)]])
def test_arguments_and_results_are_in_tensorflows_order(tf, kind, keys):
    entries = kind((key, np.ones(size, np.float32)) for size, key in enumerate(keys, 1))
    ours = ow.trace(lambda x: x).get_concrete_function(entries)
    theirs = tf.function(lambda x: x, autograph=False).get_concrete_function(entries)
    for our, their in ((ours.inputs, theirs.inputs), (ours.outputs, theirs.outputs)):
        assert [x.shape[0] for x in our] == [x.shape[0] for x in their]


def test_dicts_in_other_orders_are_matched_by_key():
    def choose(flag):
        return ow.cond(flag, lambda: {"a": ONE, "b": TWO}, lambda: {"b": ONE, "a": TWO})

    def count(start):
        step = lambda s: ({"b": s["b"] + 10, "a": s["a"] + 1},)  # noqa: E731
        return ow.while_loop(lambda s: s["a"] < 3, step, (start,))[0]

    for wrap in (lambda f: f, ow.trace):
        assert [float(wrap(choose)(np.bool_(x))["a"]) for x in (True, False)] == [1, 2]
        assert float(wrap(count)({"a": ONE, "b": TWO})["b"]) == 22
    assert joined(count({"a": ONE, "b": TWO})).numpy().tolist() == [22, 3]

    def swap(start):
        step = lambda s: (dict(zip("ba", s.values(), strict=True)),)  # noqa: E731
        return ow.while_loop(lambda s: True, step, (start,), maximum_iterations=2)

    for function in (lambda x: joined(choose(x["a"] > 0)), lambda x: joined(count(x)), swap):
        with refused("depends on a branch or a loop", "test_python_containers.py:"):
            ow.trace(function)({"a": ONE, "b": TWO})
    for read in (list, dict, reversed, lambda d: d.items(), lambda d: [*d.copy()]):
        with refused("depends on a branch or a loop", "test_python_containers.py:"):
            ow.trace(lambda x: read(choose(x > 0)))(ONE)  # noqa: B023
    assert len(ow.trace(lambda x: [choose(x > 0)[k] for k in sorted(choose(x > 0))])(ONE)) == 2
    x = ops.constant(1.0)
    with ow.GradientTape() as tape:
        tape.watch(x)
        targets = collections.OrderedDict(b=x * 10, a=x)
    assert float(tape.gradient(targets, x, {"a": 1.0, "b": 2.0})) == 21


def test_keys_and_members_that_python_calls_equal_have_their_own_traces():
    a, b = ow.Variable(1.0), ow.Variable(1.0)
    values = [{1: 0}, {True: 0}, {1.0: 0}, {0.0: 0}, {-0.0: 0}, {a: 0}, {b: 0}, {0, 8}, {8, 0}]
    values += [{ops.constant(1)}, {ops.constant(2)}, slice(np.int32(1)), slice(np.int32(2))]
    function = ow.trace(lambda value: None)
    for value in values * 2:
        function(value)
    assert function.trace_count == len(values)


def test_attributes_that_hold_tensors_are_inputs_and_others_must_not_vary_in_a_loop():
    function, items = ow.trace(lambda x: x[0] * x.tag), tagged(list)([TWO])
    for items.tag in (ONE, TWO, 3.0):
        assert float(function(items)) == 2 * items.tag
    assert function.trace_count == 2

    def retag(x):
        x.tag += 1
        return (x,)

    with refused("3.0", "4.0"):
        ow.while_loop(lambda x: x[0] > 0, retag, (items,))


@pytest.mark.parametrize(
    ("value", "change"),
    [
        ([ONE], lambda x: x.append(1)),
        ([ONE, TWO], lambda x: x.reverse()),
        ({"a": ONE}, lambda x: x.pop("a")),
        ({"a": [ONE]}, lambda x: x["a"].clear()),
        ({"a": 1}, lambda x: x.update(a=2)),
        (collections.OrderedDict(a=1, b=1), lambda x: x.move_to_end("a")),
        (Slotted(ONE, TWO), lambda x: setattr(x, "x", x.x + 1)),
        (tagged(list)([]), lambda x: setattr(x, "new", 1)),
    ],
)
def test_changing_a_container_argument_is_refused(value, change):
    with refused("changes its argument x", "test_python_containers.py:"):
        ow.trace(change)(value)


def test_a_function_may_change_its_own_keywords_and_fill_a_cached_property():
    @dataclasses.dataclass
    class Config:
        width: int
        scale = functools.cached_property(lambda self: self.width**-0.5)

    assert (
        float(ow.trace(lambda config, **rest: config.scale * rest.pop("x"))(Config(4), x=TWO)) == 1
    )


def test_a_container_that_contains_itself_is_refused():
    endless = []
    endless.append(endless)
    with refused("contains itself"):
        ow.trace(lambda x: None)(endless)


class Layer:
    def __init__(self):
        self.scale, self.bias = 1.0, np.zeros((), np.float32)

    def __call__(self, x):
        return x * self.scale + self.bias


class Network:
    def __init__(self):
        self.layers, self.options, self.history = [Layer()], {"flip": False}, []
        self.layers[0].owner = self

    @property
    def sign(self):
        return -1 if self.options["flip"] else 1

    def __call__(self, x):
        return functools.reduce(lambda x, layer: layer(x), self.layers, x) * self.sign

    traced = ow.trace(__call__)


@pytest.mark.parametrize(
    "traced",
    [
        lambda network: network.traced,
        lambda network: ow.trace(network),
        lambda network: ow.trace(network.__call__),
        lambda network: functools.partial(ow.trace(lambda f, x: f(x)), network),
        lambda network: functools.partial(ow.trace(lambda f, x: f[0](x)), [network.__call__]),
    ],
)
def test_a_change_to_an_object_is_seen(traced):
    network = Network()
    function = traced(network)
    for change in (
        lambda: None,
        lambda: setattr(network.layers[0], "scale", 3.0),
        lambda: network.layers[0].bias.fill(5),
        lambda: network.options.update(flip=True),
        lambda: network.layers.append(network.layers[0]),
        lambda: setattr(network.layers[0], "scale", ops.constant(4.0)),
        lambda: setattr(network.layers[0], "scale", ow.Variable(5.0)),
    ):
        change()
        assert float(function(TWO)) == float(network(TWO))


def test_only_attributes_that_may_be_read_cause_a_trace():
    network = Network()
    for step in range(6):
        network.history.append(step)
        network.options["flip"] = step % 2 == 1
        network.traced(ONE)
    assert network.traced.retrace_reasons == ["self.options['flip'] changed from False to True"]


def test_a_function_that_changes_an_object_does_so_on_each_call():
    @ow.trace
    def toggle(layer, x):
        layer.scale = -layer.scale
        return layer(x)

    layer = Layer()
    assert [float(toggle(layer, ONE)) for _ in range(4)] == [-1, 1, -1, 1]


def test_iterators_random_generators_and_views_are_read_on_each_call():
    numbers, take = iter([1.0, 2.0]), ow.trace(lambda items: next(items))
    assert [float(take(numbers)), float(take(numbers))] == [1, 2]
    layer, draw = Layer(), ow.trace(lambda layer: layer.generator.integers(1000))
    layer.generator, twin = np.random.default_rng(0), np.random.default_rng(0)
    assert [int(draw(layer)) for _ in range(3)] == [twin.integers(1000) for _ in range(3)]
    entries, total = {}, ow.trace(lambda items: sum(items))
    view = entries.values()
    for entries["a"] in (ONE, TWO):
        assert float(total(view)) == entries["a"]
