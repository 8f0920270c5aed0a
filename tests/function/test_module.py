import collections
import dataclasses

import numpy as np
import pytest

import opweave as ow


def named(name, **options):
    return ow.Variable(0.0, name=name, **options)


def names(objects):
    return [x.name for x in objects]


class Leaf(ow.Module):
    def __init__(self, name):
        super().__init__(name)
        self.w, self.b = named(f"{name}.w"), named(f"{name}.b", trainable=False)


def test_own_variables_come_first_and_then_each_submodules():
    root = ow.Module()
    root.a, root.z, root.m = Leaf("a"), named("z"), [Leaf("m")]
    root.a.inner = Leaf("inner")
    assert names(root.variables) == ["z", "a.b", "a.w", "inner.b", "inner.w", "m.b", "m.w"]
    assert names(root.trainable_variables) == ["z", "a.w", "inner.w", "m.w"]
    assert names(root.non_trainable_variables) == ["a.b", "inner.b", "m.b"]
    assert names(root.submodules) == ["a", "m", "inner"]


def test_variables_are_found_in_any_container():
    record = dataclasses.make_dataclass("Record", ["field"])
    pair = collections.namedtuple("Pair", "y x")
    root = ow.Module()
    root.held = [{"b": named("2"), "a": (named("1"),), 3: named("0")}, record(named("3"))]
    root.held.append(pair(named("4"), collections.deque([named("5")])))
    assert names(root.variables) == list("012345")
    assert type(root.held) is list


def test_the_order_under_variables_as_keys_does_not_follow_their_values():
    root, keys = ow.Module(), [ow.Variable(1.0), ow.Variable(2.0)]
    root.slots = {keys[0]: named("first"), keys[1]: named("second")}
    keys[0].assign(3)
    assert names(root.variables) == ["first", "second"]


def test_shared_members_and_cycles_count_once():
    root, leaf = ow.Module(), Leaf("leaf")
    root.both, root.tied, leaf.parent = [leaf, leaf], leaf.w, root
    root.both.append(root.both)
    assert names(root.variables) == ["leaf.w", "leaf.b"]
    assert root.submodules == (leaf,)


def test_a_long_chain_does_not_recurse():
    root = last = ow.Module()
    for _ in range(3000):
        last.next = last = ow.Module()
    assert len(root.submodules) == 3000


def test_names():
    class MyLSTMCell2D(ow.Module):
        def __init__(self):
            pass

    assert (MyLSTMCell2D().name, ow.Module("given").name) == ("my_lstm_cell2_d", "given")
    with pytest.raises(ow.InvalidArgumentError, match="identifier"):
        ow.Module("two words")


def test_a_trace_follows_a_plain_modules_attributes():
    module, one = ow.Module(), np.float32(1)
    scaled = ow.trace(lambda module, x: module.scale * x)
    for module.scale in (2.0, 3.0):
        assert float(scaled(module, one)) == module.scale
