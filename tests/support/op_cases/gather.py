from support.draw import INDEX_TYPES
from support.index_cases import data, exactly, index, misshapen, positions
from support.op_cases import generates


@generates("Gather")
def gather_rows(op, draw):
    params = data(draw, 1)
    indices = positions(draw, draw.shape(0, 2), params.shape[:1])[..., 0]
    return exactly(op, params, index(draw, indices), validate_indices=draw.chance())


@generates("GatherV2")
def gather(op, draw):
    params = data(draw, 1, 4, max_size=3)
    axis = draw.integer(0, params.ndim - 1)
    batch_dims = draw.integer(0, axis)
    shape = misshapen(draw, params.shape[:batch_dims]) + draw.shape(0, 2, max_size=3)
    indices = positions(draw, shape, [params.shape[axis]])[..., 0]
    return exactly(
        op,
        params,
        index(draw, indices, draw.choice([*INDEX_TYPES, "int16"])),
        index(draw, axis - params.ndim * draw.chance(0.3)),
        batch_dims=batch_dims - len(shape) * draw.chance(0.3),
    )


@generates("GatherNd")
def gather_nd(op, draw):
    params, policy = data(draw, 1), draw.choice(["", "ERROR", "IGNORE"])
    indexed = misshapen(draw, params.shape[: draw.integer(0, params.ndim)])
    indices = positions(draw, draw.shape(0, 2), indexed)
    indices = index(draw, indices, chance=0.8 if policy == "IGNORE" else 0.15)
    return exactly(op, params, indices, bad_indices_policy=policy)
