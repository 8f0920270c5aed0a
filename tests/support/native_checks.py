"""Run a graph on the native back end and on numpy, and see what was compiled."""

import contextlib
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native import backend, region
from opweave.backends.native.running import workspace
from support.rounding import assert_within_rounding


def noise(*shape, seed=0, scale=1.0):
    rng = np.random.default_rng([seed, *shape])
    return (scale * rng.standard_normal(shape)).astype(np.float32)


@contextlib.contextmanager
def watching():
    """Record what is left to numpy and how each native run ends. Fresh memory holds NaNs."""
    seen = SimpleNamespace(reasons={}, completed=[], programs=[])
    schedule, run, allocate = backend.Schedule, region.NativeRegion.run, workspace.aligned_bytes

    def record_schedule(steps, reasons):
        seen.reasons.update({op.type: reason for op, reason in reasons.items()})
        return schedule(steps, reasons)

    def record_run(self, *arrays):
        results = None
        try:
            results = run(self, *arrays)
        finally:
            seen.completed.append(results is not None)
            seen.programs += [x for x in self.programs if x not in seen.programs]
        return results

    def poisoned(count):
        block = allocate(count)
        block.fill(0xFF)
        return block

    with (
        mock.patch.object(backend, "Schedule", record_schedule),
        mock.patch.object(region.NativeRegion, "run", record_run),
        mock.patch.object(workspace, "aligned_bytes", poisoned),
    ):
        yield seen


def graph_of(build, *arrays):
    """The graph, fetches and feeds for calling `build` on these arrays."""
    with ow.Graph().as_default() as graph:
        inputs = [ops.placeholder(np.asarray(x).dtype, np.shape(x)) for x in arrays]
        outputs = build(*inputs)
    fetches = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    return graph, fetches, {x.name: np.asarray(y) for x, y in zip(inputs, arrays, strict=True)}


def assert_close(actual, expected, tolerance):
    """Floats may differ by a share of the largest finite value, as long sums do."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def run_both(build, *arrays):
    graph, fetches, feeds = graph_of(build, *arrays)
    expected = ow.Session(graph, backend="numpy", optimize=False).run(fetches, feeds)
    with watching() as seen:
        actual = ow.Session(graph, backend="native").run(fetches, feeds)
    return [np.asarray(x) for x in actual], [np.asarray(x) for x in expected], seen


def check(build, *arrays, tolerance=2e-5, on_numpy=(), declines=False):
    """Assert that the back ends agree, and that all but the ops `on_numpy` ran as native code."""
    actual, expected, seen = run_both(build, *arrays)
    assert set(seen.reasons) == set(on_numpy), seen.reasons
    assert seen.completed or on_numpy
    assert all(seen.completed) != declines
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, tolerance)
    return seen


def serve(build, shapes, requests, *, tolerance=2e-5, config=None):
    """Compare the back ends on each request, whether it gives an answer or an error."""
    with ow.Graph().as_default() as graph:
        pairs = zip(requests[0], shapes, strict=True)
        inputs = [ops.placeholder(np.asarray(x).dtype, shape) for x, shape in pairs]
        fetches = build(*inputs)
    fetches = fetches if isinstance(fetches, list) else [fetches]
    plain, native = (ow.Session(graph, config, backend=x) for x in ("numpy", "native"))
    with watching() as seen:
        for request in requests:
            feeds = dict(zip(inputs, request, strict=True))
            try:
                expected = plain.run(fetches, feeds)
            except ow.Error as error:
                with pytest.raises(type(error)):
                    native.run(fetches, feeds)
                continue
            for ours, theirs in zip(native.run(fetches, feeds), expected, strict=True):
                assert_close(ours, theirs, tolerance)
    return seen


def check_elements(build, *inputs):
    """Run as native code on each of these inputs, and judge every element by its own inputs."""
    graph, fetches, (name,) = graph_of(build, inputs[0])
    session = ow.Session(graph, backend="native")
    with watching() as seen:
        for x in inputs:
            assert_within_rounding(session.run(fetches, {name: x}), graph, fetches, {name: x})
    assert not seen.reasons
    assert seen.completed == [True] * len(inputs)
    return seen


def kernel_labels(seen):
    return [label for label, _ in seen.programs[0].labels]
