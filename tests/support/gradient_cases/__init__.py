"""Uses of every op that has a gradient. The arrays given to `case` are what is varied."""

from collections import namedtuple

import numpy as np

from opweave.ops import raw

Case = namedtuple("Case", "op_types function inputs order knowledge differs")
CASES = []
rng = np.random.RandomState(0)


def case(op_types, function, *inputs, order=2, knowledge="nothing", differs=""):
    """`op_types` are the ops it checks; those after the first may be part of its gradient.

    `differs` says why TensorFlow's own gradient cannot be compared.
    """
    CASES.append(Case(op_types.split(), function, inputs, order, knowledge, differs))


def op(op_types, *arguments, order=2, knowledge="nothing", differs="", **attrs):
    """A case of one op, in which every array of floats is varied."""
    varied = [
        i for i, x in enumerate(arguments) if isinstance(x, np.ndarray) and x.dtype.kind in "fc"
    ]

    def function(*xs):
        given = dict(enumerate(arguments)) | dict(zip(varied, xs, strict=True))
        return getattr(raw, op_types.split()[0])(*given.values(), **attrs)

    inputs = [arguments[i] for i in varied]
    case(op_types, function, *inputs, order=order, knowledge=knowledge, differs=differs)


def real(*shape):
    return np.asarray(rng.normal(size=shape))


def single(*shape):
    return real(*shape).astype(np.float32)


def unit(*shape):
    return np.asarray(rng.uniform(0.15, 0.85, shape))


def cplx(*shape):
    return np.asarray(real(*shape) + 1j * real(*shape))


def apart(*shape):
    """No two are close, so that a small change moves no maximum."""
    return np.float32(rng.permutation(np.prod(shape)).reshape(shape) / 10 - 1.05)


NONE = "it has none"
PARTIAL = "it has none for some inputs"
REAL_ONLY = "it has none for complex numbers"
NO_KERNEL = "it cannot run this on a CPU"
