"""Users' own ops and kernels, and shape inference with no graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from ..schemas import dtypes, protos
from ..schemas.arrays import as_array
from ..schemas.attrs import Attrs
from ..schemas.errors import Error, InternalError, InvalidArgumentError, UnknownError
from ..schemas.shapes import Shape, ShapeLike, as_shape
from . import registry
from .binding import Binding, coerce_attrs
from .calling import attrs_for, keywords_of
from .facts import Fact
from .failures import node_failure
from .kernels import Site, replace_kernel
from .rules import infer, shape_rule
from .spec import OpSpec

F = TypeVar("F", bound=Callable[..., Any])


def register_op(
    name: str,
    *,
    inputs: Iterable[str] = (),
    outputs: Iterable[str] = (),
    attrs: Iterable[str] = (),
    shape_fn: Callable[..., Any] | None = None,
    stateful: bool = False,
    commutative: bool = False,
    aggregate: bool = False,
    allows_uninitialized_input: bool = False,
    deprecated: tuple[int, str] | None = None,
) -> protos.OpDef:
    """Define an op from spec strings such as 'x: T' and 'T: {float, double}'.

    `shape_fn` takes a `Fact` for each input and the attrs that it names as keyword-only
    parameters, and returns each output's shape. Without one, outputs have unknown rank.
    `deprecated` is the GraphDef version that removed the op, and the reason.
    """
    from .spec_strings import parse_op_def  # It brings protobuf's slow-loading text parser.

    try:
        op_def = parse_op_def(name, inputs, outputs, attrs)
        op_def.is_stateful |= stateful
        op_def.is_commutative, op_def.is_aggregate = commutative, aggregate
        op_def.allows_uninitialized_input = allows_uninitialized_input
        if deprecated:
            op_def.deprecation.version, op_def.deprecation.explanation = deprecated
        spec = OpSpec(op_def)
    except Error as error:
        raise error.within(f"cannot register the op {name!r}") from None
    registry.add_spec(spec)
    if shape_fn:
        shape_rule(name)(shape_fn)
    return registry.get_op_def(name)


def register_kernel(op_type: str) -> Callable[[F], F]:
    """Make the decorated function compute a registered op, in place of any earlier kernel.

    It takes a read-only numpy array for each input (a list of them for a list argument) and the
    attrs that it names as keyword-only parameters. It returns an array, or a tuple of them.
    A class is constructed once from the attrs, and then called with the inputs.
    """
    registry.get_spec(op_type)

    def register(function: F) -> F:
        class Guarded(_UserKernel):
            source = staticmethod(function)

        replace_kernel(op_type, Guarded)
        return function

    return register


class _UserKernel:
    """Keeps a user's kernel from changing its inputs, and gives its exceptions a code."""

    source: Callable[..., Any]

    def __init__(self, *, site: Site) -> None:
        attrs = attrs_for(keywords_of(self.source), site.binding)
        self._output_count = len(site.binding.spec.outputs)
        if isinstance(self.source, type):
            self._compute = _coded(self.source, **attrs)
        else:
            self._compute = functools.partial(self.source, **attrs)

    def __call__(self, *inputs: Any) -> Any:
        result = _coded(self._compute, *map(_protected, inputs))
        count = self._output_count
        is_whole = isinstance(result, tuple | list) and len(result) == count
        if (count == 1 and result is None) or (count > 1 and not is_whole):
            raise InternalError(f"the kernel should return {count} outputs")
        return result


def _protected(value: Any) -> Any:
    if isinstance(value, list):
        return [_protected(item) for item in value]
    view = value.view()
    view.flags.writeable = False
    return view


def _coded(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except Error:
        raise
    except Exception as exception:
        raise UnknownError(f"the kernel raised {exception!r}") from exception


def infer_shapes(
    op_type: str,
    input_shapes: Sequence[ShapeLike],
    attrs: Attrs | None = None,
    input_values: Mapping[int, Any] | None = None,
) -> list[Shape]:
    """An op's output shapes, from its flat input shapes and any input values, by position.

    Attrs that only give a dtype may be left out.
    """
    spec = registry.get_spec(op_type)
    try:
        settled = coerce_attrs(spec, attrs or {})
        for name, attr in spec.attrs.items():
            if attr.kind == "type" and attr.default is None:
                settled.setdefault(name, (attr.allowed or (dtypes.float32,))[0])
        binding = Binding(spec, settled)
        if len(input_shapes) != len(binding.input_dtypes):
            raise InvalidArgumentError(f"takes {len(binding.input_dtypes)} inputs")
        facts = list(map(Fact, binding.input_dtypes, map(as_shape, input_shapes)))
        for index, value in (input_values or {}).items():
            known = Fact.of_array(*as_array(value, facts[index].dtype))
            known.shape.merge(facts[index].shape, f"value and shape for input {index}")
            facts[index] = known
        return [fact.shape for fact in infer(binding, facts)]
    except Error as error:
        raise node_failure(error, op_type, None) from None
