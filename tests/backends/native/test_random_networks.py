import os

import pytest

from opweave.backends.native.target import LANES_VARIABLE
from support.native_checks import check
from support.random_networks import RandomLoops, RandomNetwork

COUNT = int(os.environ.get("OPWEAVE_RANDOM_NETWORKS", "18"))


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_network_compiles_whole_and_agrees_with_numpy(seed, monkeypatch):
    monkeypatch.setenv(LANES_VARIABLE, str(4 << seed % 3))
    network = RandomNetwork(seed)
    check(network.build, network.image, tolerance=2e-4)


@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_random_loops_compile_whole_and_agree_with_numpy(seed):
    loops = RandomLoops(seed)
    check(loops.build, loops.image, tolerance=2e-4)
