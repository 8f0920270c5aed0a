"""The attrs by which a node names a gradient other than that of its op."""

from __future__ import annotations

from typing import Any

from ..schemas import protos
from ..schemas.attrs import Attrs

GRADIENT_OP_TYPE = "_gradient_op_type"
"""TensorFlow's: the name of an op, or of one of the library's registered gradients."""
RESULTS = "_gradient_results"
"""For each result of the gradient function, the input of which it is the gradient."""
CAPTURES = "_gradient_captures"
"""How many of an IdentityN's last inputs are only there to be passed to the gradient function."""
CAPTURE_NAMES, CAPTURE_TYPES = "_gradient_capture_names", "_gradient_capture_types"
"""In a FunctionDef, captures that become such inputs when it is read. TensorFlow ignores them."""


def _gradient_name(value: Any) -> str | None:
    name = value.decode(errors="replace") if isinstance(value, bytes) else value
    # TensorFlow marks every call so, and means the gradient of its body.
    is_override = name and isinstance(name, str) and not name.startswith("PartitionedCall")
    return name if is_override else None


def override_of(attrs: Attrs) -> str | None:
    """The name of the gradient that replaces a node's own, if one does."""
    return _gradient_name(attrs[GRADIENT_OP_TYPE]) if GRADIENT_OP_TYPE in attrs else None


def named_by_node(node: protos.NodeDef) -> str | None:
    """`override_of`, for a NodeDef."""
    return _gradient_name(node.attr[GRADIENT_OP_TYPE].s) if GRADIENT_OP_TYPE in node.attr else None


def override_attrs(attrs: Attrs) -> dict[str, Any]:
    """Those of a node's attrs that a copy needs in order to have the same gradient."""
    names = (GRADIENT_OP_TYPE, RESULTS, CAPTURES) if override_of(attrs) else ()
    return {name: attrs[name] for name in names if name in attrs}
