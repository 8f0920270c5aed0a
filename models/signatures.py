"""Signatures: a model's named entry points."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from ..graph.body import Body
from ..graph.operation import GraphTensor, Operation
from ..graph.seam import current_handler, is_intercepted
from ..graph.taping import is_recorded, open_tapes
from ..graph.tensor import EagerTensor, Tensor, operands_in
from ..schemas import dtypes, protos
from ..schemas.arrays import as_array
from ..schemas.errors import Error, InvalidArgumentError, MissingKeyError, did_you_mean
from ..schemas.public import public
from ..schemas.tensors import Literal

if TYPE_CHECKING:
    from .model import Model
    from .signature_functions import SignatureFunction, TensorSignature

DEFAULT_SIGNATURE = "serving_default"


class Sparse(NamedTuple):
    """The three tensors of a sparse input or output: their names, or their values."""

    indices: Any
    values: Any
    dense_shape: Any


Names: TypeAlias = "str | tuple[Any, ...]"
"""A tensor's name, or the names of the components of a sparse or ragged tensor."""


@public("name inputs outputs explain warm_up")
class Signature:
    """Call it with an array for each key of `inputs`, and get one for each key of `outputs`.

    In a trace or a transform, and under a tape that follows its inputs or its Variables, it gives
    tensors.
    """

    def __init__(self, model: Model, name: str, proto: protos.SignatureDef) -> None:
        self._function: tuple[Any, SignatureFunction] | None = None
        # Its model holds it, so it holds only the model's state, and they form no cycle.
        self._model, self._model_type, self._state = weakref.ref(model), type(model), vars(model)
        self.name = name
        """Its key in the model's `signatures`."""
        self.inputs: dict[str, Names] = self._read(proto.inputs)
        """For each key, a tensor's name, or a tuple of the names of a composite's parts."""
        self.outputs: dict[str, Names] = self._read(proto.outputs)
        """Like `inputs`."""
        self._proto = proto

    @property
    def model(self) -> Model:
        """Its model. If that was dropped, one with the same state and this signature alone."""
        model = self._model()
        if model is None:
            model = object.__new__(self._model_type)
            model.__dict__, model.signatures = self._state, Signatures({self.name: self})
        return model

    def of(self, model: Model) -> Signature:
        """The same signature on another model."""
        return Signature(model, self.name, self._proto)

    def _read(self, infos: Mapping[str, protos.TensorInfo]) -> dict[str, Names]:
        return {key: map_names(self._as_tensor, _names_in(infos[key])) for key in sorted(infos)}

    def _as_tensor(self, name: str) -> str:
        """Turn a node's name into the name of its first output.

        To a Session a bare name is a target, and to a signature it is the first output.
        """
        return f"{name}:0" if f"{name}:0" in self.model.graph else name

    def __call__(self, /, *only: Any, **values: Any) -> dict[str, Any]:
        try:
            feeds = self.feeds(only, values)
            for value in feeds.values():
                if type(value) is not np.ndarray and _needs_ops(value):
                    return self.as_function()(self, feeds)
            if is_intercepted() and self._state_is_followed():
                return self.as_function()(self, feeds)
        except Error as error:
            raise error.within(f"signature {self.name!r}") from None
        return self.model.run_shared(self.outputs, feeds)

    def _state_is_followed(self) -> bool:
        """Whether a Session would fix the results of stateful ops in a trace, or cut a gradient."""
        from .signature_functions import state_of  # Serving does not need gradients.

        body, shared = self.body(), self.model.shared_state()
        if getattr(current_handler().destination, "is_tracing", False):
            return any(op.binding.spec.is_stateful for op in body.operations())
        return any(_needs_ops(shared.handle(op.outputs[0])) for op in state_of(body))

    def explain(self, /, *only: Any, **values: Any) -> str:
        """What a call with these inputs does, as `Session.explain` says it. None are required."""
        try:
            feeds = self.feeds(only, values) if only or values else {}
        except Error as error:
            raise error.within(f"signature {self.name!r}") from None
        return self.model.shared_session().explain(self.outputs, feeds)

    def warm_up(self, /, *only: Any, **values: Any) -> None:
        """Compile now, as `Session.warm_up` does, given an example of a call's inputs."""
        try:
            feeds = self.feeds(only, values)
        except Error as error:
            raise error.within(f"signature {self.name!r}") from None
        self.model.shared_session().warm_up(self.outputs, feeds)

    def on_tensors(self) -> TensorSignature:
        from .signature_functions import TensorSignature  # Serving does not need gradients.

        return TensorSignature(self)

    def as_function(self) -> SignatureFunction:
        from .signature_functions import SignatureFunction  # Serving does not need gradients.

        graph = self.model.graph
        version = graph.nodes.edit_count, graph.library.edit_count
        if self._function is None or self._function[0] != version:
            self._function = version, SignatureFunction.of(self)
        return self._function[1]

    def feeds(self, only: tuple[Any, ...], values: dict[str, Any]) -> dict[str, Any]:
        if only:
            if values or len(only) > 1 or len(self.inputs) != 1:
                raise self._mismatch("takes several inputs only by keyword")
            values = dict(zip(self.inputs, only, strict=True))
        if values.keys() != self.inputs.keys():
            for key in [key for key in values if key not in self.inputs]:
                raise self._mismatch(f"has no input {key!r}")
            for key in [key for key in self.inputs if key not in values]:
                if key not in self._proto.defaults:
                    raise self._mismatch(f"needs a value for {key!r}")
                values[key] = Literal.from_proto(self._proto.defaults[key]).array
        feeds: dict[str, Any] = {}
        for key, names in self.inputs.items():  # In one order, so that all calls share a plan.
            _add_feeds(feeds, key, names, values[key])
        return feeds

    def _mismatch(self, problem: str) -> Error:
        return InvalidArgumentError(problem, hint=f"Its inputs: {self._listed(self.inputs)}.")

    def _listed(self, tensors: Mapping[str, Names]) -> str:
        described = [f"{key}: {self._described(names)}" for key, names in tensors.items()]
        return ", ".join(described) or "none"

    def _described(self, names: Names) -> str:
        if isinstance(names, Sparse):
            return f"sparse {self._described(names.values).partition('[')[0]}"
        if not isinstance(names, str):
            return f"({', '.join(map(self._described, names))})"
        graph = self.model.graph
        if names in graph and isinstance(tensor := graph[names], GraphTensor):
            return f"{tensor.dtype}{tensor.shape}"
        return repr(names)

    def __repr__(self) -> str:
        inputs, outputs = self._listed(self.inputs), self._listed(self.outputs)
        return f"<Signature {self.name!r} ({inputs}) -> ({outputs})>"

    def body(self) -> Body:
        """The part of the model's graph between the inputs and the outputs."""
        graph = self.model.graph
        inputs, outputs = (
            [graph[name] for name in dict.fromkeys(flat_names(tensors))]
            for tensors in (self.inputs, self.outputs)
        )
        tensors = tuple(x for x in outputs if isinstance(x, GraphTensor))
        for op in inputs:
            if isinstance(op, Operation):
                raise InvalidArgumentError(f"its input {op.name!r} is not a tensor")
        return Body(
            graph, tuple(inputs), tensors, tuple(x for x in outputs if isinstance(x, Operation))
        )

    def as_proto(self) -> protos.SignatureDef:
        """With the dtypes and shapes that the graph has now."""
        old, proto = self._proto, protos.SignatureDef(method_name=self._proto.method_name)
        sides = (self.inputs, old.inputs, proto.inputs), (self.outputs, old.outputs, proto.outputs)
        for tensors, old_infos, infos in sides:
            for key, names in tensors.items():
                if key in old_infos:
                    infos[key].CopyFrom(old_infos[key])
                self._describe(names, infos[key])
        for key in self.inputs.keys() & set(old.defaults):
            proto.defaults[key].CopyFrom(old.defaults[key])
        return proto

    def _describe(self, names: Names, info: protos.TensorInfo) -> None:
        components = info.composite_tensor.components
        if isinstance(names, str):
            tensor = self.model.graph[self._as_tensor(names)]
            info.name = tensor.name
            if isinstance(tensor, GraphTensor) and tensor.dtype is not dtypes.invalid:
                info.dtype = tensor.dtype.base.enum
                info.tensor_shape.CopyFrom(tensor.shape.as_proto())
        elif len(components) == len(names):
            for name, component in zip(names, components, strict=True):
                self._describe(name, component)
        elif len(names) == len(Sparse._fields):
            parts = [self.model.graph[self._as_tensor(name)] for name in names]
            for field, tensor in zip(Sparse._fields, parts, strict=True):
                setattr(info.coo_sparse, f"{field}_tensor_name", tensor.name)
            info.dtype = parts[1].dtype.base.enum
            if not info.HasField("tensor_shape"):
                info.tensor_shape.unknown_rank = True
        else:
            raise InvalidArgumentError(f"{names!r} is neither a tensor nor a sparse tensor's three")


class Signatures(dict[str, Signature]):
    def __missing__(self, name: str) -> Signature:
        present = f"Its signatures: {', '.join(map(repr, self))}."
        raise MissingKeyError(
            f"the model has no signature {name!r}",
            hint=f"{present} {did_you_mean(str(name), self)}".strip()
            if self
            else "It has none. Fetch tensors from model.session(), or use model.add_signature.",
        )


def map_names(change: Callable[[str], Any], names: Names) -> Any:
    if isinstance(names, str):
        return change(names)
    changed = [map_names(change, name) for name in names]
    return Sparse(*changed) if isinstance(names, Sparse) else tuple(changed)


def flat_names(tensors: Mapping[str, Names]) -> list[str]:
    found: list[str] = []
    map_names(found.append, tuple(tensors.values()))
    return found


def _names_in(info: protos.TensorInfo) -> Names:
    if info.HasField("coo_sparse"):
        return Sparse(*(getattr(info.coo_sparse, f"{x}_tensor_name") for x in Sparse._fields))
    if not info.HasField("composite_tensor"):
        return info.name
    names = tuple(map(_names_in, info.composite_tensor.components))
    kind = info.composite_tensor.type_spec.type_spec_class
    is_sparse = kind == protos.TypeSpecProto.SPARSE_TENSOR_SPEC and len(names) == 3
    return Sparse(*names) if is_sparse else names


def _needs_ops(value: Any) -> bool:
    """Whether a Session would be unable to read a value, or would cut its gradient."""
    is_tracing = getattr(current_handler().destination, "is_tracing", False)
    for operand in operands_in(value):
        tensor = operand if isinstance(operand, Tensor) else operand.handle  # type: ignore[attr-defined]
        if (
            is_tracing
            or not isinstance(tensor, EagerTensor)
            or (open_tapes and is_recorded(tensor))
        ):
            return True
    return False


def _add_feeds(feeds: dict[str, Any], key: str, names: Names, value: Any) -> None:
    if isinstance(names, str):
        feeds[names] = value if type(value) is np.ndarray else _with_examples_serialized(value)
        return
    if hasattr(value, "dense_shape"):
        value = [getattr(value, field) for field in Sparse._fields]
    if not isinstance(value, list | tuple) or len(value) != len(names):
        parts = "(indices, values, dense_shape)" if isinstance(names, Sparse) else str(names)
        raise InvalidArgumentError(f"the input {key!r} needs a tuple of arrays: {parts}")
    for name, component in zip(names, value, strict=True):
        _add_feeds(feeds, key, name, component)


def _with_examples_serialized(value: Any) -> Any:
    """Serialize the Examples among the inputs, given as messages or as dicts of features."""
    if isinstance(value, Mapping):
        features = {"feature": dict(_features(value))}
        return protos.Example(features=features).SerializeToString(deterministic=True)
    if hasattr(value, "SerializeToString"):
        return value.SerializeToString()
    first = value[0] if isinstance(value, list | tuple) and value else None
    if isinstance(first, Mapping) or hasattr(first, "SerializeToString"):
        return [_with_examples_serialized(item) for item in value]
    return value


def _features(features: Mapping[Any, Any]) -> Iterator[tuple[str, protos.Feature]]:
    for name, value in features.items():
        array, dtype = as_array(value)
        if not isinstance(name, str) or dtype.is_complex:
            raise InvalidArgumentError(f"an Example cannot hold {name!r} as {dtype}")
        if dtype is dtypes.string:
            field = "bytes_list"
        else:
            field = "float_list" if dtype.is_floating else "int64_list"
            array = as_array(array, dtypes.float32 if dtype.is_floating else dtypes.int64)[0]
        # An empty list has no type, and a feature with no list suits any.
        lists: Any = {field: {"value": array.ravel().tolist()}} if array.size else {}
        yield name, protos.Feature(**lists)
