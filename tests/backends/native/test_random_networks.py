import os

import pytest

from opweave.backends.native.target import LANES_VARIABLE
from support.native_checks import check, check_elements
from support.random_networks import RandomLoops, RandomNetwork
from support.rounding import HARD_INPUTS, hard_input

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
