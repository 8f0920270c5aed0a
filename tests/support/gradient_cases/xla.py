"""The Xla ops that have a gradient."""

from . import op, real

op(
    "XlaEinsum",
    real(2, 3, 4).astype("f"),
    real(2, 4, 2).astype("f"),
    equation="abc,acd->abd",
    order=1,
)
op("XlaSharding", real(3))
