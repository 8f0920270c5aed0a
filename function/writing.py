"""Part of a graph as a FunctionDef."""

from __future__ import annotations

import hashlib
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..graph.body import Body
from ..graph.export import write_node
from ..graph.library import Definition, FunctionLibrary
from ..graph.operation import GraphTensor, Operation
from ..graph.overrides import override_of
from ..opdefs.effects import effects_of
from ..schemas import dtypes, protos
from ..schemas.attrs import AttrPlaceholder, FunctionRef, encode_attr
from ..schemas.concurrency import cached_property
from ..schemas.errors import InvalidArgumentError

_serial_numbers = itertools.count()
_UNFIT = re.compile(r"[^a-z0-9]")


class GraphFunction(Definition):
    """A function that is held as a graph. It is written out, and named, only on demand."""

    def __init__(
        self,
        label: str,
        body: Body,
        output_names: Sequence[str] | None = None,
        attrs: Mapping[str, protos.AttrValue] | None = None,
    ) -> None:
        self.label, self.body, self._output_names = label, body, output_names
        self._attrs = attrs or {}
        self.library = body.graph.library
        self.bodies = {(): body}
        self.output_facts = [tensor.fact for tensor in body.outputs]

    @property
    def attrs(self) -> Mapping[str, protos.AttrValue]:
        return self._attrs

    @cached_property
    def function_def(self) -> protos.FunctionDef:
        function_def = write_function(self.body, self.body.operations(), self._output_names)
        for name, value in self._attrs.items():
            function_def.attr[name].CopyFrom(value)
        function_def.signature.name = self._name_for(function_def)
        return function_def

    def _name_for(self, function_def: protos.FunctionDef) -> str:
        return with_hash(self.label, function_def)

    def held_by(self, library: FunctionLibrary) -> Definition:
        return self

    def callees(self) -> list[Definition]:
        found = []
        for op in self.body.operations():
            found += [x.definition or self.library.find(x.name) for x in op.binding.functions]
            found.append(self.library.find(op.type))
            found += self.library.registered_gradients(override_of(op.binding.attrs))
        return list(dict.fromkeys(filter(None, found)))


class PreparedFunction(GraphFunction):
    """A body that is already simplified for the one node that calls it."""

    def _name_for(self, function_def: protos.FunctionDef) -> str:
        return self.label


def prepared_function(name: str, body: Body) -> FunctionRef:
    """Wrap a simplified body as a function.

    Its name is unique in the process, because a hash would mean writing it out.
    """
    name = f"{name.partition('__copy')[0]}__copy{next(_serial_numbers)}"
    return FunctionRef(name, None, PreparedFunction(name, body))


def with_hash(name: str, function_def: protos.FunctionDef) -> str:
    """Append a hash of the definition to a function's name."""
    digest = hashlib.blake2b(function_def.SerializeToString(deterministic=True), digest_size=6)
    return f"{re.sub(r'[^A-Za-z0-9_]', '', name).lstrip('_') or 'function'}_{digest.hexdigest()}"


def write_function(
    body: Body,
    operations: Sequence[Operation],
    output_names: Sequence[str] | None = None,
    control_names: Sequence[str] | None = None,
) -> protos.FunctionDef:
    """A FunctionDef with these nodes, and as yet no name."""
    function_def = protos.FunctionDef()
    signature, names = function_def.signature, _Names()
    for name in output_names or ():
        names.claim_exactly(name)
    results = output_names or [names.claim(_argument_name(x.op.name)) for x in body.outputs]
    texts: dict[Any, str] = {}
    for index, tensor in enumerate(body.inputs):
        texts[tensor] = names.claim(_argument_name(tensor.op.name))
        texts[tensor.op] = f"^{texts[tensor]}"
        _describe(signature.input_arg.add(name=texts[tensor]), tensor)
        _write_argument_attrs(tensor, function_def.arg_attr, index)
    node_names = {op: names.claim(op.name) for op in operations}
    for op, name in node_names.items():
        texts[op] = f"^{name}"
        for tensor, suffix in zip(op.outputs, _output_suffixes(op), strict=False):
            texts.setdefault(tensor, name + suffix)
    written: dict[Any, protos.NodeDef] = {}
    for op, name in node_names.items():
        inputs = [_text(texts, x, op) for x in op.inputs]
        inputs += sorted({_text(texts, x, op) for x in op.control_inputs})
        node = function_def.node_def.add()
        key = op.binding, op.type, op.device, op.source is None or op
        if key in written:  # Most nodes share their attrs with an earlier one.
            node.CopyFrom(written[key])
            node.input[:] = inputs
        else:
            write_node(op, written.setdefault(key, node), inputs)
            _declare_placeholders(op, signature)
            spec = op.binding.spec
            signature.is_stateful |= spec.is_stateful or bool(effects_of(spec))
        node.name = name
    for name, tensor in zip(results, body.outputs, strict=True):
        _describe(signature.output_arg.add(name=name), tensor)
        function_def.ret[name] = _text(texts, tensor, None)
    targets = [_text(texts, op, None)[1:] for op in body.targets]
    signature.control_output.extend(control_names or targets)
    function_def.control_ret.update(zip(signature.control_output, targets, strict=True))
    return function_def


class _Names:
    def __init__(self) -> None:
        self._next_suffix: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._next_suffix:
            name = f"{wanted}_{self._next_suffix[wanted]}"
            self._next_suffix[wanted] += 1
        self._next_suffix[name] = 0
        return name

    def claim_exactly(self, name: str) -> None:
        if self.claim(name) != name:
            raise InvalidArgumentError(f"two outputs are named {name!r}")


def argument_names(wanted: Iterable[str]) -> list[str]:
    """Turn these names into valid, distinct argument names."""
    names = _Names()
    return [names.claim(_argument_name(name)) for name in wanted]


def _argument_name(name: str) -> str:
    return _UNFIT.sub("_", name.lower()).lstrip("_0123456789") or "unknown"


def _output_suffixes(op: Operation) -> list[str]:
    pairs = zip(op.binding.spec.outputs, op.binding.output_layout, strict=True)
    return [f":{x.name}:{i}" for x, length in pairs for i in range(1 if length is None else length)]


def _text(texts: dict[Any, str], source: Any, reader: Operation | None) -> str:
    if source not in texts:
        problem = f"{source.name!r} is in neither the function's body nor its inputs"
        raise InvalidArgumentError(
            f"{reader.name!r} needs it, but {problem}" if reader else problem
        )
    return texts[source]


def _describe(argument: protos.OpDef.ArgDef, tensor: GraphTensor) -> None:
    if tensor.dtype.is_ref:
        raise InvalidArgumentError(f"a function cannot take or return the ref {tensor.name!r}")
    argument.type = tensor.dtype.enum
    for fact in tensor.fact.contents if tensor.dtype is dtypes.resource else ():
        argument.handle_data.add(dtype=fact.dtype.enum, shape=fact.shape.as_proto())


def _write_argument_attrs(tensor: GraphTensor, arg_attr: Any, index: int) -> None:
    is_placeholder = tensor.op.type == "Placeholder"
    attrs = {k: v for k, v in tensor.op.attrs.items() if is_placeholder and k.startswith("_")}
    if tensor.shape.rank is not None and tensor.dtype is not dtypes.resource:
        attrs["_output_shapes"] = (tensor.shape,)
    for name, value in attrs.items():
        encode_attr(value, arg_attr[index].attr[name])


def _declare_placeholders(op: Operation, signature: protos.OpDef) -> None:
    declared = op.binding.spec.attrs
    for name, value in op.attrs.items():
        if type(value) is FunctionRef and value.definition:
            inner = value.definition.spec.attrs
            for key, item in value.attrs.items():
                _declare(item, inner[key].kind if key in inner else None, op, signature)
        _declare(value, declared[name].kind if name in declared else None, op, signature)


def _declare(value: Any, kind: str | None, op: Operation, signature: protos.OpDef) -> None:
    if type(value) is not AttrPlaceholder:
        return
    earlier = next((attr.type for attr in signature.attr if attr.name == value.name), None)
    if kind is None or earlier not in (None, kind):
        raise op.failure(InvalidArgumentError(f"leaves the kind of ${value.name} in doubt"))
    if earlier is None:
        signature.attr.add(name=value.name, type=kind)
