import numpy as np

from opweave import ops
from opweave.ops import raw
from support.gradient_cases import NO_KERNEL, NONE, case, op

rng = np.random.RandomState(1)


def real(*shape):
    return np.asarray(rng.normal(size=shape))


def cplx(*shape):
    return real(*shape) + 1j * real(*shape)


A, B = np.int64([[0, 1], [2, 0], [2, 2]]), np.int64([[0, 1], [1, 2], [2, 1], [2, 2]])
SIZES, OUTER, INNER = np.int64([3, 3]), np.int64([0, 2, 2, 3]), np.int64([0, 1, 1, 4])
FLAT = {"Tvalues": "float64"}

op("SparseSlice", B, real(4), SIZES, np.int64([1, 1]), np.int64([2, 1]))
case(
    "SparseConcat",
    lambda a, b: raw.SparseConcat([A, B], [a, b], [SIZES] * 2, concat_dim=1),
    real(3),
    real(4),
    differs=NONE,
)
case(
    "SparseAdd SparseAddGrad",
    lambda a, b: raw.SparseAdd(A, a, SIZES, B, b, SIZES, np.float64(0)),
    real(3),
    real(4),
)
op("SparseReduceSum", B, real(4), SIZES, [-1])
op("SparseReduceSum", B, real(4), SIZES, [0], keep_dims=True)
op("SparseSoftmax", B, real(4), SIZES)
op("SparseDenseCwiseAdd", B, real(4), SIZES, real(), differs=NONE)
op("SparseDenseCwiseMul", B, real(4), SIZES, real(3, 1))
op("SparseDenseCwiseDiv", B, real(4), SIZES, real(3) + 4)
for name in ("Maximum", "Minimum"):
    op(f"SparseSparse{name}", A, real(3), SIZES, B, real(4), SIZES, differs=NONE)
op("RaggedFillEmptyRows", np.int64([0, 2, 2]), real(3), np.int64(4), real())
op("RaggedTensorToSparse", [OUTER, INNER], real(4, 2))
case(
    "RaggedGather",
    lambda x: raw.RaggedGather([OUTER, INNER], x, [2, 0, 2], OUTPUT_RAGGED_RANK=2)[1],
    real(4, 2),
)
case("CTCLoss", lambda x: raw.CTCLoss(x, B, [0, 1, 1, 1], [4, 3, 5])[0], real(5, 3, 3), order=1)


def repicked(picks, x):
    encoded = ops.stack(
        ops.unstack(raw.RaggedTensorToVariant([OUTER, INNER], x, batched_input=True))[::-1]
    )
    ranks = {"input_ragged_rank": 1, "output_ragged_rank": 1 + len(picks)}
    return raw.RaggedTensorFromVariant(ops.reshape(encoded, picks), **ranks, **FLAT)[1]


def one_row(x):
    """The other rows' gradients are variants that were never set."""
    rows = raw.TensorListFromTensor(
        raw.RaggedTensorToVariant([OUTER, INNER], x, batched_input=True), -1
    )
    row = raw.TensorListGetItem(rows, 2, np.int32([]), element_dtype="variant")
    return raw.RaggedTensorFromVariant(row, input_ragged_rank=1, output_ragged_rank=1, **FLAT)[1]


def through_composite(x):
    attrs = {"metadata": b"\x0a\x02\x08\x03"}
    encoded = raw.CompositeTensorVariantFromComponents([x, OUTER, x * x], **attrs)
    types = ["float64", "int64", "float64"]
    return raw.CompositeTensorVariantToComponents(encoded, Tcomponents=types, **attrs)[2]


def through_map(x, y):
    items = raw.EmptyTensorMap()
    for key, value in (1, y), (1, x), (2, x * y), (3, y):
        items = raw.TensorMapInsert(items, key, value)
    items = raw.TensorMapErase(items, 3, value_dtype="float64")
    return [raw.TensorMapLookup(items, key, value_dtype="float64") for key in (1, 2, 1)]


VARIANTS = "RaggedTensorToVariant RaggedTensorFromVariant"
case(VARIANTS, lambda x: repicked([3], x), real(4, 2), order=1)
case(VARIANTS, lambda x: repicked([1, 3], x), real(4), order=1, differs="it takes only vectors")
case(VARIANTS, one_row, real(4, 2), order=1, differs=NO_KERNEL)
case(
    "CompositeTensorVariantFromComponents CompositeTensorVariantToComponents",
    through_composite,
    real(2),
)
case(
    "TensorMapInsert TensorMapErase TensorMapLookup",
    through_map,
    real(2),
    real(2),
    differs="only its private module registers one",
)


def on_matrices(op_types, function, make=cplx, **options):
    def dense_result(a, b):
        x = raw.SparseTensorToCSRSparseMatrix(A, ops.reshape(a, [3]), SIZES)
        y = raw.DenseToCSRSparseMatrix(ops.reshape(b, [3, 3]), B)
        result = function(x, y, a.dtype)
        if isinstance(result, tuple) or result.dtype != "variant":
            return result
        return raw.CSRSparseMatrixToDense(result, type=a.dtype)

    case(op_types, dense_result, make(3), make(3, 3), order=1, **options)


on_matrices(
    "CSRSparseMatrixToSparseTensor SparseTensorToCSRSparseMatrix SparseMatrixTranspose",
    lambda x, y, t: raw.CSRSparseMatrixToSparseTensor(
        raw.SparseMatrixTranspose(x, conjugate=True, type=t), type=t
    ),
)
for flags in ({"adjoint_a": True, "transpose_b": True}, {"adjoint_b": True}):
    on_matrices(
        "SparseMatrixSparseMatMul DenseToCSRSparseMatrix CSRSparseMatrixToDense",
        lambda x, y, t, flags=flags: raw.SparseMatrixSparseMatMul(x, y, type=t, **flags),
        differs="it drops the entries that the product does not use",
    )
    on_matrices(
        "SparseMatrixMatMul",
        lambda x, y, t, flags=flags: raw.SparseMatrixMatMul(
            x,
            raw.CSRSparseMatrixToDense(y, type=t),
            transpose_output=True,
            conjugate_output=len(flags) == 1,
            **flags,
        ),
    )
on_matrices(
    "SparseMatrixAdd SparseMatrixMul",
    lambda x, y, t: raw.SparseMatrixAdd(
        x, raw.SparseMatrixMul(y, np.complex128(2j)), *np.complex128([1j, 3])
    ),
    differs=NO_KERNEL,
)
on_matrices(
    "SparseMatrixSoftmax",
    lambda x, y, t: raw.SparseMatrixSoftmax(y, type=t),
    real,
    differs=NO_KERNEL,
)
