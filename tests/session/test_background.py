import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native import jit
from opweave.schemas import activity
from opweave.session.plan import executable
from opweave.session.plan.background import QUEUE
from support.native_checks import assert_close, noise, watching

WEIGHTS = noise(24, 24)


@pytest.fixture
def serve(graph, monkeypatch):
    """Runs a plan that `auto` compiles as soon as it may, and checks the answer."""
    for name in ("SECONDS_BEFORE_COMPILING", "_SECONDS_TO_COMPILE_A_NODE"):
        monkeypatch.setattr(executable, name, 1e-9)
    monkeypatch.setattr(executable, "_SHORTEST_RUN_WORTH_COMPILING", 0)
    x = ops.placeholder("float32", [None, 24])
    y, session = ops.tanh(x @ WEIGHTS), ow.Session(graph)

    def run(*batches):
        for batch in batches:
            given = noise(batch, 24)
            assert_close(session.run(y, {x: given}), np.tanh(given @ WEIGHTS), 1e-5)

    run.session, run.fetch = session, y
    yield run
    QUEUE.wait()


@pytest.fixture
def stalled(monkeypatch):
    """Holds the compiler's thread before it loads any code."""
    entered, resume, load = threading.Event(), threading.Event(), jit.load

    def stall(*arguments):
        if not entered.is_set():
            entered.set()
            assert resume.wait(60)
        return load(*arguments)

    monkeypatch.setattr(jit, "load", stall)
    yield entered, resume
    resume.set()


def test_a_plan_that_runs_once_is_not_compiled(serve):
    serve(3)
    assert QUEUE._thread is None


def test_numpy_answers_until_the_one_compilation_is_done(serve, stalled):
    entered, resume = stalled
    interval = sys.getswitchinterval()
    with watching() as seen:
        serve(1, 2)
        assert entered.wait(60)
        serve(3, 3, 3, 3, 4)
        assert not seen.completed
        resume.set()
        QUEUE.wait()
        serve(*range(1, 20))
    assert (seen.completed, len(seen.programs)) == ([True] * 19, 1)
    assert sys.getswitchinterval() == pytest.approx(interval)


def test_a_warm_up_compiles_for_all_shapes_and_has_no_effects(graph):
    x, count = ops.placeholder("float32", [None, 24]), ow.Variable(0)
    fetches, session = [ops.tanh(x @ WEIGHTS), count.assign_add(1)], ow.Session(graph)
    session.run(count.initializer)
    with watching() as seen:
        for _ in range(2):
            session.warm_up(fetches, {x: noise(1, 24)})
        assert not seen.completed
        for batch in 7, 30:
            session.run(fetches, {x: noise(batch, 24)})
    assert (seen.completed, len(seen.programs)) == ([True] * 2, 1)
    assert session.run(count) == 2


def test_a_signature_warms_up_for_keywords_in_any_order(tmp_path):
    specs = [ow.TensorSpec([None, 24], "float32", name) for name in "ab"]
    concrete = ow.trace(lambda a, b: {"y": a @ WEIGHTS + b}).get_concrete_function(*specs)
    ow.save_model({"serving_default": concrete}, tmp_path / "model")
    signature = ow.load(tmp_path / "model").signatures["serving_default"]
    with watching() as seen:
        signature.warm_up(a=noise(1, 24), b=noise(1, 24))
        signature(b=noise(5, 24), a=noise(5, 24))
    assert seen.completed == [True]


def test_closing_a_session_abandons_its_compilation(serve, stalled, monkeypatch):
    entered, resume = stalled
    monkeypatch.setattr(jit, "_addresses", {})
    monkeypatch.setenv("OPWEAVE_CACHE_DIR", "")
    serve(1, 2)
    assert entered.wait(60)
    serve.session.close()
    resume.set()
    QUEUE.wait()
    assert not jit._addresses


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_child_that_is_forked_during_a_compilation_does_its_own(serve, stalled):
    serve(1, 2)
    assert stalled[0].wait(60)
    if not (child := os.fork()):
        try:
            signal.alarm(60)
            with watching() as seen:
                serve(3)
                QUEUE.wait()
                serve(4)
            os._exit(seen.completed != [True])
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_process_may_exit_during_a_compilation():
    script = """if True:
        import threading, numpy as np, opweave as ow
        from opweave.backends.native import jit
        from opweave.session.plan import executable
        executable.SECONDS_BEFORE_COMPILING = executable._SECONDS_TO_COMPILE_A_NODE = 1e-9
        executable._SHORTEST_RUN_WORTH_COMPILING = 0
        entered, optimised = threading.Event(), jit.optimised
        jit.optimised = lambda *arguments: entered.set() or optimised(*arguments)
        function = ow.trace(lambda x: ow.ops.softmax(ow.ops.erf(x @ x)))
        function(np.eye(40, dtype="f")), function(np.eye(40, dtype="f"))
        assert entered.wait(60)
    """
    environment = os.environ | {"OPWEAVE_CACHE_DIR": ""}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_plan_with_nothing_to_compile_is_not_tried_for_each_shape(serve):
    text = ops.placeholder("string", [None])
    lengths = ops.raw.StringLength(text)
    before = activity.compilations["native"].value
    for count in range(1, 30):
        serve.session.run(lengths, {text: ["word"] * 100 * count})
        QUEUE.wait()
    assert activity.compilations["native"].value == before + 1


def test_shapes_that_stay_the_same_get_code_of_their_own(serve, monkeypatch):
    monkeypatch.setattr(executable, "STEADY_SECONDS", 0)
    with watching() as seen:
        serve(1, 2)
        QUEUE.wait()
        serve(*[5] * 40)
        QUEUE.wait()
        serve(5, 6)
    assert ["open sizes" in program.summary() for program in seen.programs] == [True, False]
    assert all(seen.completed)
