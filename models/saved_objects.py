"""A SavedModel's object graph as Python objects. Nothing but data is taken from the file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from ..function.assets import Asset
from ..function.module import Module
from ..function.variable import Variable
from ..graph.tensor import EagerTensor, Tensor
from ..schemas import protos
from ..schemas.concurrency import Lock
from ..schemas.errors import (
    DataLossError,
    Error,
    UnimplementedError,
    did_you_mean,
)
from .entry_points import FUNCTIONS, object_paths
from .metadata import escapes
from .object_nodes import asset_name
from .saved_functions import LoadedTrace, SavedFunction
from .saved_tables import SavedTable, as_table
from .shared_state import SharedState
from .signatures import Signatures
from .traces import traces_of

LISTS = frozenset({"trackable_list_wrapper", "trackable_tuple_wrapper"})
DICTS = frozenset({"trackable_dict_wrapper", "signature_map"})
_MAX_GAPS = 1 << 16  # A list's items that were not saved are None.


class _UnlessSaved:
    """A property of Module that gives way to a saved attribute of its name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._inherited = getattr(Module, name)

    def __get__(self, instance: Any, owner: type) -> Any:
        return self._inherited.__get__(instance, owner)


class SavedObject(Module):
    """An object of a loaded model. Its attributes are those that were saved."""

    name, variables, submodules = _UnlessSaved(), _UnlessSaved(), _UnlessSaved()
    trainable_variables, non_trainable_variables = _UnlessSaved(), _UnlessSaved()

    def __getattr__(self, name: str) -> Any:
        hint = "" if name.startswith("_") else did_you_mean(name, vars(self))
        raise AttributeError(f"the saved object has no attribute {name!r}. {hint}".strip())

    def __dir__(self) -> list[str]:
        return [*{*super().__dir__(), *vars(self)}]

    def __repr__(self) -> str:
        return f"<SavedObject with {[name for name in vars(self) if name[:1] != '_']}>"


class CallableObject(SavedObject):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["__call__"](*args, **kwargs)


class Unavailable(SavedObject):
    """Stands for an object that could not be rebuilt. What it holds can still be reached."""

    __slots__ = ("_error",)

    def __init__(self, error: Error) -> None:
        self._error = error

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise self._error

    as_tensor = numpy = __call__
    dtype = property(__call__)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{name!r} is not available: {self._error.message}")

    def __repr__(self) -> str:
        return f"<unavailable: {self._error.message}>"


class TensorSignatures(Mapping[str, Any]):
    """A model's signatures, as functions that give tensors."""

    def __init__(self, signatures: Signatures) -> None:
        self._signatures = signatures

    def __getitem__(self, name: str) -> Any:
        return self._signatures[name].on_tensors()

    def __iter__(self) -> Iterator[str]:
        return iter(self._signatures)

    def __len__(self) -> int:
        return len(self._signatures)

    def __repr__(self) -> str:
        return repr(self._signatures)


class _Leaves:
    """The objects that functions capture. It is apart from the rest, so that no cycle forms."""

    def __init__(self, state: SharedState) -> None:
        self._state, self._nodes = state, state.objects.nodes
        self.paths = object_paths(state.objects)
        self._made: dict[int, Any] = {}
        self._lock = Lock()

    def get(self, index: int) -> Any:
        with self._lock:
            if index not in self._made:
                self._made[index] = Unavailable(DataLossError("an object depends on itself"))
                try:
                    self._made[index] = self._make(index)
                except Error as error:
                    subject = f"the saved object {self.paths.get(index, index)!r}"
                    self._made[index] = Unavailable(error.within(subject))
            return self._made[index]

    def capture(self, index: int) -> Tensor:
        value = self.get(index)
        if isinstance(value, Variable):
            return value.handle
        return value if isinstance(value, Tensor) else value.as_tensor()

    def _make(self, index: int) -> Any:
        if not 0 <= index < len(self._nodes):
            raise DataLossError("the file does not have it")
        node, state = self._nodes[index], self._state
        match node.WhichOneof("kind"):
            case "variable":
                return state.saved_variable(index)
            case "constant":
                op = state.graph[node.constant.operation.partition(":")[0]]
                if op.defect or op.type != "Const":
                    raise op.failure(op.defect or DataLossError("is no constant"))
                return EagerTensor(op.attrs["value"].array, op.attrs["dtype"])
            case "asset":
                return Asset(state.metadata.asset_path(asset_name(state.metadata, node)))
            case "resource" if index in state.tensors:
                return state.handle(state.tensors[index])
            case "resource":
                self._made[index] = handle = self._run(node, "_create_resource")
                if not isinstance(handle, EagerTensor):
                    raise UnimplementedError("it is no resource that can be created here")
                self._run(node, "_initialize")
                return handle
        raise UnimplementedError("it is of a kind that opweave does not know")

    def _run(self, resource: protos.SavedObject, name: str) -> Any:
        """Call one of the functions by which a resource that the graph lacks is made."""
        session, objects = self._state.session, self._state.objects
        for child in resource.children:
            if child.local_name == name and 0 <= child.node_id < len(self._nodes):
                for trace in traces_of(self._nodes[child.node_id], objects)[:1]:
                    return LoadedTrace(name, trace, session, self.capture).run([])
        return None


def load_objects(state: SharedState, signatures: Signatures) -> list[Any]:
    """A Python object for each node of the object graph, or else a root for a plain graph."""
    nodes = state.objects.nodes
    if not nodes:
        root, variables = SavedObject(), [*{id(x): x for x in state.graph_variables()}.values()]
        vars(root).update(signatures=TensorSignatures(signatures), variables=variables)
        vars(root)["trainable_variables"] = [x for x in variables if x.trainable]
        names = [name for name in state.metadata.assets().values() if not escapes(name)]
        vars(root)["asset_paths"] = [Asset(state.metadata.asset_path(name)) for name in names]
        return [root]
    leaves = _Leaves(state)
    objects = [_new_object(index, state, leaves) for index in range(len(nodes))]
    for node, parent in zip(nodes, objects, strict=True):
        held = [x for x in node.children if 0 <= x.node_id < len(objects)]
        _link(parent, {child.local_name: objects[child.node_id] for child in held})
    if isinstance(objects[0], SavedObject):
        vars(objects[0])["signatures"] = TensorSignatures(signatures)
    return objects


def _new_object(index: int, state: SharedState, leaves: _Leaves) -> Any:
    node = state.objects.nodes[index]
    kind, identifier = node.WhichOneof("kind"), node.user_object.identifier
    if kind in FUNCTIONS:
        label = leaves.paths.get(index) or "function"
        return SavedFunction(label, node, state, leaves.capture)
    if kind == "resource" and isinstance(handle := leaves.get(index), EagerTensor):
        if (resource := as_table(handle, index, state, leaves.capture)) is None:
            vars(resource := SavedObject())["resource_handle"] = handle
        return resource
    if kind != "user_object":
        return leaves.get(index)
    if identifier in LISTS:
        places = [x.local_name for x in node.children if _is_index(x.local_name)]
        if (length := max(map(int, places), default=-1) + 1) <= len(places) + _MAX_GAPS:
            return [None] * length
    if identifier in DICTS:
        return {}
    is_callable = any(child.local_name == "__call__" for child in node.children)
    return CallableObject() if is_callable else SavedObject()


def _is_index(name: str) -> bool:
    return name.isascii() and name.isdecimal() and len(name) < 10


def _link(parent: Any, children: dict[str, Any]) -> None:
    if isinstance(parent, list):
        for name in filter(_is_index, children):
            parent[int(name)] = children[name]
    elif isinstance(parent, dict):
        parent.update(children)
    elif isinstance(parent, SavedObject):
        vars(parent).update(children)
    elif isinstance(parent, SavedTable):
        vars(parent).update({x: children[x] for x in children.keys() - {*object.__dir__(parent)}})
