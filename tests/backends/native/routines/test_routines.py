"""Routines give their kernels' answers and errors, and decline only what is rare or wrong."""

import contextlib
import os
from unittest import mock

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native.routines import strings, substitution
from support import op_cases
from support.awkward_inputs import PROGRAMS, regexes
from support.op_checks import assert_same, recorded_answers

raw = ops.raw
SEEDS = int(os.environ.get("OPWEAVE_RANDOM_PIPELINES", "3"))


@contextlib.contextmanager
def declines():
    """Record the ops whose routines fall back on their kernels."""
    declined, wrapped = [], substitution._wrapped

    def watched(op, run, boxed, kernel):
        def fall_back(*inputs):
            declined.append(op.type)
            return kernel(*inputs)

        return wrapped(op, run, boxed, kernel if op.type in substitution._MOVERS else fall_back)

    with mock.patch.object(substitution, "_wrapped", watched):
        yield declined


def graph_of(build, arrays):
    with ow.Graph().as_default() as graph:
        inputs = [ops.placeholder(x.dtype, x.shape) for x in arrays]
        return (
            graph,
            [x.name for x in build(*inputs)],
            {x.name: y for x, y in zip(inputs, arrays, strict=True)},
        )


def outcome(backend, graph, fetches, feeds):
    try:
        return ow.Session(graph, backend=backend).run(fetches, feeds)
    except ow.Error as error:
        return type(error), error.message.splitlines()[0]


def cases(program, is_damaged):
    for seed in range(SEEDS * (6 if program is regexes else 1)):
        yield graph_of(*program(np.random.default_rng([seed, is_damaged]), is_damaged))


def assert_same_outcome(actual, expected, tolerance):
    if isinstance(expected, tuple) or isinstance(actual, tuple):
        assert actual == expected
        return
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same(ours, np.asarray(theirs, object if type(theirs) is bytes else None), tolerance)


@pytest.mark.parametrize("is_damaged", [False, True])
@pytest.mark.parametrize("program", PROGRAMS)
def test_awkward_inputs_give_numpys_outcome(program, is_damaged):
    untouched = []
    for case in cases(program, is_damaged):
        expected = outcome("numpy", *case)
        with declines() as declined:
            assert_same_outcome(outcome("native", *case), expected, None)
        assert is_damaged or isinstance(expected, list), expected
        untouched.append(not declined)
    assert is_damaged or np.mean(untouched) >= (0.5 if program is regexes else 1)


@pytest.mark.tensorflow
@pytest.mark.parametrize("is_damaged", [False, True])
@pytest.mark.parametrize("program", PROGRAMS)
def test_awkward_inputs_give_tensorflows_answers(program, is_damaged):
    """TensorFlow overlooks much damage to records. What we accept, it must read the same."""
    from support import oracle

    for case in cases(program, is_damaged):
        actual = outcome("native", *case)
        if isinstance(actual, list):
            assert_same_outcome(
                actual, oracle.run(*case), 1e-4 * (program.__name__ == "pictures") or None
            )
        elif "examples" not in program.__name__:
            with pytest.raises(oracle.tf.errors.OpError):
                oracle.run(*case)


def test_the_recorded_cases_of_each_op():
    from support.op_checks import Built

    for family, op_types in op_cases.families().items():
        for op_type in set(op_types) & set(substitution._entries) - {"Equal", "NotEqual"}:
            for seed in range(min(SEEDS, 6)):
                case, answer = (
                    op_cases.generate(op_type, seed),
                    recorded_answers(family)[f"{op_type}/{seed}"],
                )
                with pytest.raises(ow.Error) if answer is None else contextlib.nullcontext():
                    results = Built(case, "nothing").run(backend="native")
                for actual, expected in zip(results, answer, strict=True) if answer else ():
                    assert_same(actual, expected, case.tolerance)


def test_words_never_become_objects_between_routines():
    def build(x):
        words = raw.StringSplitV2(raw.StringLower(x), " ")[1]
        return [raw.StringToHashBucketFast(ops.reshape(words, [-1, 1])[1:], num_buckets=9)]

    graph, fetches, feeds = graph_of(build, [np.array([b"A b c", b"D"], object)])
    session = ow.Session(graph, backend="native")
    with mock.patch.object(strings, "make_objects", side_effect=AssertionError):
        assert session.run(fetches, feeds)[0].shape == (3, 1)
    assert "native: StringSplitV2 routine" in session.explain(fetches, feeds)


def test_fingerprints_of_every_length():
    texts = np.array([np.random.RandomState(n).bytes(n) for n in [*range(200), 1000, 4097]], object)
    case = graph_of(lambda x: [raw.StringToHashBucketFast(x, num_buckets=(1 << 63) - 1)], [texts])
    assert_same_outcome(outcome("native", *case), outcome("numpy", *case), 0)


def test_a_pattern_that_makes_backtracking_explode():
    def build(x):
        return [raw.StaticRegexReplace(x, pattern="(?:a+)+b|(?:a|aa)+c", rewrite="")]

    with declines() as declined:
        (result,) = outcome("native", *graph_of(build, [np.array([b"a" * 50_000], object)]))
    assert (len(result[0]), declined) == (50_000, [])


@pytest.mark.parametrize("dtype", ["string", "int64"])
@pytest.mark.parametrize("is_dense", [False, True])
def test_lookups_follow_a_changing_table(dtype, is_dense):
    def spelled(numbers):
        return (
            np.array([b"k" * (n % 11) + b"%d" % n for n in numbers], object)
            if dtype == "string"
            else np.int64(numbers)
        )

    with ow.Graph().as_default() as graph:
        keys, values = ops.placeholder(dtype, [None]), ops.placeholder("int64", [None])
        if is_dense:
            reserved = (ops.constant(x) for x in spelled([-1, -2]))
            table = raw.MutableDenseHashTableV2(*reserved, value_dtype="int64")
        else:
            table = raw.MutableHashTableV2(key_dtype=dtype, value_dtype="int64")
        insert, remove = (
            raw.LookupTableInsertV2(table, keys, values),
            raw.LookupTableRemoveV2(table, keys),
        )
        found = raw.LookupTableFindV2(table, keys, np.int64(-7))
    rng, model, session = np.random.default_rng(0), {}, ow.Session(graph, backend="native")
    with declines() as declined:
        for turn in range(30):
            chosen, wanted = rng.integers(0, 300, (2, 40)).tolist()
            if turn % 7 == 6:
                session.run(remove, {keys: spelled(chosen)})
                model = {key: x for key, x in model.items() if key not in chosen}
            else:
                session.run(insert, {keys: spelled(chosen), values: [turn] * 40})
                model |= dict.fromkeys(chosen, turn)
            assert session.run(found, {keys: spelled(wanted)}).tolist() == [
                model.get(x, -7) for x in wanted
            ]
    assert 0 < len(declined) < 30 - 6  # Only after a removal, and not for good.
    if is_dense:
        with pytest.raises(ow.Error, match="empty key"):
            session.run(found, {keys: spelled([-1] * 300)})
