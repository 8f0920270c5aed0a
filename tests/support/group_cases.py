"""Calls of the functions that `ops` loads on first use, most with numpy's answer."""

import io
import math
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import scipy.fft
import scipy.special

rng = np.random.default_rng(0)


class Case(NamedTuple):
    path: str
    args: tuple
    kwargs: dict
    expected: Any = None
    differentiable: bool = True

    def gives(self, expected):
        return self._replace(expected=expected)

    @property
    def flat(self):
        """TensorFlow has no gradient for it, or none that is unique."""
        return self._replace(differentiable=False)


def case(path, *args, **kwargs):
    return Case(path, args, kwargs)


def floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


def chances(*shape):
    return rng.uniform(0.1, 0.9, shape).astype(np.float32)


X, Y, CUBE, VECTOR, UNIT = floats(3, 4), floats(3, 4), floats(2, 3, 4), floats(4), chances(3, 4)
SQUARE = floats(2, 3, 3) + 3 * np.eye(3, dtype=np.float32)
DEFINITE = SQUARE @ SQUARE.mT
LOWER = np.linalg.cholesky(DEFINITE)
COMPLEX = (floats(2, 3, 4) + 1j * CUBE).astype(np.complex64)
INTS, BITS = np.int32([3, 1, 3, 0, 1, 3]), np.int32([1, 2, 3, 4, 5, 6])
SEQUENCES, IMAGES, VOLUMES = floats(2, 7, 3), chances(2, 5, 6, 3), floats(1, 5, 4, 6, 2)
PIXELS, SOUND = rng.integers(0, 256, (5, 6, 3), np.uint8), floats(2, 40)
WORDS, SEED = np.array([[b" Ab", b"c\xc3\xa9 "], [b"12", b""]], object), np.int32([3, 7])
BOXES = np.float32([[0, 0, 1, 1], [0, 0.1, 1, 1], [0.2, 0.3, 0.5, 0.9]])
ROWS = [[0], [2]]


def like(module, names, *args):
    """Functions that numpy or scipy has, under the same name or as 'ours=theirs'."""
    pairs = [name.split("=") for name in names.split()]
    return [case(x[0], *args).gives(getattr(module, x[-1].split(".")[-1])(*args)) for x in pairs]


def scattered(function):
    result = X.copy()
    result[[0, 2]] = function(X[[0, 2]], Y[:2])
    return result


def segments(function, ids):
    return np.stack([function(X[np.equal(ids, at)], 0) for at in range(2)])


ARRAYS = [
    case("convert_to_tensor", [1, 2], dtype_hint="float64").gives(np.float64([1, 2])),
    case("convert_to_tensor", [1.5], dtype_hint="int32").gives(np.float32([1.5])),
    case("ensure_shape", X, [None, 4]).gives(X),
    case("bitcast", X, "int32").gives(X.view(np.int32)),
    case("broadcast_dynamic_shape", np.int32([2, 1]), np.int32([3])).gives(np.int32([2, 3])),
    case("eye", 2, 3, [2]).gives(np.float32([np.eye(2, 3)] * 2)),
    case("eye", 2, dtype="int32").gives(np.eye(2, dtype=np.int32)),
    case("linspace", 0, 1, 3).gives(np.float64([0, 0.5, 1])),
    case("linspace", X[0], Y[0], 5).gives(np.linspace(X[0], Y[0], 5)),
    case("linspace", X[0], Y[0], 1, axis=-1).gives(X[0, :, None]),
    case("meshgrid", VECTOR, X[:, 0], Y[:2, 0]).gives(np.meshgrid(VECTOR, X[:, 0], Y[:2, 0])),
    case("meshgrid", INTS, BITS[:2], indexing="ij").gives(
        np.meshgrid(INTS, BITS[:2], indexing="ij")
    ),
    *like(np, "repeat", X, 2),
    *like(np, "repeat", X, np.int32([2, 0, 1, 3]), -1),
    *like(np, "roll", X, [1, -1], [0, 1]),
    case("reverse_sequence", X[:2], [2, 0], 1).gives(np.stack([X[0, [1, 0, 2, 3]], X[1]])),
    case("sequence_mask", INTS).gives(np.arange(3) < INTS[:, None]),
    case("sequence_mask", INTS, 2, "float32").gives(np.float32(np.arange(2) < INTS[:, None])),
    case("boolean_mask", CUBE, X[:2, :3] > 0).gives(CUBE[X[:2, :3] > 0]),
    case("boolean_mask", CUBE, VECTOR > 0, 2).gives(CUBE[..., VECTOR > 0]),
    case("dynamic_partition", X, [1, 0, 1], 2).gives([X[[1]], X[[0, 2]]]),
    case("dynamic_stitch", [[1], [0]], [X[:1], Y[:1]]).gives(np.stack([Y[0], X[0]])),
    case("space_to_batch", IMAGES, [2, 2], [[1, 0], [0, 0]]),
    case("batch_to_space", floats(4, 2, 2, 1), 2, [[0, 1], [0, 0]]),
    case("gather_nd", CUBE, np.int32([[[2], [0]], [[1], [1]]]), 1).gives(
        CUBE[[[0], [1]], [[2, 0], [1, 1]]]
    ),
    *[
        case(f"tensor_scatter_nd_{name}", X, ROWS, Y[:2]).gives(scattered(function))
        for name, function in {
            "add": np.add,
            "sub": np.subtract,
            "max": np.maximum,
            "min": np.minimum,
        }.items()
    ],
    *like(np, "sort", X, 0),
    case("sort", INTS, direction="DESCENDING").gives(np.sort(INTS)[::-1]),
    case("argsort", X).gives(np.int32(np.argsort(X))),
    case("argsort", INTS, stable=True).gives(np.int32([3, 1, 4, 0, 2, 5])),
    case("searchsorted", np.sort(VECTOR), X[0]).gives(np.int32(np.sort(VECTOR).searchsorted(X[0]))),
    case("searchsorted", np.sort(INTS)[None], INTS[None], "right").gives(
        np.int32([[6, 3, 6, 1, 3, 6]])
    ),
    case("unique", INTS).gives([np.int32([3, 1, 0]), np.int32([0, 1, 0, 2, 1, 0])]),
    case("unique_with_counts", INTS, "int64"),
    *[
        case("norm", CUBE, order, -1).gives(np.linalg.norm(CUBE, order, -1))
        for order in (1, 2, 3, np.inf)
    ],
    *[
        case("norm", CUBE, order, (2, 0), True).gives(np.linalg.norm(CUBE, order, (2, 0), True))
        for order in ("fro", 1, 2, np.inf)
    ],
    case("norm", COMPLEX).gives(np.complex64(np.linalg.norm(COMPLEX.ravel()))),
    case("clip_by_norm", X, 1.5, [1]).gives(
        X / np.maximum(np.linalg.norm(X, axis=1) / 1.5, 1)[:, None]
    ),
    case("clip_by_norm", X * 0, 1.0).gives(X * 0),
    case("clip_by_global_norm", [X * 0 + 1, VECTOR * 0 + 1], 2.0).gives(
        [[X * 0 + 0.5, VECTOR * 0 + 0.5], np.float32(4)]
    ),
    *like(np, "tensordot", CUBE, X, 2),
    *like(np, "tensordot", X, VECTOR, 0),
    *like(np, "tensordot", CUBE, X, [[-1], [1]]),
]
MATH = [
    *like(np, "math.acos math.asin math.atan math.atanh math.asinh math.cosh math.sinh", UNIT),
    *like(np, "math.acosh", UNIT + 1),
    *like(np, "math.angle", COMPLEX),
    *like(np, "math.angle", X),
    *like(np, "math.is_inf=isinf", np.float32([1, -np.inf, np.nan])),
    *like(np, "math.mod truncatemod=fmod", INTS - 2, BITS),
    *[x.flat for x in like(np, "math.nextafter", X, Y)],
    *like(np, "math.logical_xor", X > 0, Y > 0),
    *like(scipy.special, "math.erfc math.erfinv math.ndtri math.lgamma=gammaln math.digamma", UNIT),
    *like(scipy.special, "math.log_sigmoid=log_expit", X),
    *like(
        scipy.special,
        "math.bessel_i0=i0 math.bessel_i0e=i0e math.bessel_i1=i1 math.bessel_i1e=i1e",
        X,
    ),
    *like(
        scipy.special,
        "math.igamma=gammainc math.igammac=gammaincc math.xlogy math.xlog1py",
        UNIT,
        UNIT + 1,
    ),
    case("math.betainc", 2.0, 3.0, UNIT).gives(scipy.special.betainc(2, 3, UNIT).astype("f4")),
    case("math.zeta", 2.0, UNIT).gives(scipy.special.zeta(2, UNIT).astype("f4")),
    case("math.polygamma", 1.0, UNIT).gives(scipy.special.polygamma(1, UNIT).astype("f4")),
    case("truncatediv", np.int32([-7, 7]), 2).gives(np.int32([-3, 3])),
    case("math.xdivy", X, UNIT).gives(X / UNIT),
    case("math.multiply_no_nan", [np.inf, 2.0], [0.0, 3.0]).gives(np.float32([0, 6])),
    case("math.invert_permutation", np.int32([2, 0, 1])).gives(np.int32([1, 2, 0])),
    case("math.cumulative_logsumexp", X, 1).gives(np.logaddexp.accumulate(X, 1)),
    case("math.reduce_euclidean_norm", X, 0).gives(np.linalg.norm(X, axis=0)),
    case("math.count_nonzero", X > 0, 1).gives((X > 0).sum(1)),
    case("math.count_nonzero", WORDS).gives(np.int64(3)),
    case("math.in_top_k", np.int32([0, 1, 2]), X, 1).gives(X.argmax(1) == [0, 1, 2]),
    case("math.bincount", INTS, minlength=6).gives(np.int32([1, 2, 0, 3, 0, 0])),
    case("math.bincount", INTS, np.float32(BITS), maxlength=2).gives(np.float32([4, 7])).flat,
    case("math.bincount", INTS.reshape(2, 3), axis=-1, binary_output=True).gives(
        np.int32([[0, 1, 0, 1], [1, 1, 0, 1]])
    ),
    case("math.confusion_matrix", np.int32([0, 1, 1]), np.int32([1, 1, 1])).gives(
        np.int32([[0, 1], [0, 2]])
    ),
    *[
        case(f"math.segment_{name}", X, [0, 0, 1]).gives(segments(getattr(np, name), [0, 0, 1]))
        for name in ("sum", "mean", "prod", "max", "min")
    ],
    *[
        case(f"math.unsorted_segment_{name}", X, [1, 0, 1], 2).gives(
            segments(getattr(np, name), [1, 0, 1])
        )
        for name in ("mean", "prod", "max", "min")
    ],
    *like(np, "bitwise.bitwise_and bitwise.bitwise_or bitwise.bitwise_xor", INTS, BITS),
    *like(np, "bitwise.left_shift bitwise.right_shift", BITS, INTS),
    *like(np, "bitwise.invert", BITS),
]
LINALG = [
    *like(np.linalg, "linalg.det linalg.inv linalg.matrix_transpose linalg.trace", SQUARE),
    *like(np.linalg, "linalg.cholesky linalg.eigvalsh", DEFINITE),
    *like(np.linalg, "linalg.pinv", CUBE),
    *like(np.linalg, "linalg.solve", SQUARE, CUBE),
    *like(np.linalg, "linalg.cross", SQUARE, DEFINITE),
    case("linalg.slogdet", SQUARE).gives(np.linalg.slogdet(SQUARE)).flat,
    case("linalg.logdet", DEFINITE).gives(np.linalg.slogdet(DEFINITE)[1]),
    case("linalg.adjoint", COMPLEX).gives(COMPLEX.mT.conj()),
    case("linalg.matvec", CUBE, VECTOR).gives(CUBE @ VECTOR),
    case("linalg.band_part", X, -1, 1).gives(np.tril(X, 1)),
    case("linalg.diag", VECTOR, k=1).gives(np.diag(VECTOR, 1)),
    case("linalg.diag_part", X, k=-1).gives(np.diag(X, -1)),
    case("linalg.set_diag", X, VECTOR[:3] * 0).gives(X * (1 - np.eye(3, 4, dtype="f4"))),
    case("linalg.triangular_solve", LOWER, CUBE).gives(np.linalg.solve(LOWER, CUBE)),
    case("linalg.cholesky_solve", LOWER, CUBE).gives(np.linalg.solve(DEFINITE, CUBE)),
    case("linalg.lstsq", SQUARE, CUBE).gives(np.linalg.solve(SQUARE, CUBE)),
    case("linalg.matrix_rank", np.concatenate([X, X])).gives(np.int32(3)),
    case("linalg.svd", CUBE, compute_uv=False).gives(np.linalg.svdvals(CUBE)),
    case("linalg.qr", SQUARE).gives(np.linalg.qr(SQUARE)),
    case("linalg.lu", SQUARE).flat,
    case("linalg.eigh", np.diag(np.float32([2, 1]))).gives(
        [np.float32([1, 2]), np.float32([[0, 1], [1, 0]])]
    ),
    case("linalg.eig", np.float32([[2]])).gives([np.complex64([2]), np.complex64([[1]])]).flat,
    case("linalg.eigvals", np.float32([[2, 1], [0, 2]])).gives(np.complex64([2, 2])).flat,
    case("linalg.global_norm", [X, VECTOR]).gives(np.linalg.norm([*X, VECTOR])),
    case("linalg.normalize", VECTOR, 1).gives(
        [VECTOR / abs(VECTOR).sum(), abs(VECTOR).sum(keepdims=True)]
    ),
]
LABELS, LENGTHS = np.int32([[1, 1, 2], [2, 3, 0], [0, 0, 0]]), np.int32([3, 2, 0])
NN = [
    case("nn.softsign", X).gives(X / (1 + abs(X))),
    case("nn.l2_loss", X).gives((X * X).sum() / 2),
    case("nn.local_response_normalization", IMAGES).gives(
        IMAGES / np.sqrt(1 + (IMAGES**2).sum(-1, keepdims=True))
    ),
    case("nn.depth_to_space", X.reshape(3, 1, 1, 4), 2).gives(X.reshape(3, 2, 2, 1)),
    case("nn.space_to_depth", X.reshape(3, 2, 2, 1), 2).gives(X.reshape(3, 1, 1, 4)),
    case("nn.embedding_lookup", X, np.int32([[2, 0]])).gives(X[None, [2, 0]]),
    case("nn.embedding_lookup", X, np.int32([[2, 0]]), 1.0),
    case("nn.stateless_dropout", X, 0.5, SEED),
    case("nn.weighted_cross_entropy_with_logits", UNIT, X, 2.0).gives(
        2 * UNIT * np.logaddexp(0, -X) + (1 - UNIT) * np.logaddexp(0, X)
    ),
    case("nn.ctc_loss", LABELS, floats(6, 3, 4), LENGTHS, np.int32([6, 4, 5])),
    case(
        "nn.ctc_loss",
        LABELS % 3,
        floats(3, 6, 4),
        LENGTHS,
        np.int32([6, 4, 5]),
        False,
        blank_index=-1,
    ),
    # Of the four equally likely paths, three spell the label.
    case("nn.ctc_loss", [[1]], np.zeros((2, 1, 2), "f4"), [1], [2]).gives(
        np.float32([-math.log(0.75)])
    ),
    case("nn.convolution", SEQUENCES, X[None]).gives(SEQUENCES @ X),
    case("nn.convolution", SEQUENCES, floats(2, 3, 4), padding="SAME", dilations=3),
    case("nn.convolution", IMAGES, floats(2, 3, 3, 2), 2, "SAME"),
    case("nn.convolution", IMAGES, floats(2, 2, 3, 2), dilations=[2, 3]),
    case("nn.convolution", VOLUMES, floats(2, 2, 2, 2, 3), padding="SAME", dilations=2),
    case("nn.conv3d", VOLUMES, floats(2, 2, 2, 2, 3), [1, 2, 1, 2, 1], "VALID"),
    case(
        "nn.separable_conv2d", IMAGES, floats(2, 2, 3, 2), floats(1, 1, 6, 4), [1, 2, 2, 1], "SAME"
    ),
    case(
        "nn.separable_conv2d",
        IMAGES,
        floats(2, 2, 3, 2),
        floats(1, 1, 6, 4),
        [1] * 4,
        "SAME",
        dilations=[2, 2],
    ),
    case("nn.conv1d_transpose", SEQUENCES, floats(3, 2, 3), [2, 14, 2], 2),
    case("nn.conv_transpose", IMAGES, floats(2, 2, 4, 3), [2, 6, 7, 4], 1, "VALID"),
    case("nn.conv3d_transpose", VOLUMES, floats(2, 2, 2, 1, 2), [1, 10, 8, 12, 1], 2),
    case("nn.pool", SEQUENCES, [2], "MAX", dilations=[3]).gives(
        np.maximum(SEQUENCES[:, 3:], SEQUENCES[:, :-3])
    ),
    case("nn.pool", IMAGES, [2, 3], "AVG", [2, 1], "SAME"),
    case("nn.max_pool", IMAGES, [5, 6], 1, "VALID").gives(IMAGES.max((1, 2), keepdims=True)),
    case("nn.avg_pool", SEQUENCES, 7, 1, "VALID").gives(SEQUENCES.mean(1, keepdims=True)),
    *[case(f"nn.{kind}_pool1d", SEQUENCES, 3, 2, "SAME") for kind in ("max", "avg")],
    *[case(f"nn.{kind}_pool3d", VOLUMES, 2, [1, 2, 2], "SAME") for kind in ("max", "avg")],
]
METHODS = ("bilinear", "nearest", "bicubic", "lanczos3", "lanczos5", "gaussian", "mitchellcubic")


def encoded(pixels, file_format):
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).save(file, file_format)
    return np.array(file.getvalue(), object)


GRAY = np.full((8, 8), 128, np.uint8)
IMAGE = [
    case("image.decode_png", encoded(PIXELS, "png")).gives(PIXELS),
    case("image.decode_jpeg", encoded(GRAY, "jpeg"), 3, 2).gives(np.full((4, 4, 3), 128, np.uint8)),
    *[case("image.resize", IMAGES, [3, 8], method) for method in METHODS],
    case("image.resize", IMAGES, [3, 8], "area").flat,
    case("image.resize", PIXELS, [4, 4], preserve_aspect_ratio=True, antialias=True),
    case("image.resize", PIXELS, [10, 6], "nearest").gives(PIXELS.repeat(2, 0)),
    case("image.crop_and_resize", IMAGES, BOXES * 0.9, [0, 1, 1], [2, 3]),
    case("image.extract_patches", IMAGES, [1, 2, 2, 1], [1, 2, 1, 1], [1] * 4, "VALID"),
    case("image.non_max_suppression", BOXES, [0.5, 0.9, 0.1], 3).gives(np.int32([1, 2])),
    case("image.flip_left_right", IMAGES).gives(IMAGES[:, :, ::-1]),
    case("image.flip_up_down", PIXELS).gives(PIXELS[::-1]),
    case("image.transpose", IMAGES).gives(IMAGES.swapaxes(1, 2)),
    *[case("image.rot90", IMAGES, k).gives(np.rot90(IMAGES, k, (1, 2))) for k in (0, 1, 2, -1)],
    case("image.rot90", PIXELS, np.array(3, np.int32)).gives(np.rot90(PIXELS, 3)),
    case("image.crop_to_bounding_box", IMAGES, 1, 2, 3, 2).gives(IMAGES[:, 1:4, 2:4]),
    case("image.pad_to_bounding_box", PIXELS, 1, 0, 7, 8).gives(
        np.pad(PIXELS, [(1, 1), (0, 2), (0, 0)])
    ),
    case("image.resize_with_crop_or_pad", IMAGES, 2, 9).gives(
        np.pad(IMAGES[:, 1:3], [(0, 0), (0, 0), (1, 2), (0, 0)])
    ),
    case("image.central_crop", IMAGES, 0.5).gives(IMAGES[:, 1:4, 1:5]),
    case("image.convert_image_dtype", PIXELS, "float32").gives(np.float32(PIXELS) / 255),
    case("image.convert_image_dtype", IMAGES * 2 - 0.5, "uint8", True).gives(
        np.uint8(np.clip((IMAGES * 2 - 0.5) * 255.5, 0, 255))
    ),
    case("image.convert_image_dtype", PIXELS, "uint16").gives(np.uint16(PIXELS) * 256),
    case("image.convert_image_dtype", np.int16([-300, 300]), "uint8", True).gives(np.uint8([0, 2])),
    case("image.adjust_brightness", IMAGES, 0.25).gives(IMAGES + 0.25),
    case("image.adjust_brightness", PIXELS, 0.25),
    case("image.adjust_contrast", IMAGES, 2.0)
    .gives(2 * IMAGES - IMAGES.mean((1, 2), keepdims=True))
    .flat,
    case("image.adjust_hue", IMAGES, 1 / 3).gives(np.roll(IMAGES, 1, -1)).flat,
    case("image.adjust_saturation", IMAGES, 0.0)
    .gives(IMAGES.max(-1, keepdims=True).repeat(3, -1))
    .flat,
    case("image.rgb_to_hsv", IMAGES).flat,
    case("image.hsv_to_rgb", IMAGES).flat,
    case("image.rgb_to_grayscale", IMAGES).gives(IMAGES @ np.float32([[0.2989], [0.587], [0.114]])),
    case("image.grayscale_to_rgb", PIXELS[..., :1]).gives(PIXELS[..., [0, 0, 0]]),
    case("image.per_image_standardization", IMAGES[0]).gives(
        (IMAGES[0] - IMAGES[0].mean()) / IMAGES[0].std()
    ),
    case("image.sobel_edges", IMAGES),
    case("image.psnr", IMAGES, IMAGES + 0.1, 1.0).gives(np.float32([20, 20])),
]
SPECTROGRAM = np.complex64(floats(2, 4, 5) + 1j * floats(2, 4, 5))
SIGNAL = [
    *like(np.fft, "signal.fft signal.ifft signal.fft2d=fft2 signal.ifft2d=ifft2", COMPLEX),
    *like(np.fft, "signal.fft3d=fftn signal.ifft3d=ifftn signal.irfft", COMPLEX),
    *like(np.fft, "signal.rfft signal.rfft2d=rfft2 signal.fftshift signal.ifftshift", CUBE),
    *[x.flat for x in like(np.fft, "signal.rfft3d=rfftn", CUBE)],
    case("signal.irfft2d", np.fft.rfft2(CUBE)).gives(CUBE),
    case("signal.irfft3d", np.fft.rfftn(CUBE)).gives(CUBE).flat,
    case("signal.rfft", np.float64(X), [7]).gives(np.fft.rfft(np.float64(X), 7)),
    # TensorFlow's gradient fails for a signal that is cut. The array API's tests check ours.
    case("signal.rfft", X, [3]).gives(np.fft.rfft(X, 3)).flat,
    *[case("signal.irfft", COMPLEX, [n]).gives(np.fft.irfft(COMPLEX, n)).flat for n in (3, 10)],
    *[
        case("signal.hann_window", n).gives(np.float32(np.hanning(n + 1 - n % 2)[:n]))
        for n in (1, 6, 7)
    ],
    case("signal.hamming_window", 6, False).gives(np.float32(np.hamming(6))),
    *[case("signal.kaiser_window", n, 5.0).gives(np.float32(np.kaiser(n, 5))) for n in (1, 6)],
    case("signal.frame", SOUND, 10, 10).gives(SOUND.reshape(2, 4, 10)),
    case("signal.frame", SEQUENCES, 4, 3, True, 2.0, 1),
    case("signal.frame", VECTOR, 5, 2).gives(np.zeros((0, 5), "f4")).flat,
    case("signal.overlap_and_add", CUBE, 4).gives(CUBE.reshape(2, 12)),
    case("signal.overlap_and_add", CUBE, 3),
    case("signal.stft", SOUND, 12, 5, pad_end=True),
    case("signal.stft", SOUND, 8, 8, window_fn=None).gives(np.fft.rfft(SOUND.reshape(2, 5, 8))),
    case("signal.inverse_stft", SPECTROGRAM, 6, 2),
    case("signal.linear_to_mel_weight_matrix", 5, 17),
    case("signal.mfccs_from_log_mel_spectrograms", CUBE).gives(scipy.fft.dct(CUBE) / 8**0.5),
]


def each(function):
    return np.vectorize(function, [object])(WORDS)


STRINGS = [
    case("strings.as_string", np.float32([1.25]), 1, width=5).gives(np.array([b"  1.2"], object)),
    case("strings.to_number", WORDS[1, :1], "int64").gives(np.int64([12])),
    case("strings.format", "{} and {}", [INTS[:2], BITS[:1]]).gives(
        np.array(b"[3 1] and [1]", object)
    ),
    case("strings.join", [WORDS, WORDS], "-").gives(WORDS + b"-" + WORDS),
    case("strings.reduce_join", WORDS, separator=",").gives(
        np.array(b",".join(WORDS.flat), object)
    ),
    case("strings.length", WORDS, "UTF8_CHAR").gives(np.int32([[3, 3], [2, 0]])),
    case("strings.substr", WORDS, 0, 2).gives(each(lambda x: x[:2])),
    *[
        case(f"strings.{name}", WORDS).gives(each(getattr(bytes, name)))
        for name in ("lower", "upper", "strip")
    ],
    *[
        case("strings.regex_full_match", WORDS, x).gives(WORDS == b"12")
        for x in (r"\d+", np.array(rb"\d+", object))
    ],
    case("strings.regex_replace", WORDS, " ", "_").gives(each(lambda x: x.replace(b" ", b"_"))),
    case("strings.to_hash_bucket_fast", WORDS, 100),
    case("strings.to_hash_bucket_strong", WORDS, 100, [1, 2]),
]
RANDOM = [
    case("random.stateless_uniform", [5], SEED, -1, 2),
    case("random.stateless_uniform", [5], SEED, 3, 9, "int64"),
    case("random.stateless_normal", [2, 3], SEED, 1.0, 2.0, "float64"),
    case("random.stateless_truncated_normal", [5], SEED),
    case("random.stateless_categorical", X, 5, SEED),
    case("random.stateless_gamma", [3, 2], SEED, 1.5, np.float32([0.5, 2])),
    case("random.stateless_poisson", [3, 2], SEED, [2.0, 40.0]),
    case("random.stateless_binomial", [3, 2], SEED, [9.0, 90.0], 0.3),
    case("random.split", SEED, 3),
    case("random.fold_in", SEED, 5),
]
CASES = [*ARRAYS, *MATH, *LINALG, *NN, *IMAGE, *SIGNAL, *STRINGS, *RANDOM]
