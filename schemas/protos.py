"""The message classes of proto/*.proto, such as `protos.GraphDef`.

They are built on first use from a compiled descriptor set, in a pool of their own. Unlike
generated modules, that works with any protobuf version and beside TensorFlow's own classes.
"""

import functools
import pkgutil
from typing import Any


@functools.cache
def _pool() -> Any:
    # protobuf takes a fifth of opweave's start-up, and building a graph may never need it.
    from google.protobuf import descriptor_pb2, descriptor_pool

    pool = descriptor_pool.DescriptorPool()
    data = pkgutil.get_data(__package__, "protos.binpb")
    for file in descriptor_pb2.FileDescriptorSet.FromString(data).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


def __getattr__(name: str) -> Any:
    if name == "POOL":
        return _pool()
    if not name[0].isupper():
        raise AttributeError(name)
    from google.protobuf import message_factory

    try:
        descriptor = _pool().FindMessageTypeByName(f"opweave.{name}")
    except KeyError:
        raise AttributeError(f"opweave has no message named {name!r}") from None
    globals()[name] = message_class = message_factory.GetMessageClass(descriptor)
    return message_class
