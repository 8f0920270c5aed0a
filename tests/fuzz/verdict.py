"""What counts as a finding, besides a crash or a hang."""

import contextlib
import warnings
from types import SimpleNamespace

import opweave as ow


@contextlib.contextmanager
def succeeds_or_is_refused():
    """Only an `opweave.Error` may end the block, and none that shows a fault of opweave's own."""
    outcome = SimpleNamespace(error=None)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            yield outcome
    except ow.Error as error:
        assert str(error)  # A hint is worked out when it is read.
        if error.code == ow.Code.INTERNAL or isinstance(error.__cause__, MemoryError):
            raise  # The second is a size that no limit had looked at.
        outcome.error = error
