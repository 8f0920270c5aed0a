import pytest

import opweave as ow


@pytest.fixture
def jax():
    import jax

    return jax


@pytest.fixture
def declined(monkeypatch):
    """Has an entry for each run that a region left to its kernels."""
    from opweave.backends.xla.region import CompiledGroup

    found, run = [], CompiledGroup.run

    def watched(self, *inputs):
        if (results := run(self, *inputs)) is None:
            found.append(self.details())
        return results

    monkeypatch.setattr(CompiledGroup, "run", watched)
    return found


@pytest.fixture
def strict():
    return ow.xla.Options(must_compile=True)
