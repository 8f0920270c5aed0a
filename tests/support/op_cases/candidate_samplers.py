from support.op_cases import call, generates
from support.op_cases.random import draw_seeds

_KINDS = ("All", "Uniform", "LogUniform", "LearnedUnigram", "ThreadUnsafeUnigram", "FixedUnigram")


@generates(*(f"{kind}CandidateSampler" for kind in _KINDS))
def sampler(op, draw):
    size, count = draw.integer(8, 20), draw.integer(1, 6)
    attrs = {"num_true": 2, "num_sampled": count, "unique": draw.chance(), **draw_seeds(draw)}
    if op.startswith("Fixed"):
        reserved = draw.integer(0, 2)
        weights = draw.array([size - reserved], low=1, high=9).tolist()
        attrs |= {"unigrams": weights, "num_reserved_ids": reserved, "distortion": 0.75}
    if not op.startswith("All"):
        attrs["range_max"] = size
    classes = draw.array([3, 2 + draw.chance(0.1)], "int64", 0, count - 1)
    return call(op, classes, **attrs)


@generates("ComputeAccidentalHits")
def accidental_hits(op, draw):
    classes, sampled = (
        draw.array(shape, "int64", 0, 6) for shape in ([3, 2], [draw.integer(0, 5)])
    )
    return call(op, classes, sampled, num_true=2 + draw.chance(0.1))
