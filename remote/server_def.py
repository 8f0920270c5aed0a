"""A ServerDef: the tasks of a cluster, and which of them this process is."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..models.formats import parse_text
from ..schemas import protos
from ..schemas.devices import DeviceName, parse_device
from ..schemas.errors import Error, InvalidArgumentError
from ..schemas.messages import as_message

_JOB = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]+):[0-9]{1,5}")
_PROTOCOLS = ("", "grpc", "ray")
_LARGEST_INDEX = 999_999_999


def server_def(
    cluster: Mapping[str, Any], job_name: str, task_index: int = 0, *, config: Any = None
) -> protos.ServerDef:
    """A ServerDef for one task of `cluster`, with `config` as its default ConfigProto.

    `cluster` maps each job to a list of 'host:port', or to a dict from task indexes to those.
    """
    if not isinstance(cluster, Mapping):
        raise InvalidArgumentError(f"a cluster is a dict of jobs, not {cluster!r:.60}")
    try:
        message = protos.ServerDef(job_name=job_name, task_index=task_index, protocol="grpc")
        for name, tasks in cluster.items():
            if not isinstance(tasks, list | tuple | Mapping):
                raise InvalidArgumentError(f"the job {name!r} needs a list of 'host:port'")
            indexed = tasks if isinstance(tasks, Mapping) else dict(enumerate(tasks))
            message.cluster.job.add(name=name, tasks=indexed)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(
            f"jobs and addresses are strings, and task indexes are integers: {error}"
        ) from None
    if config is not None:
        message.default_session_config.CopyFrom(as_message(protos.ConfigProto, config))
    return as_server_def(message)


def as_server_def(value: Any) -> protos.ServerDef:
    """A checked copy of a message, its bytes, its text, or a dict of `server_def`'s arguments."""
    if isinstance(value, Mapping):
        if (
            not {"cluster", "job_name"}
            <= set(value)
            <= {"cluster", "job_name", "task_index", "config"}
        ):
            raise InvalidArgumentError(
                "a ServerDef's dict has 'cluster' and 'job_name', and may have 'task_index' and "
                f"'config', but this has {list(value)!r:.100}"
            )
        return server_def(**value)
    if isinstance(value, str):
        try:
            message = parse_text(value, protos.ServerDef())
        except Error as error:
            raise InvalidArgumentError(f"the text is not a ServerDef: {error.message}") from None
    else:
        message = as_message(protos.ServerDef, value)
    if message.protocol not in _PROTOCOLS:
        raise InvalidArgumentError(f"the protocol is 'grpc' or 'ray', not {message.protocol!r}")
    if not 0 <= message.replica <= _LARGEST_INDEX:
        raise InvalidArgumentError(f"a replica cannot be {message.replica}")
    if own_task(message) not in (tasks := tasks_of(message.cluster, message.replica)):
        raise InvalidArgumentError(
            f"the cluster lacks this task, {message.task_index} of the job {message.job_name!r}",
            hint=f"It has {', '.join(tasks) or 'no task'}.",
        )
    return message


def own_task(message: protos.ServerDef) -> str:
    return str(DeviceName(message.job_name, message.replica, message.task_index))


def tasks_of(cluster: protos.ClusterDef, replica: int = 0) -> dict[str, str]:
    """The address of each task, by its full name."""
    tasks: dict[str, str] = {}
    by_address: dict[str, str] = {}
    for job in cluster.job:
        if not _JOB.fullmatch(job.name):
            raise InvalidArgumentError(f"a job is named as a variable is, and not {job.name!r}")
        for index in sorted(job.tasks):
            task = str(DeviceName(job.name, replica, index))
            if task in tasks or not 0 <= index <= _LARGEST_INDEX:
                problem = "is listed twice" if task in tasks else "has an impossible index"
                raise InvalidArgumentError(f"{task} {problem}")
            tasks[task] = address = as_address(job.tasks[index])
            if by_address.setdefault(address, task) != task:
                raise InvalidArgumentError(
                    f"{by_address[address]} and {task} are both at {address}"
                )
    return tasks


def as_address(text: Any) -> str:
    if not isinstance(text, str) or not ADDRESS.fullmatch(text):
        raise InvalidArgumentError(f"a task's address is 'host:port', not {text!r:.60}")
    return text.lower()


def host_of(address: str) -> str:
    return address.rpartition(":")[0].strip("[]")


def task_of(device: str) -> str:
    return str(parse_device(device)._replace(type=None, number=None))
