"""Seeded programs with variables, calls, branches and loops, and a device for each part."""

import random

import numpy as np

import opweave as ow
from opweave import ops

_ARITHMETIC = (ops.add, ops.subtract, lambda x, y: ops.tanh(x * y), lambda x, _: ops.identity(x))


class RandomProgram:
    """One seed gives one computation, whatever stands in a list of devices of the same length."""

    def __init__(self, seed, devices):
        self._draw, self._devices = random.Random(seed), devices
        self._variables = []
        for index in range(3):
            with self._somewhere():
                self._variables.append(ow.Variable(np.full(2, index / 4)))

    def results(self):
        function, found = ow.trace(lambda x, y: self._block([x, y], 3)), []
        for sign in (1, -1, 1):
            with self._somewhere():
                found += function(np.array([0.5, 2]) * sign, ops.identity(np.array([1.0, -3])))
        return np.array([*found, *(variable.numpy() for variable in self._variables)])

    def _somewhere(self):
        return ow.device(self._draw.choice(self._devices))

    def _block(self, values, depth):
        values, draw = list(values), self._draw

        def inner(*given):
            return tuple(self._block([*given, draw.choice(values)], depth - 1))

        for _ in range(draw.randint(1, 2 + depth * 2)):
            x, y, variable = draw.choice(values), draw.choice(values), draw.choice(self._variables)
            kind = draw.randrange(9 if depth else 5)

            with self._somewhere():
                if kind < 2:
                    values.append(draw.choice(_ARITHMETIC)(x, y))
                elif kind == 2:
                    values.append(variable.read_value())
                elif kind == 3:
                    variable.assign_add(ops.tanh(x))
                elif kind == 4:
                    values.append(ops.constant(np.full(2, draw.random())))
                else:
                    values += self._nested(kind - 5, inner, x, y)
        return [values[-1], draw.choice(values)]

    def _nested(self, kind, inner, x, y):
        if kind == 0:
            return ow.trace(inner)(x, y)
        if kind == 1:
            return ow.cond(x[0] > 0, lambda: inner(x), lambda: inner(y))
        if kind == 2:
            index = ops.cast(ops.abs(x[1]), "int32")
            return ow.switch_case(index, [lambda: inner(x), lambda: (y, x), lambda: inner(y)])
        count = self._draw.randrange(3)
        loop = ow.while_loop(lambda i, *_: i < count, lambda i, *x: (i + 1, *inner(*x)), (0, x, y))
        return loop[1:]
