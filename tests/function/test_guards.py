"""A change is seen after any number of calls, and an object that has not changed is not walked."""

import copy
import functools
import pickle

import numpy as np
import pytest

import opweave as ow
from opweave.function.guards import Guard

ONE = np.float32(1)
pytestmark = pytest.mark.filterwarnings("ignore:.*keeps being traced")


class Slotted:
    __slots__ = ("scale",)


class Layer(ow.Module):
    offset = 0.0

    def __init__(self):
        self.w, self.scale = ow.Variable(2.0), 1.5

    def __call__(self, x):
        return x * self.w * self.scale + self.offset


def times(x, by):
    return x * by


class Network(ow.Module):
    def __init__(self):
        self.layers, self.options, self.tags = [Layer(), Layer()], {"a": 1.0, "b": 2.0}, {1.0}
        self.extra, self.history, self.steps = {}, [], 0
        self.slotted, self.partial = Slotted(), functools.partial(times, by=1.0)
        self.slotted.scale, self.same = 1.0, self.layers

    def plain(self, x):
        for layer in [*self.layers, *self.same]:
            x = layer(x)
        first = next(iter(self.options.values()))
        x = self.partial(x * first * self.slotted.scale * sum(self.tags))
        return x + sum(self.trainable_variables)

    traced = ow.trace(plain)


def test_each_change_is_seen_once_the_calls_are_quick():
    network = Network()
    layer = network.layers[0]
    for change in (
        lambda: setattr(layer, "scale", layer.scale + 1),
        lambda: vars(layer).update(scale=-1.0),
        lambda: setattr(layer, "offset", 7.0),
        lambda: delattr(layer, "offset"),
        lambda: setattr(layer, "w", ow.Variable(3.0)),
        lambda: setattr(layer.w, "trainable", False),
        lambda: network.layers.__setitem__(1, Layer()),
        lambda: setattr(network, "same", [Layer(), layer]),
        lambda: network.layers.pop(),
        lambda: network.options.update(a=network.options.pop("a")),
        lambda: network.tags.add(2.0),
        lambda: setattr(network.slotted, "scale", 4.0),
        lambda: network.partial.keywords.update(by=5.0),
        lambda: network.extra.update(unnamed=[ow.Variable(6.0)]),
        lambda: network.history.append(Layer()),
        lambda: setattr(network, "steps", ow.Variable(8.0)),
    ):
        for _ in range(3):
            network.traced(ONE)
        change()
        assert float(network.traced(ONE)) == pytest.approx(float(network.plain(ONE)))


def test_an_unchanged_module_is_not_walked_again(monkeypatch):
    network = Network()
    network.traced(ONE)
    monkeypatch.setattr(Guard, "_walk", None)
    for network.steps in range(5):
        network.history.append(network.traced(ONE))
    assert network.traced.trace_count == 1


class Holder(Layer):
    def __init__(self):
        super().__init__()
        self.inner = Network()
        self.forward, self.bound = ow.trace(self.__call__), self.inner.traced


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_module_traces_its_own_variables(clone):
    original = Holder()
    before = float(original.forward(ONE)), float(original.bound(ONE))
    twin = clone(original)
    for variable in original.variables:
        variable.assign(0)
    assert (float(twin.forward(ONE)), float(twin.bound(ONE))) == before
