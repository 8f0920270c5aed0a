from support.index_cases import (
    data,
)
from support.op_cases import call, generates
from support.text_cases import BROKEN, strings, texts


@generates("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong")
def buckets(op, draw):
    key = {"key": [draw.integer(0, 1 << 30) << 32, -draw.integer(0, 99)]} if "Strong" in op else {}
    values = texts(draw, draw.shape(0, 2), BROKEN, draw.in_turn([3, 10, 60]))
    return call(op, values, num_buckets=draw.choice([7, 1000, (1 << 63) - 1]), **key)


@generates("_TensorToHashBucketFast")
def integer_buckets(op, draw):
    numbers = draw.array(draw.shape(), draw.in_turn(["int32", "int64", "int8"]), special=True)
    return call(op, numbers, num_buckets=1000)


@generates("Fingerprint")
def fingerprint(op, draw):
    values = data(draw, draw.chance(0.9), 3, ("string", "float32", "string", "bool"), empty=False)
    return call(op, values, strings(b"farmhash64" if draw.chance(0.9) else b"md5"))
