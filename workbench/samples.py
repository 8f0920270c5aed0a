"""Seeded inputs for a model that comes with none."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..graph.branching import LOOPS
from ..graph.editing.roles import NameList, has_default
from ..graph.operation import GraphTensor, known_value
from ..schemas import dtypes, protos
from ..schemas.arguments import explains_arguments
from ..schemas.dtypes import Array
from ..schemas.errors import DeadlineExceededError, Error, InvalidArgumentError
from ..schemas.limits import limits, over_limit
from ..schemas.shapes import Shape, ShapeLike
from .ports import Ports, Source, op_types, ports_of
from .running import results_of
from .string_samples import IMAGE_FORMATS, Strings

# For inputs that leave them open: a rank, the size of the first axis, and that of any other.
_GUESSES = (
    (1, 1, 4),
    (2, 1, 4),
    (2, 1, 32),
    (0, 1, 224),
    (3, 2, 2),
    (4, 1, 3),
    (2, 4, 4),
    (1, 1, 1),
)
_LOOPS = LOOPS | {"Enter"}
_LOOP_SECONDS = 5
_DISTINCT_STRINGS = 8


@explains_arguments
def sample_inputs(
    source: Source,
    feeds: Mapping[Any, Any] | None = None,
    outputs: NameList = (),
    *,
    signature: str | None = None,
    shapes: Mapping[Any, ShapeLike] | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """`feeds` under their keys, with a random value for each other input that has no default.

    Floats lie between -1 and 1, or above 0 if the model has loops or would give NaN or infinity.
    Integers are 0 or 1, flags are false, and strings suit the ops that decode them. Sizes that
    are open and not in `shapes` are found by trying a few.
    """
    ports = ports_of(source, signature, list(feeds or ()), outputs)
    return samples_for(ports, ports.keyed(feeds), ports.keyed(shapes), seed)


def samples_for(
    ports: Ports, given: Mapping[str, Any], shapes: Mapping[str, ShapeLike], seed: int
) -> dict[str, Any]:
    """Make sample inputs.

    All three go by key.
    """
    if seed < 0:
        raise InvalidArgumentError(f"a seed cannot be negative, as {seed} is")
    wanted = {
        key: _narrowed(tensor, key, shapes.get(key))
        for key, tensor in ports.inputs.items()
        if key not in given and (not has_default(tensor.op) or key in shapes)
    }

    def drawn(sizes: Mapping[str, tuple[int, ...]], low: float) -> dict[str, Any]:
        values = {key: _random(key, ports.inputs[key], sizes[key], low, seed) for key in sizes}
        return {**given, **values}

    attempts = list(_attempts(wanted))
    # A loop may never end on values that it was not meant for, and less often on positive ones.
    has_loops = not _LOOPS.isdisjoint(op_types(ports.model.graph))
    config = (
        protos.ConfigProto(operation_timeout_in_ms=int(_LOOP_SECONDS * 1e3)) if has_loops else None
    )
    low = 0 if has_loops else -1
    for sizes in attempts if wanted else ():
        feeds = drawn(sizes, low)
        try:
            results = results_of(ports, feeds, backend="numpy", config=config).values()
        except DeadlineExceededError:
            raise DeadlineExceededError(
                f"a run on random inputs took over {_LOOP_SECONDS} s, so a loop may never end",
                hint=f"Feed {', '.join(map(repr, wanted))}.",
            ) from None
        except Error:
            continue
        is_finite = all(np.isfinite(x).all() for x in results if x.dtype.kind in "fc")
        return feeds if is_finite else drawn(sizes, 0)
    return drawn(attempts[0], low)  # The caller's own run will say what is wrong.


def _narrowed(tensor: GraphTensor, key: str, shape: ShapeLike) -> Shape:
    try:
        known = tensor.fact.shape.merge_with(shape, "shapes")
    except Error as error:
        raise error.within(f"input {key!r}") from None
    for hint in (tensor.shape, *_implied_shapes(tensor)):
        known = known.merge_with(hint) if known.is_compatible_with(hint) else known
    return known


def _implied_shapes(tensor: GraphTensor) -> Iterator[Shape]:
    """Infer an input's possible shapes from its consumers, such as a layer's weights."""
    for op in tensor.consumers:
        if op.type == "DecodeWav" or op.type in IMAGE_FORMATS:
            yield Shape([])
        if op.defect or len(op.inputs) != 2 or op.inputs[0] is not tensor:
            continue
        if op.attrs.get("transpose_a") or op.attrs.get("adj_x"):
            continue
        weights = op.inputs[1].shape
        if "MatMul" in op.type and weights.rank == 2:
            is_turned = op.attrs.get("transpose_b") or op.attrs.get("adj_y")
            yield Shape([None, weights[1 if is_turned else 0]])
        elif op.type == "Reshape" and (sizes := known_value(op.inputs[1])) is not None:
            yield Shape(abs(sizes).ravel().tolist())
            yield Shape([1, int(abs(sizes.prod()))])
        elif op.type in ("Conv2D", "DepthwiseConv2dNative") and weights.rank == 4:
            yield Shape.of_rank(4).with_dim(op.attrs["data_format"].index("C"), weights[2])


def _attempts(shapes: Mapping[str, Shape]) -> Iterator[dict[str, tuple[int, ...]]]:
    tried = []
    for rank, batch, size in _GUESSES:
        sizes = {}
        for key, shape in shapes.items():
            dims = (None,) * rank if shape.dims is None else shape.dims
            first = batch if len(dims) > 1 or size > 4 else size
            sizes[key] = tuple(
                (size if axis else first) if dim is None else dim for axis, dim in enumerate(dims)
            )
        if sizes not in tried:
            tried.append(sizes)
            yield sizes


def _random(key: str, tensor: GraphTensor, sizes: tuple[int, ...], low: float, seed: int) -> Array:
    dtype = tensor.dtype.base
    if dtype.is_handle or dtype is dtypes.invalid:
        raise InvalidArgumentError(f"cannot make up a value of dtype {dtype} for {key!r}")
    if (needed := 8 * (Shape(sizes).size or 0)) > limits.tensor_bytes:
        sample = f"a sample of shape {list(sizes)} for {key!r}"
        raise over_limit("tensor_bytes", f"{sample} would take {needed:,} bytes")
    # An input's value does not depend on which others there are.
    generator = np.random.default_rng([seed, zlib.crc32(key.encode(errors="replace"))])
    if dtype is dtypes.string:
        count, strings = min(math.prod(sizes), _DISTINCT_STRINGS), Strings(generator)
        return np.resize(np.array([strings.sample(tensor) for _ in range(count)], object), sizes)
    if dtype.is_floating or dtype.is_complex:
        values: Any = generator.uniform(low if sizes else 0.5, 1, sizes)  # A scalar may be a rate.
        values = values + 1j * generator.uniform(low, 1, sizes) if dtype.is_complex else values
    else:
        values = generator.integers(0, 2, sizes) if sizes else dtype is not dtypes.bool_
    return np.asarray(values).astype(dtype.numpy)
