import contextlib
import gc
import random
import sys
import threading
import weakref

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.eager import (
    PATIENCE,
    Gate,
    all_reduce,
    divide_by_zero,
    in_thread,
    is_blocked,
    new_op,
    running,
    value,
)
from support.graphs import refused

Executor, Cancellation, options = ow.eager.Executor, ow.eager.Cancellation, ow.eager.options


@pytest.fixture
def context():
    with running(asynchronous=True) as context:
        yield context


def failing():
    return refused("FloorDiv", "zero")


def cancelled():
    return refused("cancelled", code=ow.Code.CANCELLED)


def test_a_synchronous_failure_is_raised_at_once_and_leaves_no_mark(context):
    with options(executor=Executor(asynchronous=False)):
        with failing():
            divide_by_zero()
        assert value(ops.constant(1) + 1) == 2
    context.wait()


def test_each_thread_may_have_its_own_executor():
    where = getattr(ops.raw, new_op(lambda x: np.float32(threading.get_native_id())))
    with running() as context, Executor() as executor, options(executor=executor):

        def other():
            with context.as_default():
                return float(where(0.0)) == threading.get_native_id()

        assert context.executor is executor
        assert float(where(0.0)) != threading.get_native_id()
        assert in_thread(other).result(PATIENCE)


@pytest.mark.parametrize("executor_first", [False, True])
def test_executor_and_context_close_in_either_order(executor_first):
    context, executor = ow.Context(), Executor()
    with context.as_default(), options(executor=executor):
        y = ops.constant(2) * 3
    for closable in (executor, context)[:: 1 if executor_first else -1]:
        closable.close()
        assert executor.in_flight == 0
    assert value(y) == 6
    with options(executor=executor), refused("closed", code=ow.Code.FAILED_PRECONDITION):
        ops.constant(1)


def test_asynchronous_ops_return_at_once_and_run_in_order(context):
    gate, variable = Gate(), ow.Variable(0.0)
    gate(1.0)
    reads = []
    for digit in (1, 2, 3):
        variable.assign(variable * 10 + digit)
        reads.append(variable.read_value())
    assert context.executor.in_flight > 10
    gate.open()
    assert list(map(float, reads)) == [1, 12, 123]


def test_only_a_value_or_an_unknown_shape_blocks(context):
    gate = Gate()
    doubled = gate([1.0, 1.0, 3.0]) * 2
    distinct = ops.raw.Unique(doubled).y
    assert (doubled.dtype, doubled.shape, distinct.dtype) == ("float32", [3], "float32")
    readers = [in_thread(lambda: distinct.shape), in_thread(lambda: value(doubled))]
    readers.append(in_thread(lambda: doubled.nbytes))
    assert all(map(is_blocked, readers))
    gate.open()
    assert [reader.result(PATIENCE) for reader in readers] == [[2], [2, 2, 6], 12]


def test_an_array_may_be_changed_once_the_call_has_returned(context):
    gate, array = Gate(), np.ones(2, np.float32)
    gate(1.0)
    results = ops.identity(array), ow.trace(lambda x: x)(array), context.copy_to(array, "CPU:1")
    array[...] = 5
    gate.open()
    assert list(map(value, results)) == [[1, 1]] * 3


def test_submission_blocks_at_the_in_flight_limit(context):
    gate = Gate()
    with Executor(max_in_flight=2) as executor, options(executor=executor):
        y = -gate(1.0)
        third = in_thread(lambda: y * 3, inherits=True)
        assert is_blocked(third) and executor.in_flight == 2
        gate.open()
        assert value(third.result(PATIENCE)) == -3
    with refused("max_in_flight"):
        Executor(max_in_flight=-1)


def test_a_failure_poisons_the_executor_until_it_is_cleared(context):
    gate, variable = Gate(), ow.Variable(1)
    before = gate(1.0)
    failed, behind = divide_by_zero(), ops.constant(5)
    variable.assign(2)
    gate.open()
    for use in (context.wait, context.executor.wait, failed.numpy, behind.numpy, context.wait):
        with failing():
            use()
    with refused("queued at", "support/eager.py"):
        ops.constant(1)
    context.executor.clear_error()
    assert (value(before), int(variable)) == (1, 1)
    for use in (failed.numpy, lambda: behind.shape, lambda: behind + 1, lambda: -failed):
        with failing():
            use()
    context.wait()
    assert "FloorDiv" in repr(failed)


def test_a_failure_reaches_an_op_that_waits_for_it_on_another_executor(context):
    gate, other = Gate(), Executor()
    gate(1.0)
    failed = divide_by_zero()
    with options(executor=other):
        dependent = -failed
    gate.open()
    for use in (other.wait, dependent.numpy):
        with failing():
            use()


def test_waiting_on_a_context_drains_every_executor(context):
    gate = Gate()
    with options(executor=Executor()):
        gate(1.0)
        divide_by_zero()
    gc.collect(0)
    wait = in_thread(context.wait)
    assert is_blocked(wait)
    gate.open()
    with failing():
        wait.result(PATIENCE)
    context.clear_errors()
    context.wait()


@pytest.mark.parametrize("create", [Executor, lambda: ow.Context(asynchronous=True)])
def test_closing_raises_an_error_that_nobody_has_seen(create):
    owner = create()
    with options(executor=owner) if isinstance(owner, Executor) else owner.as_default():
        divide_by_zero()
    with failing():
        owner.close()
    owner.close()


def test_an_exception_in_the_block_abandons_the_pending_ops():
    with pytest.raises(KeyboardInterrupt), running(asynchronous=True):
        y = all_reduce(1.0, size=2)
        raise KeyboardInterrupt
    with cancelled():
        y.numpy()


def test_a_kernel_may_use_its_own_context(context):
    def kernel(x):
        with context.as_default():
            y = ops.constant(x) * 2
            context.wait()
            return y.numpy()

    y = getattr(ops.raw, new_op(kernel))(2.0)
    assert in_thread(y.numpy).result(PATIENCE) == 4


def test_cancelling_happens_once_and_calls_each_waiting_callback():
    cancellation, calls = Cancellation(), []
    callbacks = [lambda n=n: calls.append(n) for n in range(3)]
    assert all(map(cancellation.add_callback, [callbacks[0], lambda: 1 / 0, *callbacks[1:]]))
    assert cancellation.remove_callback(callbacks[1]) and not cancellation.is_cancelled
    with pytest.raises(ZeroDivisionError):
        cancellation.cancel()
    assert not cancellation.add_callback(callbacks[1])
    assert not cancellation.remove_callback(callbacks[0])
    cancellation.cancel()
    assert cancellation.is_cancelled and calls == [0, 2]


def test_an_op_that_has_not_started_is_cancelled(context):
    gate, cancellation, variable = Gate(), Cancellation(), ow.Variable(0)
    gate(1.0)
    with options(cancellation=cancellation):
        variable.assign(1)
    cancellation.cancel()
    gate.open()
    with cancelled():
        context.wait()
    context.clear_errors()
    assert int(variable) == 0
    with running(), options(cancellation=cancellation), options(cancellation=Cancellation()):  # noqa: SIM117
        with cancelled():
            ops.constant(1)


def endless(x):
    return ow.trace(lambda x: ow.while_loop(lambda x: x > 0, lambda x: (x * 0.5 + 1,), (x,))[0])(x)


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    ("job", "backend"),
    [(endless, "numpy"), (endless, "native"), (lambda x: all_reduce(x, size=2), "numpy")],
    ids=["looping", "looping natively", "blocked"],
)
def test_a_running_op_is_cancelled(job, backend, asynchronous):
    cancellation = Cancellation()
    with running(asynchronous=asynchronous, backend=backend), options(cancellation=cancellation):
        outcome = in_thread(lambda: value(job(np.float32(1))), inherits=True)
        assert is_blocked(outcome)
        cancellation.cancel()
        with cancelled():
            outcome.result(PATIENCE)


@pytest.mark.parametrize("waits_for", ["an input", "room"])
def test_a_call_that_waits_is_cancelled(context, waits_for):
    gate, cancellation, narrow = Gate(), Cancellation(), Executor(max_in_flight=1)
    with options(executor=narrow):
        x = gate(1.0)
    executor = narrow if waits_for == "room" else Executor(asynchronous=False)
    with options(executor=executor, cancellation=cancellation):
        outcome = in_thread(lambda: -x, inherits=True)
    assert is_blocked(outcome)
    cancellation.cancel()
    with cancelled():
        outcome.result(PATIENCE)
    gate.open()


@pytest.fixture
def frequent_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("frequent_thread_switches")
def test_many_threads_lose_no_error_do_not_hang_and_leak_nothing():
    ran, arrays = [], []

    def kernel(x, *, fails):
        ran.append((int(x), fails))
        if fails:
            raise ow.AbortedError(f"ticket {int(x)}.")
        arrays.append(weakref.ref(result := x + np.zeros(3, np.float32)))
        return result

    punch = getattr(ops.raw, new_op(kernel, attrs=["fails: bool"], stateful=True))
    threads_before, context = set(threading.enumerate()), ow.Context()
    executors = [Executor(max_in_flight=limit) for limit in (0, 1, 4)]

    def client(number):
        draw, tickets = random.Random(number), {}
        for ticket in range(number * 1000, number * 1000 + 150):
            executor = draw.choice(executors)
            with context.as_default(), options(executor=executor):
                try:
                    tickets[ticket] = punch(float(ticket), fails=draw.random() < 0.1)
                    if draw.random() < 0.1:
                        draw.choice([executor, context]).wait()
                except ow.AbortedError:
                    executor.clear_error()
        outcomes = {}
        for ticket, tensor in tickets.items():
            try:
                outcomes[ticket] = value(tensor)
            except ow.AbortedError as error:
                outcomes[ticket] = int(error.message.split("ticket ")[1].partition(".")[0])
        return outcomes

    clients = [in_thread(lambda number=number: client(number)) for number in range(8)]
    outcomes = {x: y for future in clients for x, y in future.result(PATIENCE).items()}
    verdicts = dict(ran)
    assert len(verdicts) == len(ran) and set(verdicts) <= set(outcomes)
    assert 10 < sum(verdicts.values()) < len(verdicts) / 2
    for ticket, outcome in outcomes.items():
        if ticket in verdicts:
            assert outcome == (ticket if verdicts[ticket] else [ticket] * 3)
        else:
            assert verdicts[outcome] is True  # It was queued behind that failure.
    for closable in (*executors, context):
        closable.close()
    gc.collect()
    assert not any(array() is not None for array in arrays)
    assert not [x for x in set(threading.enumerate()) - threads_before if "opweave" in x.name]


def test_a_context_that_is_dropped_takes_its_thread_with_it():
    before, context = set(threading.enumerate()), ow.Context(asynchronous=True)
    with context.as_default(), contextlib.suppress(ow.Error):
        y = ops.constant(1) + 1
        divide_by_zero().numpy()
    (thread,), reference = set(threading.enumerate()) - before, weakref.ref(context)
    del context
    gc.collect()
    thread.join(PATIENCE)
    assert (reference(), thread.is_alive(), value(y)) == (None, False, 2)
