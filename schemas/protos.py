"""The message classes, such as `protos.GraphDef`, with TensorFlow's field names and numbers.

They are built on first use from a compiled set of proto/*.proto, in a pool of their own. Unlike
generated modules, that works with any protobuf version and beside TensorFlow's own classes.
"""

import pkgutil
from typing import Any

from .concurrency import Lock, import_module, once

_lock = Lock(blocks_fork=True)
_classes: dict[str, Any] = {}


def _files() -> Any:
    # protobuf takes a fifth of opweave's start-up, and building a graph may never need it.
    descriptor_pb2 = import_module("google.protobuf.descriptor_pb2")
    data = pkgutil.get_data(__package__, "protos.binpb")
    return descriptor_pb2.FileDescriptorSet.FromString(data).file


@once
def _pool() -> Any:
    pool = import_module("google.protobuf.descriptor_pool").DescriptorPool()
    for file in _files():
        pool.AddSerializedFile(file.SerializeToString())
    return pool


def __dir__() -> list[str]:
    return [x.name for file in _files() if file.package == "opweave" for x in file.message_type]


def __getattr__(name: str) -> Any:
    if name == "POOL":
        return _pool()
    if not name[0].isupper():
        raise AttributeError(name)
    try:
        globals()[name] = message_class(f"opweave.{name}")
    except KeyError:
        raise AttributeError(f"opweave has no message named {name!r}") from None
    return globals()[name]


def message_class(full_name: str) -> Any:
    """The class of any message in the pool, such as one that is not public."""
    message_factory = import_module("google.protobuf.message_factory")
    pending = [_pool().FindMessageTypeByName(full_name)]
    with _lock:  # Two threads would each make a class for the message, and for those in it.
        # protobuf holds classes weakly, and would remake a collected one outside this lock.
        for descriptor in pending:
            if descriptor.full_name not in _classes:
                _classes[descriptor.full_name] = message_factory.GetMessageClass(descriptor)
                pending += [x.message_type for x in descriptor.fields if x.message_type]
        return _classes[full_name]
