"""Store TensorFlow's outcomes of the scenarios for ops with state, for the tests that lack it.

Usage: python scripts/record_scenarios.py
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import scenarios

with tempfile.TemporaryDirectory() as folder:
    scenarios.record(Path(folder).resolve())
