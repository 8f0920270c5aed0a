"""Generator: a random generator whose state is a Variable."""

from __future__ import annotations

import numbers
import secrets
from typing import Any, Self

import numpy as np

from ..graph.operands import as_tensor
from ..graph.ops.arrays import as_sizes
from ..graph.seam import call
from ..graph.tensor import Operand, Tensor
from ..schemas import dtypes
from ..schemas.dtypes import DTypeLike, as_dtype
from ..schemas.errors import InvalidArgumentError
from ..schemas.public import public
from .module import Trackable
from .variable import Variable

_PHILOX = 1
_WORDS, _WORD = 3, 1 << 64


@public(
    "from_seed from_non_deterministic_state from_state state reset reset_from_seed skip",
    "normal truncated_normal uniform uniform_full_int make_seeds split",
)
class Generator(Trackable):
    """Draws the numbers that `tf.random.Generator` does with its default algorithm, Philox.

    Eager code and traces share its sequence, and a checkpoint or a SavedModel keeps its place.
    """

    def __init__(self, state: Any) -> None:
        words = _words(state)
        # TensorFlow's checkpoints know the state by this attribute's name.
        self._state_var = Variable(words, False, name="random_generator/StateVar", shape=[_WORDS])

    @classmethod
    def from_seed(cls, seed: Any) -> Self:
        """From an integer of up to 192 bits, or from up to three integers."""
        return cls(_state_for(seed))

    @classmethod
    def from_non_deterministic_state(cls) -> Self:
        """Seeded by the operating system."""
        return cls.from_seed(secrets.randbits(64 * _WORDS))

    @classmethod
    def from_state(cls, state: Any) -> Self:
        """A generator that goes on from a copy of another's `state`."""
        return cls(state)

    @property
    def state(self) -> Variable:
        """Three int64 words: the low and high halves of a counter, and a key."""
        return self._state_var

    def reset(self, state: Any) -> None:
        """Go on from this state."""
        self._state_var.assign(_words(state))

    def reset_from_seed(self, seed: Any) -> None:
        """Start the sequence that `from_seed` would."""
        self.reset(_state_for(seed))

    def skip(self, delta: Any) -> Tensor:
        """Move on as drawing so many numbers would. It returns the state before that."""
        count = call("Cast", delta, DstT=dtypes.uint64)
        return call("RngReadAndSkip", self._state_var.handle, _PHILOX, count)

    def normal(
        self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: DTypeLike = dtypes.float32
    ) -> Tensor:
        """Values from a normal distribution."""
        return self._draw("StatelessRandomNormalV2", shape, dtype) * stddev + mean

    def truncated_normal(
        self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: DTypeLike = dtypes.float32
    ) -> Tensor:
        """Values from a normal distribution, all within two standard deviations of the mean."""
        return self._draw("StatelessTruncatedNormalV2", shape, dtype) * stddev + mean

    def uniform(
        self, shape: Any, minval: Any = 0, maxval: Any = None, dtype: DTypeLike = dtypes.float32
    ) -> Tensor:
        """Values from minval up to, but not including, maxval (1 for floats).

        Integers need both bounds, or None for both, which means the type's whole range.
        """
        kind = as_dtype(dtype)
        if not kind.is_integer:
            low, high = as_tensor(minval, kind), as_tensor(1 if maxval is None else maxval, kind)
            return self._draw("StatelessRandomUniformV2", shape, kind) * (high - low) + low
        if (minval is None) != (maxval is None):
            raise InvalidArgumentError("to draw integers, give both minval and maxval, or neither")
        if minval is None:
            return self.uniform_full_int(shape, kind)
        bounds = as_tensor(minval, kind), as_tensor(maxval, kind)
        return self._draw("StatelessRandomUniformIntV2", shape, kind, *bounds)

    def uniform_full_int(self, shape: Any, dtype: DTypeLike = dtypes.uint64) -> Tensor:
        """Integers from the type's whole range."""
        return self._draw("StatelessRandomUniformFullIntV2", shape, dtype)

    def make_seeds(self, count: int = 1) -> Tensor:
        """A matrix of two rows, each column of which is a seed for the stateless random ops."""
        keys = self.uniform_full_int([count], dtypes.int64)
        return call("Pack", [keys, call("ZerosLike", keys)])

    def split(self, count: int = 1) -> list[Generator]:
        """New generators, independent of this one and of each other."""
        keys = self.uniform_full_int([count], dtypes.int64)
        return [Generator(as_tensor([0, 0, key])) for key in keys]

    def _draw(self, op_type: str, shape: Any, dtype: DTypeLike, *bounds: Tensor) -> Tensor:
        sizes = as_tensor(as_sizes(shape))
        words = call("Bitcast", self.skip(call("Prod", sizes, 0)), type=dtypes.uint64)
        return call(op_type, sizes, words[2:], words[:2], _PHILOX, *bounds, dtype=dtype)

    def __repr__(self) -> str:
        return f"<Generator {self._state_var!r}>"


def _words(values: Any) -> Tensor:
    """Integers as int64. Those that need all 64 bits wrap around."""
    if isinstance(values, Operand):
        return call("Cast", values, DstT=dtypes.int64)
    items = np.asarray(values, object).ravel().tolist()
    if not all(isinstance(x, numbers.Integral) for x in items):
        raise InvalidArgumentError(f"a seed or a state is made of integers, not {values!r:.60}")
    return as_tensor(np.array([int(x) % _WORD for x in items], np.uint64).view(np.int64))


def _state_for(seed: Any) -> Tensor:
    if isinstance(seed, int):
        return _words([seed >> (64 * index) for index in range(_WORDS)])
    given = call("Reshape", _words(seed), [-1])[:_WORDS]
    return call("ConcatV2", [np.zeros(_WORDS, np.int64), given], 0)[-_WORDS:]
