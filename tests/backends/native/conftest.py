import pytest

from opweave.backends.native.target import LANES_VARIABLE


@pytest.fixture(params=[4, 8, 16])
def lanes(request, monkeypatch):
    """Tile for NEON, AVX2 and AVX-512 in turn. LLVM fits any of them to this processor."""
    monkeypatch.setenv(LANES_VARIABLE, str(request.param))
    return request.param
