"""Check that every op type in a file has a kernel and a shape rule."""

import sys
from pathlib import Path

from opweave.opdefs.kernels import has_kernel
from opweave.opdefs.rules import has_shape_rule

listed = Path(sys.argv[1]).read_text().split()
# Planning replaces SymbolicGradient by a call.
missing = [
    x for x in listed if not (has_shape_rule(x) and (has_kernel(x) or x == "SymbolicGradient"))
]
print(f"{len(listed) - len(missing)} of {len(listed)} listed ops are implemented", *missing)
sys.exit(bool(missing))
