"""Compare vmap with a Python loop over the examples."""

import numpy as np

import opweave as ow
from opweave import ops
from support.gradient_checks import assert_all_close, noise, results_of

SIZE = 3


def batch_of(x, seed):
    """Examples near x, so that they stay in the op's domain and keep their shapes."""
    return np.stack([x * (1 + 0.03 * noise(x.real, seed + i)) for i in range(SIZE)]).astype(x.dtype)


def axes_to_try(count):
    """Every input batched, and each alone."""
    alone = [tuple(0 if i == j else None for i in range(count)) for j in range(count)]
    return list(dict.fromkeys([(0,) * count, *alone]))


def by_loop(function, args, axes=None):
    """What `vmap(function, axes)(*args)` should give, as a list of arrays."""
    axes = axes or [0] * len(args)
    pairs = list(zip(args, axes, strict=True))
    size = next(len(x) for x, axis in pairs if axis == 0)
    rows = [
        as_list(function(*(ops.constant(x if axis is None else x[i]) for x, axis in pairs)))
        for i in range(size)
    ]
    return [np.stack(column) for column in zip(*rows, strict=True)]


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


class BatchedCase:
    """A gradient case under vmap, with the inputs whose axis is 0 batched."""

    def __init__(self, case, axes):
        self.function = lambda *xs: results_of(case.function, xs)
        self.axes, self.mapped = axes, ow.vmap(self.function, axes)
        pairs = enumerate(zip(case.inputs, axes, strict=True))
        self.args = [x if axis is None else batch_of(x, 10 * i) for i, (x, axis) in pairs]

    def expected(self):
        return by_loop(self.function, self.args, self.axes)

    def check_eagerly(self):
        assert_all_close(self.mapped(*map(ops.constant, self.args)), self.expected())

    def in_graph(self, knowledge):
        """A graph that knows no batch size, its results, and their feeds."""
        with ow.Graph().as_default() as graph:
            given = []
            for x, axis in zip(self.args, self.axes, strict=True):
                shape = [None] * x.ndim if knowledge == "ranks" else list(x.shape)
                given.append(
                    ops.placeholder(x.dtype, shape if axis is None else [None, *shape[1:]])
                )
            results = self.mapped(*given)
        return graph, results, {x.name: y for x, y in zip(given, self.args, strict=True)}
