"""Write the SavedModel with which the tests run TensorFlow's own output, without TensorFlow.

Usage: python scripts/record_saved_model.py    (needs TensorFlow)
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import tensorflow as tf

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "models" / "exported"


class Sample(tf.Module):
    def __init__(self, vocabulary):
        self.scale = tf.Variable([[1.0, 2.0], [3.0, 4.0]], name="scale")
        self.calls = tf.Variable(0, trainable=False, name="calls")
        line = tf.lookup.TextFileIndex
        reader = tf.lookup.TextFileInitializer(
            vocabulary, tf.string, line.WHOLE_LINE, tf.int64, line.LINE_NUMBER
        )
        self.words = tf.lookup.StaticHashTable(reader, 0)
        self.prices = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, -1.0)
        self.prices.insert(["tea"], [2.5])

    @tf.function
    def hidden(self, x):
        with tf.name_scope("layer"):
            return tf.nn.relu(x @ self.scale, name="Relu")

    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def predict(self, x):
        return {"y": self.hidden(x) + 1.0, "total": tf.reduce_sum(x)}

    @tf.function(input_signature=[tf.TensorSpec([1, 2]), tf.TensorSpec([], tf.int32)])
    def repeat(self, x, n):
        for step in tf.range(n):
            x = x @ self.scale if step % 2 == 0 else x + self.scale.sparse_read([0])
        return {"y": x}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def look_up(self, words):
        return {"ids": self.words.lookup(words), "prices": self.prices.lookup(words)}

    @tf.function(input_signature=[tf.TensorSpec([], tf.string), tf.TensorSpec([])])
    def set_price(self, word, price):
        self.prices.insert(word, price)
        return {"size": self.prices.size()}

    @tf.function(input_signature=[])
    def double(self):
        self.scale.assign(self.scale * 2)
        return {"calls": self.calls.assign_add(1)}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def parse(self, examples):
        fixed = tf.io.FixedLenFeature
        features = {"age": fixed([], tf.int64), "size": fixed([2], tf.float32)}
        return tf.io.parse_example(examples, {**features, "name": fixed([], tf.string, "")})


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("words.txt").write_text("?\ncat\ntea\n")
        model = Sample("words.txt")
        names = ("repeat", "look_up", "set_price", "double", "parse")
        signatures = {"serving_default": model.predict, **{x: getattr(model, x) for x in names}}
        tf.saved_model.save(model, str(FOLDER), signatures)


if __name__ == "__main__":
    main()
