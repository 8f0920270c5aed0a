import numpy as np

from opweave.graph.ops import raw
from support.draw import ALL_TYPES, FLOATS, INDEX_TYPES
from support.op_cases import call, generates, program
from support.op_cases.variables import resource_variable

_STATELESS = [
    f"Stateless{name}{version}"
    for name in ("RandomUniform", "RandomUniformInt", "RandomUniformFullInt", "RandomNormal")
    for version in ("", "V2")
]


def _shape(draw):
    return np.array(draw.shape(), draw.choice(INDEX_TYPES))


def draw_seeds(draw):
    return {"seed": draw.integer(-(2**40), 2**40), "seed2": draw.choice([0, 7, -1])}


def draw_seed(draw):
    return draw.array(
        [3 if draw.chance(0.1) else 2], draw.choice(INDEX_TYPES), -99, 99, special=True
    )


def _key_counter_algorithm(draw):
    words = [draw.array([count], "uint64", 0, 2**60, special=True) for count in (1, 2)]
    return *words, draw.choice([1, 1, 1, 1, 3, 3, 3, 9])


def _bounds(draw, dtype):
    bounds = draw.array([2], dtype, -9, 9, special=True)
    return list(bounds if draw.chance(0.1) else np.sort(bounds))


def _logits(draw):
    logits = draw.array([draw.integer(0, 3), draw.integer(1, 6)], draw.in_turn(FLOATS[:3]))
    logits[draw.random.random_sample(logits.shape) < 0.2] = -np.inf
    return logits


@generates("RandomUniform", "RandomStandardNormal", "TruncatedNormal")
def floats(op, draw):
    return call(op, _shape(draw), dtype=draw.in_turn(FLOATS), **draw_seeds(draw))


@generates("RandomUniformInt")
def integers(op, draw):
    return call(op, _shape(draw), *_bounds(draw, draw.in_turn(INDEX_TYPES)), **draw_seeds(draw))


@generates(*_STATELESS, "StatelessTruncatedNormal", "StatelessTruncatedNormalV2")
def stateless(op, draw):
    source = _key_counter_algorithm(draw) if op.endswith("V2") else [draw_seed(draw)]
    if "UniformInt" in op:
        return call(op, _shape(draw), *source, *_bounds(draw, draw.in_turn(INDEX_TYPES)))
    dtypes = (*INDEX_TYPES, "uint32", "uint64") if "FullInt" in op else FLOATS
    return call(op, _shape(draw), *source, dtype=draw.in_turn(dtypes))


@generates("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def key_and_counter(op, draw):
    return call(op, draw_seed(draw))


@generates("StatelessRandomGetAlg")
def algorithm(op, draw):
    return call(op)


@generates("Multinomial", "StatelessMultinomial")
def multinomial(op, draw):
    inputs = _logits(draw), draw.integer(-1, 7)
    attrs = {"output_dtype": draw.choice(INDEX_TYPES)}
    if op == "Multinomial":
        return call(op, *inputs, **attrs, **draw_seeds(draw))
    return call(op, *inputs, draw_seed(draw), **attrs)


@generates("RandomShuffle", "StatelessShuffle")
def shuffle(op, draw):
    shape = [draw.integer(0, 24), *draw.shape(0, 1, max_size=2)] if draw.chance(0.9) else []
    value = draw.array(shape, draw.in_turn(ALL_TYPES[::3]), 0, 99)
    if op == "RandomShuffle":
        return call(op, value, **draw_seeds(draw))
    return call(op, value, *_key_counter_algorithm(draw))


@generates("RngReadAndSkip", "RngSkip")
def skip(op, draw):
    def run(state, algorithm, delta):
        handle = resource_variable(state)
        before = getattr(raw, op)(handle, algorithm, delta)
        after = raw.ReadVariableOp(handle, dtype="int64")
        return after if op == "RngSkip" else (before, after)

    types = (np.int64, np.int64) if op == "RngSkip" else (np.int32, np.uint64)
    state = draw.array([2 if draw.chance(0.1) else 3], "int64", -999, 9, special=True)
    return program(run, state, types[0](1), types[1](draw.integer(0, 9)))
