"""The everyday ops, under TensorFlow's names and in its groups. `ops.raw` reaches every op.

In a graph or a trace they add nodes; anywhere else they compute at once.
"""

# `graph.ops` holds the functions that the package itself is written in. The rest load on first use.

from typing import TYPE_CHECKING

from ..graph.ops import *  # noqa: F403
from ..graph.ops import __all__ as _core
from ..schemas.public import lazy_attributes

__all__ = [
    "acos",
    "acosh",
    "argsort",
    "as_string",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "batch_to_space",
    "bitcast",
    "bitwise",
    "boolean_mask",
    "broadcast_dynamic_shape",
    "broadcast_static_shape",
    "clip_by_global_norm",
    "clip_by_norm",
    "convert_to_tensor",
    "cosh",
    "dynamic_partition",
    "dynamic_stitch",
    "ensure_shape",
    "eye",
    "get_static_value",
    "image",
    "is_tensor",
    "linalg",
    "linspace",
    "math",
    "meshgrid",
    "nn",
    "norm",
    "random",
    "repeat",
    "reverse_sequence",
    "roll",
    "searchsorted",
    "sequence_mask",
    "signal",
    "sinh",
    "sort",
    "space_to_batch",
    "strings",
    "tensor_scatter_nd_add",
    "tensor_scatter_nd_max",
    "tensor_scatter_nd_min",
    "tensor_scatter_nd_sub",
    "tensordot",
    "truncatediv",
    "truncatemod",
    "unique",
    "unique_with_counts",
]

if TYPE_CHECKING:
    from . import bitwise, image, linalg, math, nn, random, signal, strings
    from ._arrays import (
        batch_to_space,
        bitcast,
        boolean_mask,
        broadcast_dynamic_shape,
        broadcast_static_shape,
        convert_to_tensor,
        dynamic_partition,
        dynamic_stitch,
        ensure_shape,
        eye,
        get_static_value,
        is_tensor,
        linspace,
        meshgrid,
        repeat,
        reverse_sequence,
        roll,
        sequence_mask,
        space_to_batch,
        tensor_scatter_nd_add,
        tensor_scatter_nd_max,
        tensor_scatter_nd_min,
        tensor_scatter_nd_sub,
    )
    from ._norms import clip_by_global_norm, clip_by_norm, norm
    from ._sorting import argsort, searchsorted, sort, unique, unique_with_counts
    from .linalg import tensordot
    from .math import acos, acosh, asin, asinh, atan, atanh, cosh, sinh, truncatediv, truncatemod
    from .strings import as_string
else:
    __all__ = sorted(__all__ + _core)
    __getattr__ = lazy_attributes(
        globals(),
        {
            "_arrays": [
                "convert_to_tensor",
                "is_tensor",
                "get_static_value",
                "ensure_shape",
                "bitcast",
                "broadcast_dynamic_shape",
                "broadcast_static_shape",
                "eye",
                "linspace",
                "meshgrid",
                "repeat",
                "roll",
                "reverse_sequence",
                "sequence_mask",
                "boolean_mask",
                "dynamic_partition",
                "dynamic_stitch",
                "space_to_batch",
                "batch_to_space",
                "tensor_scatter_nd_add",
                "tensor_scatter_nd_sub",
                "tensor_scatter_nd_max",
                "tensor_scatter_nd_min",
            ],
            "_norms": ["clip_by_global_norm", "clip_by_norm", "norm"],
            "_sorting": ["argsort", "sort", "searchsorted", "unique", "unique_with_counts"],
            "linalg": ["tensordot"],
            "math": [
                "acos",
                "acosh",
                "asin",
                "asinh",
                "atan",
                "atanh",
                "cosh",
                "sinh",
                "truncatediv",
                "truncatemod",
            ],
            "strings": ["as_string"],
        },
    )


def __dir__() -> list[str]:
    return __all__
