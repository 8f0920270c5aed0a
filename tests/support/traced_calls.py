"""Make one call eagerly, or in a graph whose arrays have no known sizes."""

import numpy as np

import opweave as ow
from opweave import ops


def leaves(value):
    return (
        [x for item in value for x in leaves(item)] if isinstance(value, list | tuple) else [value]
    )


def map_arrays(function, value):
    if isinstance(value, list | tuple):
        return type(value)(map_arrays(function, x) for x in value)
    return function(value) if isinstance(value, np.ndarray) else value


def is_inexact(x):
    dtype = ow.as_dtype(getattr(x.dtype, "name", x.dtype) if x.dtype != object else "string")
    return dtype.is_floating or dtype.is_complex


def weighted_sum(library, results):
    """A real number that depends on each inexact result in its own way."""
    total = 0
    for y in filter(is_inexact, leaves(results)):
        steps = library.cast(library.range(library.size(y)), "float32")
        weights = library.cast(library.cos(steps), y.dtype)
        part = library.reduce_sum(library.reshape(y, [-1]) * weights)
        total += library.cast(library.math.real(part) + 2 * library.math.imag(part), "float64")
    return total


def gradients(library, tape_type, function, args):
    """Those of `weighted_sum`, for each inexact array among the arguments."""
    sources = []
    with tape_type() as tape:

        def watched(array):
            tensor = library.constant(array)
            if is_inexact(array):
                tape.watch(tensor)
                sources.append(tensor)
            return tensor

        total = weighted_sum(library, function(*map_arrays(watched, args)))
    if isinstance(total, int) or not sources:
        return []
    found = zip(tape.gradient(total, sources), sources, strict=True)
    return [library.zeros_like(x) if g is None else library.convert_to_tensor(g) for g, x in found]


def in_graph(function, args):
    """The graph, the names of its results, and its feeds."""
    feeds = {}

    def fed(array):
        tensor = ops.placeholder(array.dtype, [None] * array.ndim)
        feeds[tensor.name] = array
        return tensor

    with ow.Graph().as_default() as graph:
        results = [ops.identity(x).name for x in leaves(function(*map_arrays(fed, args)))]
    return graph, results, feeds


def run_in_graph(function, args):
    graph, results, feeds = in_graph(function, args)
    with ow.Session(graph, backend="numpy") as session:
        return session.run(results, feeds)


def assert_same(actual, expected, tolerance=1e-4):
    for ours, theirs in zip(leaves(actual), leaves(expected), strict=True):
        ours, theirs = (
            np.asarray(x, object if isinstance(x, bytes) else None) for x in (ours, theirs)
        )
        if theirs.dtype.kind in "fc":
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)
