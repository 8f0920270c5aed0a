import os

import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native.target import LANES_VARIABLE
from support.native_checks import check, check_elements, watching
from support.random_networks import OpenNetwork, RandomLoops, RandomNetwork
from support.random_training import TrainedNetwork, TrainedOpenNetwork
from support.rounding import HARD_INPUTS, assert_within_rounding, hard_input

COUNT = int(os.environ.get("OPWEAVE_RANDOM_NETWORKS", "18"))


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_network_compiles_whole_and_agrees_with_numpy(seed, monkeypatch):
    monkeypatch.setenv(LANES_VARIABLE, str(4 << seed % 3))
    network = RandomNetwork(seed)
    hard = [hard_input(kind, network.image) for kind in HARD_INPUTS]
    check_elements(network.build, network.image, *hard)


@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_random_loops_compile_whole_and_agree_with_numpy(seed):
    loops = RandomLoops(seed)
    check(loops.build, loops.image, tolerance=2e-4)


@pytest.mark.parametrize("seed", range(COUNT, COUNT + COUNT // 6))
def test_open_sizes_keep_each_element_as_exact_as_fixed_ones(seed, graph):
    network = OpenNetwork(seed)
    x = ops.placeholder("float32", [None, None, None, network.channels])
    fetches, session = network.build(x), ow.Session(graph, backend="native")
    with watching() as seen:
        for kind, image in zip(HARD_INPUTS, network.images(len(HARD_INPUTS)), strict=False):
            feeds = {x.name: hard_input(kind, image)}
            assert_within_rounding(session.run(fetches, feeds), graph, fetches, feeds)
    assert seen.completed == [True] * len(HARD_INPUTS)


def assert_gradients_agree(network, shape, images):
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", shape)
        fetches = network.gradients(x)
    session = ow.Session(graph, backend="native")
    with watching() as seen:
        for image in images:
            feeds = network.feeds | {x.name: image}
            # Flat parts make ties, which BLAS may break. Only the image's gradient shows that.
            first = int(not image.all())
            results = session.run(fetches, feeds)
            assert_within_rounding(results[first:], graph, fetches[first:], feeds)
    assert (seen.reasons, seen.completed) == ({}, [True] * len(images))


@pytest.mark.parametrize("seed", range(COUNT // 6))
def test_the_gradients_of_a_random_network_compile_whole_and_agree_with_numpy(seed, monkeypatch):
    monkeypatch.setenv(LANES_VARIABLE, str(16 >> seed % 3))
    network = TrainedNetwork(seed)
    images = network.image, hard_input("sparse mask", network.image)
    assert_gradients_agree(network, network.image.shape, images)


@pytest.mark.parametrize("seed", range(COUNT // 18))
def test_gradients_with_open_sizes_agree_with_numpy(seed):
    network = TrainedOpenNetwork(seed)
    assert_gradients_agree(network, [None, None, None, network.channels], network.images(1))
