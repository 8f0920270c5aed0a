import os
import signal

import pytest

import opweave as ow
from opweave.session.plan.background import QUEUE

# On some processors TensorFlow swaps its own kernels for oneDNN's, whose answers differ.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"


@pytest.fixture(autouse=True, scope="session")
def private_code_cache(tmp_path_factory):
    """Compiled code goes to a folder of this run's, and not to the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def no_compilation_left():
    """What one test compiles in the background must not meet the next one's patches."""
    yield
    QUEUE.wait()


@pytest.fixture
def graph():
    """A new graph, into which `ops` builds."""
    with ow.Graph().as_default() as graph:
        yield graph


@pytest.fixture(scope="session")
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture(autouse=True, scope="session")
def interruptible():
    """A process started in the background ignores Ctrl-C, which some tests send themselves."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
