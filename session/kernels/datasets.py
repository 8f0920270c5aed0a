"""The value of a `tf.data` dataset, and how an op that makes one is registered.

A dataset is a recipe: nothing is read or computed until a cursor asks for an element, on the thread
that asks. Cursors are closures and not generators, since iteration goes on after an error.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

from ...function.bodies import body_of
from ...graph.library import FunctionLibrary
from ...opdefs import registry
from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...opdefs.variants import held
from ...schemas import dtypes
from ...schemas.arrays import boxed
from ...schemas.attrs import FunctionRef
from ...schemas.concurrency import cached_property
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import SCALAR, Shape
from .control_flow import Callee
from .handles import kept

Element: TypeAlias = Sequence[Array]
Cursor: TypeAlias = Callable[[], "Element | None"]
"""Returns the next element, or None at the end."""
F = TypeVar("F", bound=Callable[..., "Dataset"])

INFINITE, UNKNOWN_SIZE = -1, -2
AUTOTUNE = -1

_TENSOR_ARGUMENTS = {
    *("filenames", "patterns", "byte_offsets", "select_cols", "exclude_cols", "row_shape"),
    *("batch_sizes", "indices", "values", "dense_shape", "transformations", "optimizations"),
    *("optimizations_enabled", "optimizations_disabled", "optimizations_default"),
}
"""The lone inputs of dataset ops that need not be scalars."""


@dataclasses.dataclass(eq=False, repr=False)
class Dataset:
    start: Callable[[], Cursor]
    """Begins a new pass."""
    cardinality: int = UNKNOWN_SIZE
    types: tuple[DType, ...] = (dtypes.string,)
    shapes: tuple[Shape, ...] = (SCALAR,)
    """What its op claims. Whoever hands out an element checks it."""
    options: bytes = b""

    def __iter__(self) -> Iterator[Element]:
        pull = self.start()
        while (element := pull()) is not None:
            yield element

    def __repr__(self) -> str:
        return f"<dataset of {described(self.types, self.shapes)}>"


def described(types: Sequence[DType], shapes: Sequence[Shape]) -> str:
    return f"({', '.join(f'{x}{y}' for x, y in zip(types, shapes, strict=False))})"


def cursor_over(elements: Iterable[Element]) -> Cursor:
    return functools.partial(next, iter(elements), None)


def of_elements(elements: Sequence[Element], like: Dataset | None = None) -> Dataset:
    dataset = Dataset(lambda: cursor_over(elements), len(elements))
    if like:
        dataset.types, dataset.shapes = like.types, like.shapes
    return dataset


def take(pull: Cursor, count: int) -> list[Element]:
    """The next `count` elements, or all that remain."""
    elements: list[Element] = []
    while len(elements) < count and (element := pull()) is not None:
        elements.append(element)
    return elements


def positive(value: int, what: str) -> int:
    if value <= 0:
        raise InvalidArgumentError(f"needs a positive {what}, but got {value}")
    return value


def check_types(element: Element, types: Sequence[DType]) -> None:
    if [x.dtype for x in element] != [x.numpy for x in types]:
        given = [dtypes.of_numpy(x.dtype) for x in element]
        raise InvalidArgumentError(f"needs an element of types {list(types)}, but got {given}")


def checked(element: Element, types: Sequence[DType], shapes: Sequence[Shape]) -> list[Array]:
    """An element as an op's outputs. They are views, so a caller never gets what a cache holds."""
    check_types(element, types)
    for index, (value, shape) in enumerate(zip(element, shapes, strict=True)):
        if value.shape != shape.dims and not shape.is_compatible_with(value.shape):
            raise ShapeError(
                f"expects shape {shape} for component {index}, but got {Shape(value.shape)}"
            )
    return [value.view() for value in element]


class Closure:
    """A function with its captured inputs. It is planned at its first call."""

    def __init__(self, site: Site, function: FunctionRef, captured: Element = ()) -> None:
        self._site, self._function, self._captured = site, function, captured

    @cached_property
    def _callee(self) -> tuple[Callee, list[DType]]:
        body = body_of(self._function, FunctionLibrary())
        takes, returns = ([x.dtype.base for x in y] for y in (body.inputs, body.outputs))
        return Callee(self._site, self._function, takes, returns), takes

    def __call__(self, *arguments: Array) -> Element:
        callee, types = self._callee
        inputs = (*arguments, *self._captured)
        try:
            check_types(inputs, types)
        except InvalidArgumentError as error:
            raise error.within(f"the function {self._function.name!r}") from None
        return callee(inputs)

    def scalar(self, dtype: DType, *arguments: Array) -> Any:
        """Call a function that must return one scalar."""
        results = self(*arguments)
        if len(results) != 1 or results[0].ndim or results[0].dtype != dtype.numpy:
            raise InvalidArgumentError(
                f"the function {self._function.name!r} must return one scalar of type {dtype}"
            )
        return results[0].item()

    def dataset(self, *arguments: Array) -> Dataset:
        return held(boxed(self.scalar(dtypes.variant, *arguments)), Dataset)


def dataset_op(*op_types: str, reads_files: bool = False) -> Callable[[F], F]:
    """Register the shape rule and the kernel of ops that make a dataset.

    Versions of an op differ in their inputs, so the function takes by name the inputs and attrs
    that it needs, and `site`. Scalar inputs arrive as Python values, and datasets as `Dataset`s.
    """

    def register(make: F) -> F:
        for op_type in op_types:
            spec = registry.get_spec(op_type)
            names = [argument.name for argument in spec.inputs]
            effects = Effect.CREATES_RESOURCE if spec.is_stateful else None
            if any("func" in attr.kind for attr in spec.attrs.values()):
                effects = None  # What it captures may reach any op.
            elif reads_files:
                effects = Effect.CREATES_RESOURCE | Effect.READS_FILE
            shape_rule(op_type)(functools.partial(_dataset_shape, names))
            kernel(op_type, effects=effects, needs_runtime=True)(
                functools.partial(_make_dataset, make, names)
            )
        return make

    return register


def _dataset_shape(names: Sequence[str], *inputs: Fact | list[Fact]) -> Shape:
    for name, fact in zip(names, inputs, strict=True):
        if isinstance(fact, Fact) and name not in _TENSOR_ARGUMENTS:
            fact.shape.with_rank(0, name)
    return SCALAR


@functools.cache
def _parameters(make: Callable[..., Dataset]) -> frozenset[str]:
    return frozenset(inspect.signature(make).parameters)


def _argument(name: str, value: Any) -> Any:
    if name.endswith("_datasets"):
        return [held(x, Dataset) for x in value]
    if isinstance(value, list | tuple):
        return list(map(kept, value))
    if name in _TENSOR_ARGUMENTS:
        return kept(value)
    Shape(value.shape).with_rank(0, name)  # No rule runs before a kernel that has functions.
    return held(value, Dataset) if name.endswith("_dataset") else value.item()


def _make_dataset(
    make: Callable[..., Dataset], names: Sequence[str], *inputs: Any, site: Site
) -> Array:
    attrs = site.binding.attrs
    given = {name: _argument(name, value) for name, value in zip(names, inputs, strict=True)}
    if (calls := given.get("num_parallel_calls", AUTOTUNE)) != AUTOTUNE:
        positive(calls, "num_parallel_calls")
    available = {**attrs, **given, "site": site}
    made = make(**{name: available[name] for name in _parameters(make) if name in available})

    def start() -> Cursor:
        pull, check = made.start(), site.runtime.check_running

        def pull_unless_interrupted() -> Element | None:
            check()
            return pull()

        return pull_unless_interrupted

    sources = [x for y in given.values() for x in (y if isinstance(y, list) else [y])]
    inherited = b"".join(dict.fromkeys(x.options for x in sources if isinstance(x, Dataset)))
    types = attrs.get("output_types") or attrs.get("Toutput_types") or made.types
    shapes = attrs.get("output_shapes", made.shapes)
    if len(types) != len(shapes):
        raise InvalidArgumentError(f"has {len(types)} output types, but {len(shapes)} shapes")
    return boxed(Dataset(start, made.cardinality, types, shapes, inherited + made.options))
