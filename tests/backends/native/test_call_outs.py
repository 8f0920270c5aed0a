"""Loops and regions that call out to numpy for an op without native code."""

import numpy as np
import pytest
import threadpoolctl

import opweave as ow
from opweave import ops
from opweave.backends.native.running import call_outs
from opweave.backends.native.running.threads import available_threads
from opweave.session.kernels import control_flow
from support.native_checks import check, graph_of, kernel_labels, noise, serve, watching

raw = ops.raw


def repeat(count, step, x):
    return ow.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, step(i, x)), (0, x))[1]


def say(value):
    return raw.PrintV2(raw.StringFormat([value], template="%s"), output_stream="stdout")


def after(op, x):
    with ow.control_dependencies([op]):
        return ops.identity(x)


def outcomes(graph, fetches, feeds, capsys, runs=2):
    """What numpy and native code each return or raise, and print, in a few runs."""
    both = []
    for backend in ("numpy", "native"):
        session, results = ow.Session(graph, backend=backend), []
        with watching() as seen:
            for _ in range(runs):
                try:
                    results.append(np.round(session.run(fetches, feeds), 9).tolist())
                except ow.Error as error:
                    results.append(str(error).splitlines()[0])
        both.append((results, capsys.readouterr().out))
    assert both[0] == both[1]
    return *both[0], seen


def test_a_loop_stays_compiled_around_ops_without_native_code():
    def step(i, x):
        spectrum = raw.RFFT(ops.transpose(x)[::-1], [8])
        smooth = ops.transpose(raw.IRFFT(spectrum * 0.5, [8]))
        return ops.tanh(smooth + x) + raw.BesselI0e(ops.abs(x) + 1) * 0.1

    seen = check(lambda x: repeat(5, step, x), noise(8, 3))
    assert (seen.completed, kernel_labels(seen).count("numpy")) == ([True], 4)


def test_a_call_out_that_a_loop_does_not_change_is_made_before_it_and_fails_only_if_reached():
    def build(count, x, labels):
        return repeat(count, lambda i, y: y + raw.Bincount(labels, 3, x)[0], x)

    requests = [(np.int32(n), noise(2), np.int32([0, k])) for n, k in [(3, 1), (0, -1), (3, -1)]]
    seen = serve(build, [[], [2], [2]], requests)
    labels = kernel_labels(seen)
    assert labels.index("numpy") < labels.index("jump")
    assert seen.completed[:3] == [True, False, False]


def test_a_result_of_unknown_shape_passes_from_one_call_out_to_the_next():
    def step(i, x):
        return x * 0.5 + ops.reduce_sum(raw.Unique(ops.floor(x))[0])

    check(lambda x: repeat(4, step, x), noise(9, scale=2))


def test_one_program_calls_out_for_every_shape():
    def step(i, x):
        return ops.tanh(raw.Dawsn(x * x + 1) + raw.TopKV2(x, 1)[0])

    requests = [[noise(*shape)] for shape in [(3, 3), (1, 20), (5, 2)]]
    seen = serve(lambda x: repeat(3, step, x), [[None, None]], requests)
    assert (seen.completed, len(seen.programs), seen.reasons) == ([True] * 3, 1, {})


def test_an_op_between_native_ones_does_not_cut_the_region_and_explain_says_so():
    def build(x):
        return ops.exp(raw.BesselI0e(x * x + 1, name="bessel")) + x

    assert check(build, noise(5), on_numpy={"BesselI0e"}).completed == [True]
    graph, fetches, feeds = graph_of(build, noise(5))
    report = ow.Session(graph, backend="native").explain(fetches, feeds)
    assert "calls numpy for 'bessel' (there is no native code for BesselI0e)" in report


def test_a_loop_of_little_but_call_outs_stays_in_python():
    def step(i, x):
        for _ in range(8):
            x = raw.BesselI0e(x)
        return x

    seen = check(lambda x: repeat(2, step, x), noise(3), on_numpy={"StatelessWhile"})
    assert seen.reasons["StatelessWhile"] == "it holds 8 ops that have no native code"


@pytest.mark.skipif(available_threads() < 2, reason="needs two cores")
def test_blas_keeps_to_one_thread_between_parallel_kernels(monkeypatch):
    pools, qr, counts = (
        threadpoolctl.ThreadpoolController().select(user_api="blas"),
        np.linalg.qr,
        [],
    )

    def counted(*arguments):
        counts.append({pool.num_threads for pool in pools.lib_controllers})
        return qr(*arguments)

    graph, fetches, feeds = graph_of(
        lambda x: repeat(2, lambda i, x: raw.Qr(ops.tanh(x @ x))[0], x), noise(128, 128)
    )
    monkeypatch.setattr(np.linalg, "qr", counted)
    with pools.limit(limits=2):
        ow.Session(graph, backend="native").run(fetches, feeds)
        counted(np.eye(1))
    assert [min(x) for x in counts] == [1, 1, 2]


def random_walk(table, x):
    """It prints, draws, and gathers from a table, which declines if the table is short."""

    def step(i, x):
        drawn = raw.TruncatedNormal([3], dtype="float64", seed=1, seed2=2)
        x = ow.cond(ops.equal(i % 2, 0), lambda: after(say(i), x), lambda: x + 1)
        return x + drawn + ops.sin(ops.gather(table, i))

    with ow.control_dependencies([say(x)]):
        result = repeat(5, step, x)
    return after(say(ops.round(result)), result)


@pytest.mark.parametrize(
    ("table", "completes"),
    [([1, 2, 3, 4, 5], True), ([1, 2, 3, 1e20, 5], False), ([1, 2, 3], False)],
)
def test_effects_happen_once_and_in_order_though_the_region_declines(table, completes, capsys):
    _, printed, seen = outcomes(*graph_of(random_walk, np.float64(table), np.zeros(3)), capsys)
    assert printed.split("\n")[1:3] == ["0", "2"]
    assert "While" not in seen.reasons
    assert "numpy" in kernel_labels(seen)
    assert all(seen.completed) == completes


def test_a_long_journal_hands_the_loop_back_to_python(monkeypatch, capsys):
    monkeypatch.setattr(call_outs, "MAX_JOURNAL_BYTES", 400)
    *_, seen = outcomes(*graph_of(random_walk, np.ones(5), np.zeros(3)), capsys)
    assert seen.programs[0].call_outs.has_overflowed


def test_a_loop_that_cannot_decline_keeps_no_journal(monkeypatch, capsys):
    def step(i, x):
        return x + raw.RandomGamma([3], np.float64(2), seed=1, seed2=2)

    monkeypatch.setattr(call_outs, "MAX_JOURNAL_BYTES", 0)
    *_, seen = outcomes(*graph_of(lambda x: repeat(9, step, x), np.zeros(3)), capsys)
    assert seen.completed == [True, True]


def test_a_loop_that_is_compiled_midway_goes_on_with_its_random_stream(monkeypatch):
    def step(i, x):
        return x * 0.5 + raw.RandomGamma([3], np.float64(2), seed=1, seed2=2)

    graph, fetches, feeds = graph_of(lambda x: repeat(9, step, x), np.zeros(3))
    expected = ow.Session(graph, backend="numpy").run(fetches, feeds)
    monkeypatch.setattr(control_flow, "SECONDS_BEFORE_COMPILING", 0)
    monkeypatch.setattr("opweave.session.plan.functions.QUEUE.add", lambda _, job: job())
    with watching() as seen:
        np.testing.assert_allclose(ow.Session(graph).run(fetches, feeds), expected, rtol=1e-14)
    assert seen.completed == [True]


def test_a_loop_reads_and_writes_a_table(capsys):
    def build(x):
        table = raw.MutableHashTableV2(key_dtype="int64", value_dtype="float64", shared_name="t")

        def step(i, x):
            key = ops.cast(i % 2, "int64")[None]
            x = x + raw.LookupTableFindV2(table, key, np.float64(1))
            return after(raw.LookupTableInsertV2(table, key, x), x) * 0.5

        return repeat(5, step, x)

    results, _, seen = outcomes(*graph_of(build, np.zeros(1)), capsys)
    assert results[0] != results[1]
    assert seen.completed == [True, True]


def test_an_op_with_effects_that_fails_is_named(capsys, tmp_path):
    def step(i, x):
        return after(say(raw.ReadFile(str(tmp_path / "absent"), name="read")), x) + 1

    results, _, seen = outcomes(*graph_of(lambda x: repeat(3, step, x), np.zeros(1)), capsys)
    assert "read" in results[0]
    assert "While" not in seen.reasons


def test_variables_keep_the_turns_before_an_op_with_effects_failed(capsys, tmp_path):
    def count_and_fail(count):
        def step(i, x):
            count.assign_add(1.0)
            say(i)
            absent = str(tmp_path / "absent")
            return ow.cond(i > 1, lambda: after(raw.ReadFile(absent).op, x), lambda: x)

        return repeat(5, step, 0.0)

    printed = []
    for backend in ("numpy", "native"):
        with watching() as seen, ow.Context(backend=backend) as context, context.as_default():
            count = ow.Variable(0.0)
            with pytest.raises(ow.NotFoundError):
                ow.trace(count_and_fail)(count)
            assert count.numpy() == 3
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]
    assert "numpy" in kernel_labels(seen)
