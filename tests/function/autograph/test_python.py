"""Converted functions are still the user's Python: its side effects, its frames and its source."""
# ruff: noqa: RET503, SIM108

import importlib.util
import inspect
import subprocess
import sys
import traceback

import numpy as np
import pytest

import opweave as ow
from opweave import ops

ONE, THREE = np.float32(1), np.int32(3)


def op_types(function, *arguments):
    return [op.type for op in ow.trace(function).get_concrete_function(*arguments).graph]


def test_python_values_build_no_control_flow():
    def f(x, count, training):
        for i in range(count):
            if training and i == 1 or not count:  # noqa: RUF021
                continue
            x = x + 1
        return x

    assert [x for x in op_types(f, ONE, 3, True) if x != "Const"] == [
        "Placeholder",
        "AddV2",
        "AddV2",
    ]


def test_a_long_loop_is_one_node_and_an_early_return_one_branch():
    def f(x):
        for _ in ops.range(1000):
            x = x + 1
        if x > 0:
            return x
        return -x

    types = op_types(f, ONE)
    assert (types.count("StatelessWhile"), types.count("StatelessIf")) == (1, 1)


def test_side_effects_happen_once_for_each_trace():
    log, counts, calls = [], {"body": 0}, 0

    @ow.trace
    def f(x, n):
        nonlocal calls
        log.append("start")
        if x > 0:
            log.append("then")
            calls += 1
        else:
            log.append("else")
            calls += 1
        for _ in range(n):
            log.append("body")
            counts["body"] += 1
            calls += 1
            x += 1
        return x

    assert [float(f(ONE, np.int32(n))) for n in (0, 5)] == [1, 6]
    assert (log, counts, calls) == (["start", "then", "else", "body"], {"body": 1}, 3)


def test_a_method_may_count_its_traces_and_fill_a_cache():
    cache = {}

    def constant(name):
        if name not in cache:
            cache[name] = len(name)
        return cache[name]

    class Model:
        def __init__(self):
            self.traces = 0

        @ow.trace
        def __call__(self, x):
            while x < 5:
                self.traces += 1
                x += constant("ab")
            return x

    model = Model()
    assert (float(model(ONE)), model.traces, cache) == (5, 1, {"ab": 2})


def test_effects_on_variables_run_only_where_python_would_run_them():
    tests, hits = ow.Variable(0), ow.Variable(0)

    @ow.trace
    def f(n):
        while tests.assign_add(1) <= n:
            if tests % 2 == 0 and hits.assign_add(1) > 1:
                break

    for n, expected in [(0, (1, 0)), (3, (4, 1)), (9, (4, 2))]:
        tests.assign(0), hits.assign(0)
        f(np.int32(n))
        assert (int(tests), int(hits)) == expected


def test_a_variable_in_a_loop_variable_is_read_afresh():
    v = ow.Variable(0.0)

    def f(n):
        state = v, 0.0
        for _ in range(n):
            v.assign_add(1)
            state = state[0], state[1] + state[0]
        return state[1]

    assert float(ow.trace(f)(THREE)) == 6


def test_a_class_attribute_is_merged():
    def f(x):
        class Settings:
            scale = 1.0

        if x > 0:
            Settings.scale = 2.0
        return x * Settings.scale

    assert [float(ow.trace(f)(x)) for x in (ONE, -ONE)] == [2, -1]


def test_an_assert_on_a_tensor_is_checked_on_each_run():
    @ow.trace
    def f(x, n):
        assert n > 0, "a Python assertion"
        if x < 5:
            assert x > 0, ("x is", x)
        return x

    assert float(f(ONE, 1)) == 1
    with pytest.raises(ow.InvalidArgumentError, match=r"x is.*-1.*at test_python.py:\d+"):
        f(-ONE, 1)
    with pytest.raises(AssertionError, match="a Python assertion"):
        f(ONE, 0)


def test_maximum_iterations():
    def f(x):
        while x > 0:
            ow.set_loop_options(maximum_iterations=4)
            x += 1
        return x

    assert float(ow.trace(f)(ONE)) == 5


def test_an_eager_tape_differentiates_a_converted_function():
    w = ow.Variable(2.0)

    @ow.trace
    def f(n):
        y = 1.0
        for i in range(n):
            y = y * w if i != 1 else y
        return y

    with ow.GradientTape() as tape:
        y = f(np.int32(4))
    assert float(tape.gradient(y, w)) == 12


def failing_helper(x):
    while x > 0:
        x = x.misspelled
    return x


def test_tracebacks_show_the_users_lines():
    def f(x):
        if x > 0:
            x = failing_helper(x)
        return x

    with pytest.raises(AttributeError) as caught:
        ow.trace(f)(ONE)
    frames = traceback.extract_tb(caught.value.__traceback__)[-2:]
    assert [(x.filename, x.name, x.line) for x in frames] == [
        (__file__, "f", "x = failing_helper(x)"),
        (__file__, "failing_helper", "x = x.misspelled"),
    ]


def test_a_debugger_steps_through_the_users_lines_and_sees_the_variables():
    def f(x):
        y = x
        if x > 0:
            y = x + 1
        else:
            y = x - 1
        return y

    seen, first = {}, f.__code__.co_firstlineno

    def tracer(frame, event, argument):
        if frame.f_code.co_name != "f" or frame.f_code.co_filename != __file__:
            return None
        seen.setdefault(frame.f_lineno - first, "y" in frame.f_locals)
        return tracer

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        ow.trace(f)(ONE)
    finally:
        sys.settrace(before)
    assert list(seen.items()) == [
        (0, False),
        (1, False),
        (2, True),
        (3, True),
        (5, True),
        (6, True),
    ]


def test_nested_definitions_and_locals_look_as_they_would():
    found = []

    def f(x):
        def inner(a: int = 1, *, b=2) -> int:
            """Text."""

        class Local:
            pass

        found.append((inner.__qualname__, inner.__doc__, str(inspect.signature(inner))))
        found.append((Local.__qualname__, sorted(locals())))

    f(ONE), ow.trace(f)(ONE)
    assert found[:2] == found[2:]


def test_python_jumps_keep_their_meaning_in_finally():
    def f(x):
        for i in range(3):
            try:
                raise KeyError
            finally:
                if i < 2:
                    continue  # noqa: B012
                return x + i  # noqa: B012

    assert float(ow.trace(f)(ONE)) == 3


SOURCE = "def f(x):\n    if x > 0 and x < 5:\n        return x + 1\n    return x\n"


def test_a_function_with_no_source_runs_unless_it_needs_converting():
    namespace = {}
    exec(compile(SOURCE, "<stdin>", "exec"), namespace)
    assert int(ow.trace(namespace["f"])(1)) == 2
    with pytest.raises(ow.InvalidArgumentError, match=r"<stdin>:2\n.*no source.*opweave\.cond"):
        ow.trace(namespace["f"])(ONE)


@pytest.mark.parametrize("edit", [("+ 1", "+ 2"), ("and", "or "), ("def", "\ndef"), (":", "")])
def test_source_that_changed_on_disk_is_not_used(tmp_path, edit):
    path = tmp_path / "edited.py"
    path.write_text(SOURCE)
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text(SOURCE.replace(*edit))
    assert int(ow.trace(module.f)(1)) == 2
    with pytest.raises(ow.InvalidArgumentError, match="has changed since it was loaded"):
        ow.trace(module.f)(ONE)


def test_a_notebook_cell_that_is_compiled_in_pieces(monkeypatch):
    import ast
    import linecache

    cell = "from opweave import ops\ndef f(x):\n    return ops.abs(x) if x < 0 else x * 2\n"
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, cell.splitlines(True), "<cell>"))
    namespace = {"__name__": "__main__"}
    for statement in ast.parse(cell).body:
        exec(compile(ast.Module([statement], []), "<cell>", "exec"), namespace)
    assert float(ow.trace(namespace["f"])(ONE)) == 2


def test_a_command_line_program():
    program = f"import opweave as ow\n{SOURCE}print(float(ow.trace(f)(ow.ops.constant(1.0))))"
    run = subprocess.run([sys.executable, "-P", "-c", program, "extra"], capture_output=True)
    assert run.stdout.strip() == b"2.0", run.stderr


def test_a_float_that_a_branch_rounded_is_not_widened_in_silence():
    def scaled(x, factors):
        factor = factors[0] if x > 0 else factors[1]
        return x * factor

    one = ops.constant(1.0, "float64")
    assert float(ow.trace(scaled)(one, (0.5, 0.25))) == 0.5
    assert float(ow.trace(scaled)(ops.constant(1.0), (0.1, 0.2))) == np.float32(0.1)
    with pytest.raises(ow.Error, match=r"ops\.constant\(number, 'float64'\)"):
        ow.trace(scaled)(one, (0.1, 0.2))
