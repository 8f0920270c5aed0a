"""The Xla ops that have a gradient."""

from . import op, real

op("XlaEinsum", real(2, 3, 4), real(2, 4, 2), equation="abc,acd->abd")
op("XlaSharding", real(3))
