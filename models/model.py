"""A loaded model."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..graph.graph import Graph
from ..graph.memory import Reclaimer, constant_bytes
from ..schemas import protos
from ..schemas.concurrency import Lock
from ..schemas.errors import InvalidArgumentError
from ..schemas.messages import as_message
from ..schemas.public import public
from .metadata import INIT_SIGNATURE, TRAIN_SIGNATURE, Metadata
from .restoring import restored_session
from .signatures import Signature, Signatures

if TYPE_CHECKING:
    from ..function.variable import Variable
    from ..session.session import Session
    from .shared_state import SharedState

PREDICT_METHOD = "tensorflow/serving/predict"


@public(
    "__init__ graph tags signatures root variables trainable_variables session add_signature",
    "with_graph inlined",
)
class Model:
    """What `load` returns: a graph, with the values and entry points that came with it."""

    # Its signatures share its `__dict__`, so what refers to them lies outside that.
    __slots__ = ("__dict__", "__weakref__", "_objects", "signatures")

    def __init__(
        self,
        graph: Graph,
        _metadata: Metadata | None = None,
        _options: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(graph, Graph):
            hint = "To read a file, use opweave.load."
            raise InvalidArgumentError(f"a Model needs a Graph, not {graph!r:.60}", hint=hint)
        self.graph = graph
        """Its nodes and functions, which may be edited."""
        self.metadata = _metadata or Metadata()
        stored = self.metadata.proto.signature_def
        self.signatures = Signatures(
            (name, Signature(self, name, stored[name]))
            for name in sorted(stored)
            if name not in (INIT_SIGNATURE, TRAIN_SIGNATURE)
        )
        """Its entry points: a dict of `types.Signature` by name."""
        self._shared: Session | None = None
        self._options = _options or {}
        self._state: SharedState | None = None
        self._first_values: Mapping[str, Any] = {}  # By node, in place of the checkpoint's.
        self._lock = Lock()
        self._sessions = sessions = weakref.WeakSet[Any]()
        file_bytes = _size_of(self.metadata.file)
        # A Session that outlives the model keeps the graph, and reclaims it in its turn.
        self._reclaimer = Reclaimer(lambda: 0 if sessions else file_bytes or constant_bytes(graph))

    @property
    def tags(self) -> list[str]:
        """Those of its MetaGraph."""
        return sorted(self.metadata.proto.meta_info_def.tags)

    @property
    def root(self) -> Any:
        """The saved object, with its attributes, Variables, functions and `signatures`."""
        return self.objects()[0]

    def as_module(self) -> Any:
        """What a Module that holds this model finds in its place."""
        return self.root

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call `root`."""
        if not callable(root := self.root):
            from .entry_points import choices_described  # Only this error needs it.

            hint = choices_described(self)
            raise InvalidArgumentError("the model was saved without a __call__", hint=hint)
        return root(*args, **kwargs)

    @property
    def variables(self) -> list[Variable]:
        """The Variables that its signatures and functions use, and that `save_model` writes."""
        return self._variables_among([*self._saved_list("variables"), *self.objects()])

    @property
    def trainable_variables(self) -> list[Variable]:
        """Those that the root lists as trainable, or if it has no such list, all that are."""
        is_listed = "trainable_variables" in getattr(self.root, "__dict__", ())
        found = self._saved_list("trainable_variables") if is_listed else self.variables
        return [variable for variable in self._variables_among(found) if variable.trainable]

    def _saved_list(self, name: str) -> list[Any]:
        found = getattr(self.root, "__dict__", {}).get(name)
        return found if isinstance(found, list) else []

    @staticmethod
    def _variables_among(objects: list[Any]) -> list[Variable]:
        from ..function.variable import Variable  # Inspecting a model does not need it.

        return [*{id(x): x for x in objects if isinstance(x, Variable)}.values()]

    def objects(self) -> list[Any]:
        """The Python object for each node of the object graph, made on first use."""
        with self._lock:
            if not hasattr(self, "_objects"):
                from .saved_objects import load_objects  # Signatures do not need it.

                self._objects = load_objects(self.shared_state(), self.signatures)
            return self._objects

    def shared_state(self) -> SharedState:
        """The variables and tables of the shared Session, as Variables and handles."""
        with self._lock:
            if self._state is None:
                from .shared_state import SharedState  # Serving does not need it.

                self._state = SharedState(self.shared_session(), self.metadata)
            return self._state

    def session(self, config: Any = None, **options: Any) -> Session:
        """A new Session, with variables restored and tables filled. It takes Session's options."""
        from ..session.session import Session  # Inspecting a model needs none of the planner.

        options = {**self._options, **options}
        loaded_config = options.pop("config", None)
        config = loaded_config if config is None else config
        if options.get("target"):  # Or it would overwrite other models' variables of these names.
            config = as_message(protos.ConfigProto, b"" if config is None else config)
            config.isolate_session_state = True

        def new_session() -> Session:
            session = Session(self.graph, config, **options)
            files = session.runtime.files
            files.snapshot = self.metadata.snapshot or files.snapshot
            self._sessions.add(session)
            return session

        session = restored_session(new_session, self.metadata)
        if self._first_values:
            from .state import set_values  # Few models have any.

            set_values(session, self._first_values)
        return session

    def copy_of_session(self, **options: Any) -> Session:
        """A new Session that starts from what its Variables hold now."""
        model = self if self._state is None else self.with_graph(self.graph)
        return model.session(**options)

    def shared_session(self) -> Session:
        """The Session in which the signatures run, so that each sees what the others change."""
        with self._lock:
            if self._shared is None:
                self._shared = self.session()
            return self._shared

    def source_of_values(self, session: Session | None) -> Session:
        if session is not None and getattr(session, "graph", None) is not self.graph:
            raise InvalidArgumentError("the session must be one of this model's own")
        return session or self.shared_session()

    def run_shared(self, fetches: Any, feeds: Mapping[str, Any]) -> Any:
        return (self._shared or self.shared_session()).run(fetches, feeds)

    def add_signature(
        self, name: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any]
    ) -> Signature:
        """Name an entry point, or replace one. Each key maps to a tensor, or to its name."""
        if not isinstance(name, str) or name in ("", INIT_SIGNATURE, TRAIN_SIGNATURE):
            raise InvalidArgumentError(f"a signature cannot be named {name!r}")
        signature = Signature(self, name, protos.SignatureDef(method_name=PREDICT_METHOD))
        signature.inputs, signature.outputs = self._named(inputs), self._named(outputs)
        self.signatures[name] = Signature(self, name, signature.as_proto())
        return self.signatures[name]

    def with_graph(self, graph: Graph) -> Model:
        """The same checkpoint, assets and signatures around an edited graph.

        Once its Variables are in use, the copy starts from the values that they have now.
        """
        model = Model(graph, self.metadata, self._options)
        model._first_values = self._first_values if self._state is None else self._state.values()
        model.signatures = Signatures((name, x.of(model)) for name, x in self.signatures.items())
        return model

    def inlined(self) -> Model:
        """A copy whose graph holds the nodes of the functions that the signatures call.

        They have their authors' names, and can be listed, fetched, fed and edited. Those of any
        signature but the default one lie under its name.
        """
        from .open_calls import with_calls_opened  # Running a model does not need it.

        return self.with_graph(with_calls_opened(self.graph, self.signatures.values()))

    def _named(self, tensors: Any) -> dict[str, Any]:
        if not isinstance(tensors, Mapping) or not all(isinstance(key, str) for key in tensors):
            raise InvalidArgumentError(f"needs a dict from keys to tensors, not {tensors!r:.60}")
        return {key: self._name_of(tensor) for key, tensor in tensors.items()}

    def _name_of(self, tensor: Any) -> Any:
        if isinstance(tensor, tuple):
            return tuple(map(self._name_of, tensor))
        if isinstance(tensor, str) or getattr(tensor, "graph", None) is self.graph:
            return getattr(tensor, "name", tensor)
        raise InvalidArgumentError(f"{tensor!r:.60} is not a tensor of the model's graph")

    def __repr__(self) -> str:
        return f"<Model of {len(self.graph)} operations, with signatures {list(self.signatures)}>"


def _size_of(file: Path | None) -> int:
    try:
        return file.stat().st_size if file else 0
    except OSError:
        return 0
