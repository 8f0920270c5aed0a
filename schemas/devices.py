"""Device names, such as /job:worker/replica:0/task:1/device:CPU:0, whole or in part."""

from __future__ import annotations

import functools
import os
import re
from typing import Any, NamedTuple

from .errors import InvalidArgumentError

LOCAL_TASK = "/job:localhost/replica:0/task:0"
LOCAL_CPU = f"{LOCAL_TASK}/device:CPU:0"
_PART = re.compile(
    r"job:(?P<job>\*|[A-Za-z][A-Za-z0-9_]*)"
    r"|replica:(?P<replica>\*|[0-9]{1,9})"
    r"|task:(?P<task>\*|[0-9]{1,9})"
    r"|(?:device:)?(?P<type>\*|[A-Za-z][A-Za-z0-9_]*)(?::(?P<number>\*|[0-9]{1,9}))?"
)


class DeviceName(NamedTuple):
    """The parts of a name; None where the name leaves one open."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    type: str | None = None
    number: int | None = None

    def matches(self, other: DeviceName) -> bool:
        """Whether one device could match both names."""
        return all(a is None or b is None or a == b for a, b in zip(self, other, strict=True))

    def overridden_by(self, other: DeviceName) -> DeviceName:
        return self._replace(**{k: v for k, v in other._asdict().items() if v is not None})

    def __str__(self) -> str:
        parts = {"job": self.job, "replica": self.replica, "task": self.task}
        text = "".join(f"/{key}:{value}" for key, value in parts.items() if value is not None)
        if self.type is None and self.number is None:
            return text
        return f"{text}/device:{self.type or '*'}:{'*' if self.number is None else self.number}"


@functools.lru_cache(maxsize=1024)
def parse_device(name: str) -> DeviceName:
    parts: dict[str, Any] = {}
    for piece in filter(None, name.split("/")):
        match = _PART.fullmatch(piece)
        if not match or match["type"] in ("job", "replica", "task", "device"):
            raise InvalidArgumentError(
                f"{name!r} is not a device name",
                hint="A full name is /job:J/replica:R/task:T/device:TYPE:N. Any part is optional.",
            )
        for key, text in match.groupdict().items():
            if text not in (None, "*"):
                parts[key] = int(text) if text.isdigit() else text
    if parts.get("type") in ("cpu", "gpu", "tpu"):
        parts["type"] = parts["type"].upper()
    return DeviceName(**parts)


class DeviceAttributes(NamedTuple):
    """The attributes of a device, as `list_devices` gives them."""

    name: str
    device_type: str
    memory_limit_bytes: int
    incarnation: int


def new_incarnation() -> int:
    return int.from_bytes(os.urandom(8)) | 1
