"""Small Keras models of the common kinds.

Each builder takes a Keras module, and returns a model and a batch for it.
"""

import numpy as np

SENTENCES = ["The cat sat on the mat.", "A dog, a CAT and a café!", "unheard words", ""]


def _floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def chain(keras, batch, *layers):
    x = inputs = keras.Input(batch.shape[1:], dtype=_keras_dtype(batch), name="x")
    for layer in layers:
        x = layer(x)
    return keras.Model(inputs, x, name="net"), batch


def _keras_dtype(batch):
    return "string" if batch.dtype == object else batch.dtype.name


def convolutional(keras):
    layers = keras.layers
    return chain(
        keras,
        _floats(2, 16, 16, 3),
        layers.Rescaling(0.5),
        layers.Conv2D(4, 3, strides=2, padding="same", activation="relu", name="first"),
        layers.BatchNormalization(moving_mean_initializer="random_normal"),
        layers.SeparableConv2D(4, 3, padding="same", dilation_rate=2, activation="swish"),
        layers.MaxPooling2D(),
        layers.Conv2DTranspose(3, 3, strides=2),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.GlobalAveragePooling2D(),
        layers.Dropout(0.5),
        layers.Dense(3, activation="softmax"),
    )


def lstm(keras):
    layers = keras.layers
    batch = _floats(2, 5, 3)
    batch[0, 3:] = 0
    both_ways = layers.Bidirectional(layers.LSTM(4, return_sequences=True))
    return chain(keras, batch, layers.Masking(), both_ways, layers.LSTM(3), layers.Dense(2))


def gru(keras):
    layers = keras.layers
    return chain(
        keras,
        _floats(2, 5, 3),
        layers.Conv1D(4, 2, padding="causal"),
        layers.GRU(4, return_sequences=True),
        layers.TimeDistributed(layers.Dense(3)),
        layers.SimpleRNN(2),
    )


def attention(keras):
    layers = keras.layers
    tokens = keras.Input((6,), dtype="int32", name="x")
    x = layers.Embedding(20, 8, mask_zero=True)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    x = layers.Attention()([layers.Dense(8, activation="gelu")(x), x])
    batch = np.int32([[3, 1, 4, 1, 5, 9], [2, 6, 5, 0, 0, 0]])
    return keras.Model(tokens, layers.GlobalAveragePooling1D()(x), name="net"), batch


def _text(keras, *layers, **options):
    vectorize = keras.layers.TextVectorization(**options)
    vectorize.adapt(SENTENCES[:2])
    return chain(keras, np.array(SENTENCES, object)[:, None], vectorize, *layers)


def text_embedding(keras):
    layers = keras.layers
    rest = layers.Embedding(20, 4), layers.GlobalAveragePooling1D(), layers.Dense(2)
    return _text(keras, *rest, output_sequence_length=8)


def text_ngrams(keras):
    return _text(keras, keras.layers.Dense(2), ngrams=2, output_mode="tf_idf")


def categories(keras):
    layers = keras.layers
    word = keras.Input((1,), dtype="string", name="x")
    known = layers.StringLookup(vocabulary=["cat", "dog"], num_oov_indices=2, output_mode="one_hot")
    hashed = layers.Flatten()(layers.Embedding(5, 2)(layers.Hashing(5)(word)))
    outputs = layers.Dense(2)(layers.Flatten()(known(word))) + hashed
    return keras.Model(word, outputs, name="net"), np.array([["cat"], ["emu"], ["dog"]], object)


BUILDERS = (convolutional, lstm, gru, attention, text_embedding, text_ngrams, categories)
