"""Uniform, normal and categorical random numbers, with TensorFlow's streams."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ....graph.operation import Operation
from ....opdefs.families.stateless_random import SCRAMBLING_KEY, check_algorithm
from ....opdefs.philox import BLOCKS_PER_SAMPLE
from ..emit import Value
from ..expressions import PRODUCED, Apply, Literal, Load, Node, Reduce, Store, apply
from ..formulas import INTEGERS, Formula, cast_to, require
from ..halves import HALVES
from ..kernels.elementwise import Map
from ..kernels.philox import Position, Samples, normal, uniform
from ..kernels.scan import Scan
from ..kernels.sorting import Search
from ..memory import MisfitError, UnsupportedError, View, allocate, constant
from ..sizes import ceil_div
from .scope import Lowered, Scope, element_type, operand, rule
from .variables import variable

_STATEFUL = {"RandomUniform": uniform, "RandomUniformInt": uniform, "RandomStandardNormal": normal}
_STATELESS = {
    "StatelessRandomUniform": uniform,
    "StatelessRandomUniformFullInt": uniform,
    "StatelessRandomUniformInt": uniform,
    "StatelessRandomNormal": normal,
}
_DISTRIBUTIONS = _STATEFUL | _STATELESS
_SPARE_BITS = {"bfloat16": 16, "float16": 13}  # float32's mantissa is this much longer.


def _between(bits: Value, low: Value, high: Value) -> Value:
    require(low < high)
    unsigned = f"uint{bits.type.bits}"
    width = (low < high).choose(high - low, 1).convert(unsigned)
    return (bits.convert(unsigned) % width).convert(bits.type.element) + low


_BETWEEN = Formula(INTEGERS, _between, 80)


def _result(scope: Scope, op: Operation) -> View:
    dtype = element_type(op.outputs[0])
    if op.outputs[0].dtype.numpy.itemsize < 4 and dtype not in HALVES:
        raise UnsupportedError(f"there is no native code for it in {op.outputs[0].dtype.name}")
    return allocate(dtype, scope.known(op.inputs[0]))


def _sample(scope: Scope, op: Operation, position: Position, result: View) -> View:
    name = op.type.removesuffix("V2")
    node: Node = PRODUCED
    if name.endswith("UniformInt"):
        bounds = [scope.view(tensor) for tensor in op.inputs[-2:]]
        if any(bound.rank for bound in bounds):
            raise MisfitError("a bound is not a scalar")
        node = Apply(_BETWEEN, [node, *(operand(bound, (result.size,)) for bound in bounds)])
    dtype = result.dtype
    if dtype in HALVES:
        node, dtype = _narrowed(node, dtype, _DISTRIBUTIONS[name] is uniform), "float32"
    store = Store(result.reshaped([result.size]), node)
    scope.builder.add(Samples([store], position, _DISTRIBUTIONS[name], dtype))
    return result


def _narrowed(sample: Node, dtype: str, is_uniform: bool) -> Node:
    """Make a 16-bit sample from a float32 one. A uniform one takes the mantissa's lowest bits."""
    if is_uniform:
        shifted = apply("Mul", sample, Literal("float32", 2.0 ** _SPARE_BITS[dtype]))
        sample = apply("Sub", shifted, apply("Floor", shifted))
    return Apply(cast_to(dtype), [sample])


def _skipped(low: Node, high: Node, blocks: Node) -> tuple[Node, Node]:
    """Add to a counter of two uint64 words."""
    moved = apply("Add", low, blocks)
    return moved, apply("Add", high, Apply(cast_to("uint64"), [apply("Less", moved, low)]))


def _draw(scope: Scope, op: Operation, blocks: int, sample: Callable[[Position], View]) -> View:
    """Sample from a stateful op's stream, and move that on by this many blocks."""
    if not scope.depth:
        return sample(scope.draws.position(op, blocks))
    # Only the run can tell how often a loop or a branch draws, so it moves the counter itself.
    _, low, high = position = scope.draws.position(op, None)
    for each in scope.enclosing():
        each.builder.declare_state(low)
    result = sample(position)
    counter = _skipped(Load(low), Load(high), Literal("uint64", blocks))
    scope.builder.add(Map(list(map(Store, (low, high), counter))))
    return result


@rule(*_STATEFUL)
def _stateful(scope: Scope, op: Operation) -> View:
    result = _result(scope, op)  # An op that is left to its kernel must reserve nothing.
    blocks = result.size * BLOCKS_PER_SAMPLE
    return _draw(scope, op, blocks, lambda position: _sample(scope, op, position, result))


@rule("Multinomial", "StatelessMultinomial")
def _categorical(scope: Scope, op: Operation) -> View:
    """Search the running sums of each row's weights for uniform fractions of their total."""
    builder, logits, count = scope.builder, scope.view(op.inputs[0]), scope.known(op.inputs[1])
    if logits.rank != 2 or isinstance(count, list):
        raise MisfitError("its logits are not a matrix, or its count is not a scalar")
    batch, classes = logits.shape
    found = allocate(element_type(op.outputs[0]), [batch, count])
    fractions, targets = (allocate("float64", found.shape) for _ in range(2))
    weights, totals = (allocate("float64", [batch, classes, 1]) for _ in range(2))

    def sample(position: Position) -> View:
        store = Store(fractions.reshaped([found.size]), PRODUCED)
        builder.add(Samples([store], position, uniform, "float64"))
        return fractions

    if op.type == "Multinomial":
        _draw(scope, op, batch * 8 * ceil_div(count, 4) * BLOCKS_PER_SAMPLE, sample)
    else:
        sample(_seeded(scope, scope.view(op.inputs[2])))
    given = Apply(cast_to("float64"), [Load(logits)])
    scores = apply("SelectV2", apply("IsFinite", given), given, Literal("float64", -np.inf))
    shifted = apply("Sub", scores, Reduce("Peak", scores, "float64"))
    builder.compute(apply("Exp", shifted), weights.item(2, 0))
    builder.add(Scan(weights, totals))
    whole = totals.item(1, classes - 1).broadcast(found.shape)
    builder.compute(apply("Mul", Load(fractions), Load(whole)), targets)
    builder.add(Search(totals.item(2, 0), targets, found, passes_equals=True))
    return found


def _cast(scope: Scope, view: View, dtype: str) -> View:
    if view.is_constant:
        return constant(view.read().astype(dtype))
    return scope.builder.compute(Apply(cast_to(dtype), [Load(view)]), allocate(dtype, view.shape))


def _zero() -> View:
    return constant(np.zeros((), np.uint64))


def _seeded(scope: Scope, seed: View) -> Position:
    """One block of Philox turns a seed into a key and the high word of a counter."""
    if seed.shape != (2,):
        raise MisfitError("its seed is not two numbers")
    words, block = _cast(scope, seed, "uint64"), allocate("uint64", [2])
    key = constant(np.array(SCRAMBLING_KEY, np.uint64))
    start = Position(key, words.item(0, 0), words.item(0, 1))
    scope.builder.add(Samples([Store(block, PRODUCED)], start, uniform, "uint64"))
    return Position(block.item(0, 0), _zero(), block.item(0, 1))


def _check_algorithm(algorithm: View) -> None:
    if algorithm.rank:
        raise MisfitError("its algorithm is not a scalar")
    check_algorithm(algorithm.read())


@rule(*_STATELESS)
def _stateless(scope: Scope, op: Operation) -> View:
    return _sample(scope, op, _seeded(scope, scope.view(op.inputs[1])), _result(scope, op))


@rule(*(f"{name}V2" for name in _STATELESS))
def _keyed(scope: Scope, op: Operation) -> View:
    key, counter, algorithm = map(scope.view, op.inputs[1:4])
    _check_algorithm(algorithm)
    if key.shape != (1,) or counter.rank != 1:
        raise MisfitError("its key or its counter has the wrong shape")
    position = Position(key.item(0, 0), counter.item(0, 0), counter.item(0, 1))
    return _sample(scope, op, position, _result(scope, op))


@rule("StatelessRandomGetKeyCounter")
def _key_and_counter(scope: Scope, op: Operation) -> list[Lowered]:
    key, *words = _seeded(scope, scope.view(op.inputs[0]))
    counter = allocate("uint64", [2])
    for number, word in enumerate(words):
        scope.builder.copy(word, counter.item(0, number))
    return [key.reshaped([1]), counter]


@rule("RngReadAndSkip")
def _read_and_skip(scope: Scope, op: Operation) -> View:
    """Return the state of a `Generator`, which is its counter and then its key, and move it on."""
    builder, cell = scope.builder, variable(scope, op, "int64")
    old, delta = cell.read(builder), scope.view(op.inputs[2])
    _check_algorithm(scope.view(op.inputs[1]))
    if old.shape != (3,) or delta.rank:
        raise MisfitError("its state is not three words, or its count is not a scalar")
    low, high = (Apply(cast_to("uint64"), [Load(old.item(0, number))]) for number in (0, 1))
    factor, samples = Literal("uint64", BLOCKS_PER_SAMPLE), operand(delta, ())
    overflow = apply("Div", samples, Literal("uint64", (1 << 64) // BLOCKS_PER_SAMPLE))
    counter = _skipped(low, apply("Add", high, overflow), apply("Mul", samples, factor))
    new = allocate("int64", [3])
    for number, word in enumerate((*counter, Load(old.item(0, 2)))):
        builder.compute(Apply(cast_to("int64"), [word]), new.item(0, number))
    cell.assign(builder, new)
    return old


@rule("Bitcast")
def _bitcast(scope: Scope, op: Operation) -> View:
    view, dtype = scope.view(op.inputs[0]), element_type(op.outputs[0])
    if np.dtype(dtype).itemsize != np.dtype(view.dtype).itemsize:
        raise UnsupportedError("it changes the width of the elements")
    formula = Formula(frozenset({view.dtype}), lambda x: x.reinterpret(dtype))
    return scope.builder.compute(Apply(formula, [Load(view)]), allocate(dtype, view.shape))
