import numpy as np

from opweave.ops import raw
from support.draw import COMPLEX, FLOATS
from support.index_cases import (
    sparse_tensor,
)
from support.op_cases import generates, program

_TYPES = (*FLOATS[:2], *COMPLEX)


def _apply(draw, shapes, function, *extras, dtype):
    """A case in which `function` gets sparse matrices of these shapes, and then the extras."""
    parts = [part for shape in shapes for part in sparse_tensor(draw, shape, dtype)]

    def on_matrices(*xs):
        # TensorFlow builds these ops only if it knows the ranks of the matrices.
        xs = [
            raw.EnsureShape(x, shape=np.shape(y))
            for x, y in zip(xs, (*parts, *extras), strict=True)
        ]
        matrices = [
            raw.SparseTensorToCSRSparseMatrix(*xs[i : i + 3]) for i in range(0, len(parts), 3)
        ]
        result = function(*matrices, *xs[len(parts) :])
        if getattr(result, "dtype", None) == "variant":
            return raw.CSRSparseMatrixToSparseTensor(result, type=dtype)
        return result

    return program(on_matrices, *parts, *extras)


@generates(
    *(f"CSRSparseMatrix{name}" for name in ("ToDense", "ToSparseTensor", "Components")),
    *(f"SparseMatrix{name}" for name in ("NNZ", "Transpose")),
    *("SparseTensorToCSRSparseMatrix", "DenseToCSRSparseMatrix"),
)
def one_matrix(op, draw):
    shape, dtype = draw.shape(2, 3, empty=False), draw.in_turn(_TYPES)
    attrs = {} if op.endswith(("NNZ", "Matrix")) else {"type": dtype}
    attrs |= {"conjugate": draw.chance()} if "Transpose" in op else {}
    extras = [np.int32(draw.chance(0.3))] if "Components" in op else []
    if op.endswith("Matrix"):
        inputs = sparse_tensor(draw, shape, dtype)
        extras, shape = (draw.array(shape, dtype), inputs[0]) if "Dense" in op else inputs, None
    shapes = [shape] if shape else []
    return _apply(draw, shapes, lambda *xs: getattr(raw, op)(*xs, **attrs), *extras, dtype=dtype)


@generates("SparseMatrixMatMul", "SparseMatrixSparseMatMul")
def product(op, draw):
    dtype, batch = draw.in_turn(_TYPES), draw.shape(0, 1, empty=False)
    rows, inner, columns = draw.shape(3, 3, empty=False)
    shapes, attrs = [], {}
    for name, sizes in ("a", [rows, inner]), ("b", [inner + draw.chance(0.05), columns]):
        flip = draw.choice(["", "transpose", "adjoint"])
        attrs |= {f"{flip}_{name}": True} if flip else {}
        shapes.append(([1] if batch and draw.chance(0.2) else batch) + sizes[:: -1 if flip else 1])
    if op == "SparseMatrixMatMul":
        attrs |= {"transpose_output": draw.chance(), "conjugate_output": draw.chance()}
        extras = [draw.array(shapes.pop(), dtype)]
    else:
        extras, attrs["type"] = [], dtype
    return _apply(draw, shapes, lambda *xs: getattr(raw, op)(*xs, **attrs), *extras, dtype=dtype)
