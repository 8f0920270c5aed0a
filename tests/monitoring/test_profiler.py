import json
import threading

import numpy as np
import pytest

import opweave as ow
from opweave import ops, profiler
from support.eager import PATIENCE, in_thread, running
from support.graphs import refused


def kinds(profile):
    return [(span.category, span.name) for span in profile.spans]


def encloses(outer, inner):
    ends = [span.start_ns + span.duration_ns for span in (outer, inner)]
    return outer.thread == inner.thread and outer.start_ns <= inner.start_ns and ends[0] >= ends[1]


def test_one_profiler_runs_at_a_time():
    with refused("no profiler", code=ow.Code.UNAVAILABLE):
        profiler.stop()
    started = profiler.start()
    with refused("already", code=ow.Code.ALREADY_EXISTS):
        profiler.start()
    assert profiler.stop() is started
    with pytest.raises(ZeroDivisionError), profiler.profile():
        _ = 1 / 0
    with refused("no profiler", code=ow.Code.UNAVAILABLE):
        profiler.stop()


def test_spans_nest_for_annotations_calls_and_ops():
    @ow.trace
    def layer(x):
        return ops.tanh(x, name="squash")

    x = ops.constant(1.0)
    with profiler.profile() as profile, profiler.span("step"):
        layer(-x)
    assert kinds(profile) == [
        ("user", "step"),
        ("op", "Neg"),
        ("trace", "layer"),
        ("call", "layer"),
        ("op", "Tanh"),
    ]
    step, *inside, call, tanh = profile.spans
    assert all(encloses(step, span) for span in [*inside, call]) and encloses(call, tanh)
    assert (step.thread, tanh.detail) == (threading.get_native_id(), "squash")


def test_a_sessions_runs_show_their_steps_and_regions(graph):
    x = ops.placeholder("float32", [512])
    feeds = {x: np.zeros(512)}
    y, session = ops.tanh(ops.exp(x * x) + x), ow.Session(graph, backend="native")
    with profiler.profile() as profile:
        results = [x.run(y, feeds)[0] for x in (session, ow.Session(graph, backend="numpy"))]
    assert results == pytest.approx([np.tanh(1)] * 2)
    assert kinds(profile).count(("run", "Session.run")) == 2
    assert {("op", "Exp"), ("compile", "plan"), ("compile", "native")} < set(kinds(profile))
    assert "region" in dict(kinds(profile))


def test_spans_above_the_level_or_outside_the_profile_are_dropped():
    @profiler.span("decorated")
    def work():
        with profiler.span("fine", level=2):
            ops.constant(1.0) + 1

    work()
    early, late = profiler.span("early"), profiler.span("late")
    early.__enter__()
    with profiler.profile(level=1) as profile:
        early.__exit__(None, None, None)
        work()
        work()
        late.__enter__()
    late.__exit__(None, None, None)
    assert kinds(profile) == [("user", "decorated")] * 2


def test_spans_belong_to_the_thread_that_ran_them():
    with profiler.profile() as profile, running(asynchronous=True):
        ops.raw.Neg(1.0)
        in_thread(profiler.span("other")(lambda: None)).result(PATIENCE)
        with profiler.span("main"):
            pass
    assert len({span.thread for span in profile.spans}) == 3


def test_the_table_gives_own_and_total_time():
    with profiler.profile(max_spans=3) as profile:
        with profiler.span("outer"):
            for _ in range(2):
                with profiler.span("inner"):
                    sum(range(20_000))
        with profiler.span("too many"):
            pass
    _, *lines, note = str(profile).splitlines()
    rows = {line.split()[-1]: list(map(float, line.split()[1:4])) for line in lines}
    outer, first, second = (span.duration_ns / 1e6 for span in profile.spans)
    assert rows["inner"] == pytest.approx([first + second, first + second, 2], abs=1e-3)
    assert rows["outer"] == pytest.approx([outer - first - second, outer, 1], abs=1e-3)
    assert note.startswith("1 later spans")


def test_a_profile_is_saved_as_a_chrome_trace(tmp_path):
    with profiler.profile() as profile, profiler.span('a "step"'):
        ops.raw.Neg(1.0)
    profile.save(tmp_path / "trace.json")
    thread, step, op = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (thread["ph"], thread["args"]["name"]) == ("M", threading.current_thread().name)
    assert [(x["ph"], x["name"], x["tid"]) for x in (step, op)] == [
        ("X", name, thread["tid"]) for name in ('a "step"', "Neg")
    ]
    assert (op["ts"], op["dur"]) == tuple(x / 1000 for x in profile.spans[1][3:5])
