import gc
import threading
import time
import warnings
import weakref

import numpy as np
import pytest

import opweave as ow
from support.graphs import refused

ONE = np.float32(1)
pytestmark = pytest.mark.filterwarnings("ignore:.*keeps being traced")


def test_values_that_python_calls_equal_get_their_own_traces():
    seen = []
    record = ow.trace(lambda value: seen.append(repr(value)))
    values = [1, True, 1.0, 0.0, -0.0, float("nan"), (1,), [1], {1}, {True}]
    for value in [*values, *values, float("nan")]:
        record(value)
    assert seen == [repr(value) for value in values]


def test_a_retrace_says_what_changed():
    function = ow.trace(lambda x, options: x)
    function(ONE, {"rate": 1})
    function(np.ones(2, np.float32), {"rate": 1})
    function(ONE, {"rate": 2.5})
    function(ONE, [])
    assert function.retrace_reasons == [
        "x changed from float32[] to float32[2]",
        "options['rate'] changed from 1 to 2.5",
        "options changed from {'rate': *} to []",
    ]


def test_a_function_that_keeps_retracing_warns_once():
    function = ow.trace(lambda step: None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for step in range(30):
            function(step)
    (warning,) = caught
    assert "step changed from 4 to 5" in str(warning.message) and warning.filename == __file__


def test_the_cache_is_bounded_and_keeps_what_is_in_use():
    function = ow.trace(lambda x, step: x + step)
    first = weakref.ref(function.get_concrete_function(ONE, 0).graph)
    for step in range(1, 100):
        function(ONE, step)
        function(ONE, -1)
    gc.collect()
    assert first() is None and function.trace_count == 101


def test_memory_stays_level_while_a_training_step_keeps_retracing():
    weights = ow.Variable(ONE)

    @ow.trace
    def step(x, rate):
        with ow.GradientTape() as tape:
            y = x * weights
        weights.assign_sub(rate * tape.gradient(y, weights))

    def objects_after(calls):
        for call in calls:
            step(ONE, 1 / call)
        while gc.collect():  # A plan becomes garbage only once its trace is collected.
            pass
        return len(gc.get_objects())

    before = objects_after(range(1, 101))
    assert objects_after(range(101, 201)) - before < 100


class Model:
    def __init__(self):
        self.weight = ow.Variable(2.0)

    def plain(self, x):
        return x * self.weight

    traced = ow.trace(plain)


@pytest.mark.parametrize(
    "use",
    [
        lambda call, model: model.traced(ONE),
        lambda call, model: call(model.plain),
        lambda call, model: call(model.weight),
        lambda call, model: call(model),
    ],
)
def test_the_cache_keeps_no_argument_or_its_variables_alive(use):
    @ow.trace
    def call(thing):
        return thing(ONE) if callable(thing) else getattr(thing, "weight", thing) * 1

    model = Model()
    for _ in range(5):
        assert float(use(call, model)) == 2
    references = [weakref.ref(x) for x in (model, model.weight, model.weight.handle.array.item())]
    del model
    for _ in range(3):
        gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_threads_share_one_trace():
    @ow.trace
    def slow(x):
        time.sleep(0.02)
        return x + 1

    results = []
    threads = [threading.Thread(target=lambda: results.append(float(slow(ONE)))) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (results, slow.trace_count) == ([2] * 6, 1)


def test_a_mutable_value_that_cannot_be_followed_is_refused():
    with refused("bytearray"):
        ow.trace(lambda data: None)(bytearray(b"a"))


def test_reduce_retracing_forgets_the_sizes_that_vary():
    shapes = []

    @ow.trace(reduce_retracing=True)
    def double(x, factor=2):
        shapes.append(list(x.shape))
        return x * factor

    for shape in [(2, 3), (2, 3), (4, 3), (5, 3), (2, 3), (7,), (5, 1), (9, 9)]:
        np.testing.assert_array_equal(double(np.ones(shape)), np.full(shape, 2))
    double(np.ones((6, 3)), 3)
    assert shapes == [[2, 3], [None, 3], [7], [None, None], [6, 3]]
