"""Users' own ops and kernels, and shape inference with no graph."""

from __future__ import annotations

import functools
import inspect
import re
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from ..schemas import dtypes, protos
from ..schemas.arguments import explains_arguments
from ..schemas.arrays import as_array, read_only
from ..schemas.attrs import Attrs, encode_attrs
from ..schemas.errors import Error, InternalError, InvalidArgumentError, UnknownError
from ..schemas.shapes import Shape, ShapeLike, as_shape
from ..schemas.tensors import Literal
from . import registry
from .binding import Binding, coerce_attrs
from .calling import attrs_for, keywords_of
from .facts import Fact
from .failures import node_failure
from .kernels import KernelDef, Site, kernels_of, supply_kernel
from .rules import infer, shape_rule
from .spec import OpSpec

F = TypeVar("F", bound=Callable[..., Any])


@explains_arguments
def register_op(
    op_type: str,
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
    `deprecated` is the GraphDef version that removed the op, and the reason. Nodes of this type in
    models that are already loaded become usable.
    """
    from .spec_strings import parse_op_def  # It brings protobuf's slow-loading text parser.

    try:
        op_def = parse_op_def(op_type, inputs, outputs, attrs)
        op_def.is_stateful |= stateful
        op_def.is_commutative, op_def.is_aggregate = commutative, aggregate
        op_def.allows_uninitialized_input = allows_uninitialized_input
        if deprecated:
            op_def.deprecation.version, op_def.deprecation.explanation = deprecated
        spec = OpSpec(op_def)
    except Error as error:
        raise error.within(f"cannot register the op {op_type!r}") from None
    registry.add_spec(spec)
    if shape_fn:
        shape_rule(op_type)(shape_fn)
    registry.announce(op_type)
    return registry.get_op_def(op_type)


@explains_arguments
def register_kernel(
    op_type: str,
    *,
    device_type: str = "CPU",
    constraints: Mapping[str, Any] | None = None,
    host_memory: Iterable[str] = (),
    priority: int = 0,
) -> Callable[[F], F]:
    """Make the decorated function compute a registered op.

    It takes a read-only numpy array for each input (a list of them for a list argument) and the
    attrs that it names as keyword-only parameters. It returns an array, or a tuple of them.
    A class is constructed once for each node, from the attrs and `node_name`, and then called with
    the inputs. Its `close` method, if it has one, is called when the instance is dropped.

    `constraints` gives the dtype or dtypes that it accepts for a type attr. `host_memory` names the
    arguments that stay on the CPU. Of the kernels that fit a call, that of the highest `priority`
    runs, and among equals the latest. Built-in kernels have priority 0.
    """
    spec = registry.get_spec(op_type)
    try:
        check_device_type(device_type)
        allowed = {name: _allowed(spec, name, x) for name, x in (constraints or {}).items()}
        on_host = (host_memory,) if isinstance(host_memory, str) else tuple(host_memory)
        if unknown := set(on_host) - {argument.name for argument in spec.inputs + spec.outputs}:
            raise InvalidArgumentError(f"it has no argument {min(unknown)!r}")
        if not isinstance(priority, int):
            raise InvalidArgumentError(f"a priority is an integer, not {priority!r:.60}")
    except Error as error:
        raise error.within(f"cannot register a kernel for {op_type}") from None
    definition = KernelDef(op_type, device_type, allowed, on_host, priority)

    def register(function: F) -> F:
        class Guarded(_UserKernel):
            source = staticmethod(function)

        supply_kernel(definition, Guarded, has_state=isinstance(function, type))
        return function

    return register


def list_kernels(op_type: str) -> list[KernelDef]:
    """The kernels of a registered op, with the preferred one first."""
    return kernels_of(registry.get_spec(op_type).name)


def check_device_type(device_type: str) -> None:
    if not isinstance(device_type, str) or not re.fullmatch("[A-Z][A-Z0-9_]*", device_type):
        raise InvalidArgumentError(f"a device type is a word in capitals, not {device_type!r:.60}")


def _allowed(spec: OpSpec, name: str, given: Any) -> tuple[dtypes.DType, ...]:
    if name not in spec.attrs or spec.attrs[name].kind not in ("type", "list(type)"):
        raise InvalidArgumentError(f"it has no type attr {name!r}")
    return tuple(map(dtypes.as_dtype, given if isinstance(given, list | tuple | set) else [given]))


class _Lease:
    """Closes an instance of a user's kernel when its Session or context drops it."""

    def __init__(self, instance: Any) -> None:
        self.instance = instance
        if hasattr(instance, "close"):
            weakref.finalize(self, instance.close)


class _UserKernel:
    """Keeps a user's kernel from changing its inputs, and gives its exceptions a code."""

    source: Callable[..., Any]

    def __init__(self, *, site: Site) -> None:
        wanted = keywords_of(self.source)
        attrs = {name: _plain(x) for name, x in attrs_for(wanted, site.binding).items()}
        self._output_count = len(site.binding.spec.outputs)
        if not isinstance(self.source, type):
            self._compute = functools.partial(self.source, **attrs)
            return
        if wanted != frozenset() and "node_name" in inspect.signature(self.source).parameters:
            attrs.setdefault("node_name", site.name)
        # A node has one instance, whichever plans it is part of. Eager calls have no node name.
        call = protos.NameAttrList(name=site.binding.spec.name)
        encode_attrs({x: site.binding.attrs[x] for x in site.binding.spec.attrs}, call.attr)
        identity = self.source, call.SerializeToString(deterministic=True)
        self._compute = site.runtime.resource(
            _Lease, site.lineage, identity, lambda: _Lease(_coded(self.source, **attrs))
        ).instance

    def __call__(self, *inputs: Any) -> Any:
        result = _coded(self._compute, *map(_protected, inputs))
        count = self._output_count
        is_whole = isinstance(result, tuple | list) and len(result) == count
        if (count == 1 and result is None) or (count > 1 and not is_whole):
            raise InternalError(f"the kernel should return {count} outputs")
        return result


def _plain(attr: Any) -> Any:
    if type(attr) is tuple:
        return tuple(map(_plain, attr))
    return attr.array if type(attr) is Literal else attr


def _protected(value: Any) -> Any:
    if isinstance(value, list):
        return [_protected(item) for item in value]
    return read_only(value.view())


def _coded(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except Error:
        raise
    except Exception as exception:
        raise UnknownError(f"the kernel raised {exception!r}") from exception


@explains_arguments
def infer_shapes(
    op_type: str,
    input_shapes: Sequence[ShapeLike],
    attrs: Attrs | None = None,
    *,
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
            known.shape.merge_with(facts[index].shape, f"value and shape for input {index}")
            facts[index] = known
        return [fact.shape for fact in infer(binding, facts)]
    except Error as error:
        raise node_failure(error, op_type, None) from None
