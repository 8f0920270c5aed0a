"""Ops that tell where and when they run. The tests' workers load this as a plug-in."""

import os
import signal
import time
from pathlib import Path

import numpy as np

import opweave as ow

ow.register_op("ProcessId", inputs=["x: float"], outputs=["pid: int64"])
ow.register_op("MeetAt", inputs=["x: float", "folder: string"], outputs=["y: float"])
ow.register_op("DieOnce", inputs=["x: float", "mark: string"], outputs=["y: float"])


@ow.register_kernel("ProcessId")
def _process_id(x):
    return np.int64(os.getpid())


@ow.register_kernel("MeetAt")
def _meet_at(x, folder):
    """Ends only if two processes are in it at the same time."""
    place = Path(folder.item().decode())
    (place / str(os.getpid())).touch()
    deadline = time.monotonic() + 30
    while len(list(place.iterdir())) < 2:
        if time.monotonic() > deadline:
            raise ow.DeadlineExceededError("the other never came")
        time.sleep(0.01)
    return x


@ow.register_kernel("DieOnce")
def _die_once(x, mark):
    """The first process that is given a negative number dies, and with no mark every one."""
    path = Path(mark.item().decode())
    if (x < 0).any() and not path.is_file():
        if path.name:
            path.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return x
