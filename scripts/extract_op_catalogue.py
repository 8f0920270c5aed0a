"""Extract every op signature, without its descriptions, from the installed TensorFlow.

Usage: python scripts/extract_op_catalogue.py [OUT_FILE]
"""

import sys
from pathlib import Path

from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session as c_api

CATALOGUE = Path(__file__).resolve().parent.parent / "opdefs" / "catalogue.binpb"
ONLY_IN_GPU_BUILDS = {"_CopyFromGpuToHost", "_CopyFromHostToGpu"}
"""`tensorflow-cpu` lacks these, so with it they are kept as the catalogue has them."""


def extract() -> bytes:
    ops = op_def_pb2.OpList.FromString(c_api.TF_GetBuffer(c_api.TF_GetAllOpList()))
    missing = ONLY_IN_GPU_BUILDS - {op.name for op in ops.op}
    known = op_def_pb2.OpList.FromString(CATALOGUE.read_bytes())
    ops.op.extend(op for op in known.op if op.name in missing)
    ops.op.sort(key=lambda op: op.name)
    for op in ops.op:
        op.ClearField("summary")
        for part in (op, *op.input_arg, *op.output_arg, *op.attr):
            part.ClearField("description")
    return bytes(ops.SerializeToString(deterministic=True))


if __name__ == "__main__":
    (Path(sys.argv[1]) if sys.argv[1:] else CATALOGUE).write_bytes(extract())
