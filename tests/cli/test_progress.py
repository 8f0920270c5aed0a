"""The progress bar appears on a terminal, once work has turned out to be slow."""

import io
import sys
import threading

import pytest

from opweave.cli import progress


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.shows_step = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        if "Second" in text:
            self.shows_step.set()
        return super().write(text)


@pytest.fixture(autouse=True)
def capable_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")


def test_slow_work_shows_its_step(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    with progress.progress(2) as start:
        start("First")
        start("Second")
        assert terminal.shows_step.wait(30)


def test_quick_work_shows_nothing(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 3600)
    with progress.progress(1) as start:
        start("First")
    assert terminal.getvalue() == ""
