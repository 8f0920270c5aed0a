"""Fingerprint64 has a formula for each size class, run on scalars or on arrays."""

import numpy as np
import pytest

from opweave.ops import raw

BUCKETS = (1 << 63) - 1
TEXTS = np.array([np.random.RandomState(n).bytes(n) for n in [*range(200), 1000, 4097]], object)


def test_a_hash_does_not_depend_on_the_batch():
    alone = [np.asarray(raw.StringToHashBucketFast(x, num_buckets=BUCKETS)) for x in TEXTS]
    together = raw.StringToHashBucketFast(np.tile(TEXTS, [8, 1]), num_buckets=BUCKETS)
    np.testing.assert_array_equal(together, [alone] * 8)


@pytest.mark.tensorflow
def test_every_length_hashes_as_in_tensorflow():
    import tensorflow as tf

    expected = tf.strings.to_hash_bucket_fast(TEXTS, BUCKETS)
    np.testing.assert_array_equal(raw.StringToHashBucketFast(TEXTS, num_buckets=BUCKETS), expected)
