"""Contexts, ops and threads for testing the eager runtime."""

import concurrent.futures
import contextlib
import contextvars
import itertools
import threading

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.eager.devices import plugins
from opweave.opdefs import kernels

PATIENCE = 20
"""Seconds after which something counts as hanging."""
_numbers = itertools.count()


def full(name):
    return f"/job:localhost/replica:0/task:0/device:{name}"


def value(tensor):
    return np.asarray(tensor).tolist()


@contextlib.contextmanager
def running(**options):
    with ow.Context(**{"cpus": 3, **options}) as context, context.as_default():
        yield context


def new_op(kernel=None, **options):
    """The name of a fresh op, by default from one float to another."""
    name = f"EagerTestOp{next(_numbers)}"
    ow.register_op(name, **{"inputs": ["x: float"], "outputs": ["y: float"], **options})
    if kernel:
        ow.register_kernel(name)(kernel)
    return name


class Gate:
    """An op that passes its input on, once the gate is opened."""

    def __init__(self):
        self.is_reached, self._is_open = threading.Event(), threading.Event()
        self._op = getattr(ops.raw, new_op(self._pass, stateful=True, shape_fn=lambda x: x.shape))
        self.open = self._is_open.set

    def _pass(self, x):
        self.is_reached.set()
        assert self._is_open.wait(PATIENCE)
        return x

    def __call__(self, x):
        return self._op(x)


def in_thread(function, *, inherits=False):
    """A future. With `inherits`, the thread starts inside this one's `with` blocks."""
    future = concurrent.futures.Future()

    def run():
        try:
            future.set_result(function())
        except BaseException as exception:
            future.set_exception(exception)

    context = contextvars.copy_context() if inherits else contextvars.Context()
    threading.Thread(target=context.run, args=(run,), daemon=True).start()
    return future


def is_blocked(future):
    return bool(concurrent.futures.wait([future], 0.03).not_done)


def divide_by_zero():
    return ops.raw.FloorDiv(1, 0)


def all_reduce(x, size, merge_op="Add", final_op="Id", key=1, **attrs):
    return ops.raw.CollectiveReduce(
        x,
        group_size=size,
        group_key=1,
        instance_key=key,
        merge_op=merge_op,
        final_op=final_op,
        subdiv_offsets=[],
        **{"timeout_seconds": PATIENCE, **attrs},
    )


@contextlib.contextmanager
def private_registries():
    """Device types and kernels that are registered inside are gone afterwards."""
    known = dict(plugins.device_types)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "_supplied", dict(kernels._supplied))
        patch.setattr(plugins, "type_listeners", [])
        yield
    plugins.device_types.clear()
    plugins.device_types.update(known)
    for listener in kernels.replacement_listeners:
        listener()
