"""Seeded programs over awkward strings, records, boxes and images. Each gives (build, inputs)."""

import io

import numpy as np
from PIL import Image

from opweave import ops, protos
from support.text_cases import BROKEN, UNICODE

raw = ops.raw
ATOMS = [
    "a",
    "b",
    "Z",
    " ",
    ".",
    "é",
    r"\w",
    r"\s",
    r"\D",
    r"\.",
    "[ab]",
    "[^a]",
    "[]a-c]",
    r"\x00",
]
ATOMS += ["[[:punct:]]", "[^[:alpha:],]", r"\p{Greek}", "[é漢9]"]
CLASSES = [r"\s", r"\w", "[[:punct:]]", r"[!,-\.\[\\\]^a]", r"[\d[ ]", r"[\Wa]", "[[:^alpha:]]"]
NUMBERS = ["0", "-0", "+7", " 12 ", "007", "1.5", ".5", "5.", "-1e3", "2E-7", "0.1", "16777217"]
ODD_NUMBERS = ["", "-", "1e", "1 2", "1e400", "nan", "0x10", "2147483648", "9" * 19, "1\0", "."]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def texts(rng, count, pieces=UNICODE, longest=12):
    drawn = ([pick(rng, pieces) for _ in range(rng.integers(longest))] for _ in range(count))
    return np.array([b"".join(x) for x in drawn], object)


def pattern(rng, depth=2):
    def item():
        if rng.random() < 0.12:
            return pick(rng, ["^", "$", r"\b", r"\B"])
        is_group = depth and rng.random() < 0.3
        atom = f"({pick(rng, ['', '', '?:'])}{pattern(rng, depth - 1)})" if is_group else None
        repeat = pick(rng, ["", "", "", "*", "+", "?", "*?", "+?", "??", "{2}", "{1,2}", "{0,2}?"])
        return (atom or pick(rng, ATOMS)) + repeat

    branches = ("".join(item() for _ in range(rng.integers(4))) for _ in range(rng.integers(1, 3)))
    return "|".join(branches)


def regexes(rng, is_damaged):
    expression = pick(rng, ["", "", "(?i)", "(?s)"]) + pattern(rng)
    if rng.random() < 0.25:
        expression = pick(rng, CLASSES) + pick(rng, ["", "+"])
    rewrite = pick(rng, ["", "-", r"<\0>", r"\1\\", r"\2.\1", "a longer replacement"])

    def build(x):
        return [
            raw.StaticRegexReplace(x, pattern=expression, rewrite=rewrite),
            raw.RegexReplace(x, expression, rewrite, replace_global=False),
            raw.StaticRegexFullMatch(x, pattern=expression),
        ]

    return build, [texts(rng, 24, [*(BROKEN if is_damaged else UNICODE), b"\n", b"a", b"b"], 7)]


def text_pipeline(rng, is_damaged):
    mark, most = pick(rng, [b"", b" ", b"ab", b"\0"]), pick(rng, [-1, -1, 1, 2])
    delimiters, skips = pick(rng, [b"", b", ", b"a"]), pick(rng, [True, False])
    widths, pad = pick(rng, [[1, 2], [3], [2, 4]]), pick(rng, [-1, 0, 1])

    def build(x):
        indices, words, shape = raw.StringSplitV2(raw.StringUpper(x), mark, maxsplit=most)
        letters = raw.StringSplit(raw.StringStrip(x), delimiters, skip_empty=skips)
        dense = raw.SparseToDense(indices, shape, words, b"?")
        joined = raw.ReduceJoin(dense, 1, separator="\0-")
        grams = raw.StringNGrams(
            words,
            ops.stack([0, ops.size(words) // 2, ops.size(words)]),
            separator="+",
            ngram_widths=widths,
            left_pad="<",
            right_pad="",
            pad_width=pad,
            preserve_short_sequences=False,
        )
        both = raw.StringJoin([joined, b"!", raw.StringLower(x)[::-1]], separator="é")
        buckets = raw.StringToHashBucketFast(both, num_buckets=(1 << 63) - 1)
        splits, points, offsets = raw.UnicodeDecodeWithOffsets(x, input_encoding="UTF-8")
        return [
            *(indices, shape, *letters, *grams, buckets, splits, points, offsets),
            raw.UnicodeEncode(points, splits, output_encoding="UTF-8"),
            raw.AsString(buckets * 2),
            raw.StringToHashBucket(both, num_buckets=1 << 40),
            raw.StringToHashBucketStrong(both, num_buckets=1 << 40, key=[-3, 1 << 40]),
            raw.StringLength(words, unit="UTF8_CHAR"),
            raw.NotEqual(words, b"A"),
            raw.Substr(both, 2, 9),
            raw.Substr(both, 1, 4, unit="UTF8_CHAR") if not is_damaged else both[0],
            *raw.SparseCross(
                [indices, letters[0]],
                [words, ops.cast(raw.StringLength(letters[1]), "int64")],
                [shape, letters[2]],
                [both[:, None]],
                hashed_output=True,
                num_buckets=0,
                hash_key=-5,
                out_type="int64",
                internal_type="int64",
            ),
        ]

    return build, [texts(rng, 16, BROKEN if is_damaged else UNICODE, pick(rng, [3, 12, 80]))]


def numbers(rng, is_damaged):
    dtype = pick(rng, ["float32", "float64", "int32", "int64"])
    if dtype.startswith("int"):
        written = NUMBERS[:5] + [str(x) for x in rng.integers(-(1 << 31), 1 << 31, 9)]
    else:
        scaled = rng.standard_normal(40) * 10.0 ** rng.integers(-6, 9, 40)
        written = NUMBERS + [f"{x:.{rng.integers(1, 16)}g}" for x in scaled]
    written += [pick(rng, ODD_NUMBERS)] * is_damaged
    values = np.array([x.encode() for x in written], object)
    return lambda x: [raw.StringToNumber(x, out_type=dtype)], [values]


def _fill(rng, feature, kind, count):
    values = {
        "s": lambda: (feature.bytes_list, texts(rng, count, BROKEN, pick(rng, [4, 90]))),
        "f": lambda: (feature.float_list, rng.standard_normal(count)),
        "i": lambda: (feature.int64_list, rng.integers(-9, 99, count) << rng.integers(56)),
    }
    field, items = values[kind]()
    field.value.extend(items.tolist())


def _records(rng, is_damaged, has_lists):
    def record():
        message = protos.SequenceExample()
        for name in rng.permutation(["s", "f", "i", "s2", "f2", "i2", "i_unwanted_é"]):
            if rng.random() < 0.7:
                count = 2 if name.endswith("2") else rng.integers(4)
                _fill(rng, message.context.feature[name], name[0], count)
            for _ in range(rng.integers(3) if has_lists else 0):
                step = message.feature_lists.feature_list[name].feature.add()
                _fill(rng, step, name[0], 2 if name.endswith("2") else rng.integers(1, 4))
        return message.SerializeToString(deterministic=True)

    records = [record() for _ in range(5)] + [b"" if has_lists else record() + record()]
    if is_damaged and (data := bytearray(records[0])):
        at = rng.integers(len(data))
        data[at : pick(rng, [at, at + 1, at + 1, None])] = pick(rng, [b"", rng.bytes(1)])
        records[0] = bytes(data)
    return np.array(records, object)


TYPES, KEYS, PAIRS = ["string", "float32", "int64"], [b"s", b"f", b"i"], [b"s2", b"f2", b"i2"]
DEFAULTS = [np.array([b"x", b""], object), np.float32([1, 2]), np.int64([3, 4])]
NONE = np.zeros(0, object)


def examples(rng, is_damaged):
    def build(x):
        groups = raw.ParseExampleV2(
            *(x, NONE, KEYS[:2], [*PAIRS], KEYS[2:], DEFAULTS),
            num_sparse=2,
            sparse_types=TYPES[:2],
            ragged_value_types=TYPES[2:],
            ragged_split_types=["int32"],
            dense_shapes=[[2]] * 3,
        )
        padded = raw.ParseExample(
            x, NONE, [], [b"s"], [b"-"], sparse_types=[], dense_shapes=[[None]]
        )
        return [y for group in groups for y in group] + [raw.StringUpper(padded[3][0])]

    return build, [_records(rng, is_damaged, False)]


def sequence_examples(rng, is_damaged):
    def build(x):
        groups = raw.ParseSequenceExampleV2(
            *(x, NONE, KEYS, PAIRS, NONE, KEYS[:2], PAIRS, KEYS[2:], [True] * 3, DEFAULTS),
            Ncontext_sparse=3,
            context_sparse_types=TYPES,
            context_dense_shapes=[[2]] * 3,
            Nfeature_list_sparse=2,
            Nfeature_list_dense=3,
            feature_list_dense_types=TYPES,
            feature_list_sparse_types=TYPES[:2],
            feature_list_ragged_value_types=TYPES[2:],
            feature_list_ragged_split_types=["int64"],
            feature_list_dense_shapes=[[2]] * 3,
        )
        return [y for group in groups for y in group]

    return build, [_records(rng, is_damaged, True)]


def detections(rng, is_damaged):
    """Single classes have ties in their scores, which TensorFlow orders only there."""
    count, classes = pick(rng, [1, 30, 400]), pick(rng, [1, 5])
    boxes = np.float32(rng.integers(0, 9, (2, count, pick(rng, [1, classes]), 4)) / 8)
    scores = np.float32(rng.permutation(2 * count * classes).reshape(2, count, classes) / count - 1)
    if is_damaged:
        scores.flat[rng.integers(scores.size, size=3)] = np.nan, -np.inf, -0.0
    most, total, threshold = pick(rng, [1, 4, 50]), pick(rng, [3, 40]), pick(rng, [0.0, 0.5, 1.0])

    def build(boxes, scores):
        one = boxes[0, :, 0], ops.round(scores[0, :, 0] * 3)
        return [
            raw.NonMaxSuppression(*one, most, iou_threshold=threshold),
            *raw.NonMaxSuppressionV4(*one, total, threshold, -1.0, pad_to_max_output_size=True),
            *raw.NonMaxSuppressionV5(*one, most, threshold, -1.0, 0.0),
            *raw.NonMaxSuppressionV5(one[0], scores[0, :, 0], most, threshold, 0.1, 0.25),
            *raw.CombinedNonMaxSuppression(boxes, scores, most, total, threshold, -0.5),
        ]

    return build, [boxes, scores]


def pictures(rng, is_damaged):
    height, width, channels = *rng.integers(1, 40, 2), pick(rng, [1, 3, 4])
    small = rng.integers(0, 256, (pick(rng, [2, 9, 40]), 9, channels), np.uint8)
    image = Image.fromarray(small[..., 0] if channels == 1 else small).resize((width, height))
    image.save(file := io.BytesIO(), "PNG", optimize=pick(rng, [True, False]))
    size, kind = rng.integers(1, 70, 2), pick(rng, ["triangle", "lanczos3", "box", "keyscubic"])
    corners = rng.uniform(-0.1, 1.1, (3, 4)).astype(np.float32)

    def build(contents):
        pixels = raw.DecodePng(contents)[None]
        scale = np.float32(size / [height, width])
        return [
            pixels,
            raw.ScaleAndTranslate(pixels, np.int32(size), scale, [0.0, 0.0], kernel_type=kind),
            raw.ResizeArea(ops.cast(pixels, "float32"), np.int32(size)),
            raw.ResizeBilinear(pixels, np.int32(size), half_pixel_centers=True),
            raw.CropAndResize(pixels, corners, [0] * len(corners), np.int32(size)),
        ]

    return build, [np.array(file.getvalue()[: -20 if is_damaged else None], object)]


def embeddings(rng, is_damaged):
    table = rng.standard_normal((50, pick(rng, [3, 16, 37]))).astype(np.float32)
    count = rng.integers(1, 30)
    rows, words = np.sort(rng.integers(0, 12, count)), texts(rng, count, BROKEN, 3)
    rows[0] = pick(rng, [11, 12, -1]) if is_damaged else rows[0]

    def build(rows, words):
        indices = ops.stack([rows, ops.range(count, dtype="int64")], 1)
        filled = raw.SparseFillEmptyRows(indices, words, np.int64([12, count]), b"none")
        ids = raw.StringToHashBucketFast(filled[1], num_buckets=50)
        distinct, places = raw.Unique(ids)
        chosen, segments = ops.gather(table, distinct), filled[0][:, 0]
        dense = raw.RaggedTensorToTensor(
            np.int64([-1, 3]),
            filled[1],
            b"",
            [np.int64(12), segments],
            row_partition_types=["FIRST_DIM_SIZE", "VALUE_ROWIDS"],
        )
        return [
            *(*filled, distinct, places, dense, *raw.Unique(filled[1])),
            raw.SparseSegmentMean(chosen, places, segments),
            raw.SparseSegmentSqrtN(chosen, places, segments * 2),
            raw.SparseSegmentSumWithNumSegments(chosen, places, segments, 15),
        ]

    return build, [rows, words]


PROGRAMS = [
    regexes,
    text_pipeline,
    numbers,
    embeddings,
    examples,
    sequence_examples,
    detections,
    pictures,
]
