import io
import wave

import numpy as np

from support.op_cases import call, generates


@generates("DecodeWav")
def decode_wav(op, draw):
    samples, file = (
        draw.array([draw.integer(1, 5), draw.integer(1, 3)], "int16", -9999, 9999, special=True),
        io.BytesIO(),
    )
    with wave.open(file, "wb") as writer:
        writer.setparams((samples.shape[1], 1 if draw.chance(0.1) else 2, 8000, 0, "NONE", ""))
        writer.writeframes(samples.tobytes())
    contents = file.getvalue()
    if draw.chance(0.3):
        place = draw.choice([12, 36, len(contents)])
        contents = contents[:place] + b"JUNK\2\0\0\0ab" + contents[place:]
    elif draw.chance(0.15):
        contents = contents[: draw.integer(0, len(contents) - 1)]
    attrs = {
        name: draw.choice([-1, -1, 1, 2, 4]) for name in ("desired_channels", "desired_samples")
    }
    return call(op, contents, **attrs).within(0)


@generates("EncodeWav")
def encode_wav(op, draw):
    audio = draw.array([draw.integer(0, 5), draw.integer(1, 3)], "float32", -1.2, 1.2)
    return call(op, audio, np.int32(draw.choice([8000, 16000, 44100, 48000, 0])))


@generates("AudioSpectrogram")
def spectrogram(op, draw):
    audio = draw.array([draw.integer(1, 20), draw.integer(1, 2)], "float32", -1, 1)
    attrs = {"window_size": draw.integer(2, 9), "stride": draw.integer(1, 10)}
    return call(op, audio, magnitude_squared=draw.chance(), **attrs)


@generates("Mfcc")
def mfcc(op, draw):
    bands = draw.integer(2, 8)
    return call(
        op,
        draw.array([*draw.shape(2, 2, max_size=2), draw.choice([9, 17, 33])], "float32", 0, 9),
        np.int32(draw.choice([8000, 16000, 11025, 6000])),
        lower_frequency_limit=draw.choice([0.0, 20.0, 300.0]),
        upper_frequency_limit=draw.choice([4000.0, 2500.0]),
        filterbank_channel_count=bands,
        dct_coefficient_count=draw.integer(1, bands),
    )
