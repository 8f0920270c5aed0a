"""Helpers for any message: copying it in, its unknown fields, and its versions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from .errors import InvalidArgumentError

if TYPE_CHECKING:
    from google.protobuf.message import Message

M = TypeVar("M", bound="Message")


def is_message(value: Any, name: str) -> bool:
    """Whether `value` is opweave's or TensorFlow's message of this name."""
    return getattr(getattr(value, "DESCRIPTOR", None), "name", None) == name


def as_message(message_class: type[M], value: Any) -> M:
    """A private copy of a message given as ours, as TensorFlow's or as serialized bytes."""
    from google.protobuf.message import DecodeError  # See protos.py on start-up.

    name = message_class.DESCRIPTOR.name
    if isinstance(value, message_class):
        copy = message_class()
        copy.CopyFrom(value)
        return copy
    if is_message(value, name):
        value = value.SerializeToString()
    if not isinstance(value, bytes | bytearray | memoryview):
        raise InvalidArgumentError(f"expected a {name} or its bytes, not {type(value).__name__}")
    try:
        return message_class.FromString(bytes(value))
    except DecodeError:
        raise InvalidArgumentError(f"the bytes are not a serialized {name}") from None


def unknown_fields(message: Message) -> bytes:
    """The message's own fields that the schema does not know, serialized."""
    from google.protobuf.unknown_fields import UnknownFieldSet  # See protos.py on start-up.

    if not len(UnknownFieldSet(message)):
        return b""
    rest = as_message(type(message), message)
    for field in message.DESCRIPTOR.fields:
        rest.ClearField(field.name)
    return rest.SerializeToString()


def check_consumer(subject: str, versions: Any, consumer: int) -> None:
    """Raise if a VersionDef rules out readers of version `consumer`."""
    if versions.min_consumer > consumer:
        raise InvalidArgumentError(
            f"{subject} needs a reader of version {versions.min_consumer} or later "
            f"(min_consumer), and opweave's is {consumer}"
        )
    if consumer in versions.bad_consumers:
        raise InvalidArgumentError(
            f"{subject} rules out readers of version {consumer} (bad_consumers), which is opweave's"
        )
