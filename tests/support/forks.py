"""Running a function in a forked child."""

import multiprocessing
import os
import warnings

import pytest


def in_child(function):
    """What the function returns or raises in a child. A child that hangs fails the test."""
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def report():
        try:
            writer.send((function(), None))
        except Exception as error:
            writer.send((None, error))

    child = context.Process(target=report)
    with warnings.catch_warnings(action="ignore"):  # Python and jax warn of forks among threads.
        child.start()
    writer.close()
    try:
        assert reader.poll(30), "the child hangs"
        result, error = reader.recv()
    finally:
        child.kill()
        child.join()
        reader.close()
    if error:
        raise error
    return result
