"""Decoding GIF as TensorFlow does.

It ignores disposal methods and the logical screen: each frame is drawn over the one before, on a
black canvas that is as wide as the widest frame and as high as the highest.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...schemas.dtypes import Array
from .pixels import check_size, decoded

_GRAPHIC_CONTROL = b"!\xf9"


class _Frame(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    is_interlaced: bool
    palette: bytes
    transparent: int
    """An index, or -1."""
    codes: bytes
    """LZW's code size, and then its sub-blocks."""


def gif_frames(data: bytes, *, only_first: bool) -> Array:
    """[frames, height, width, 3]."""
    if not (frames := list(_frames(data))):
        raise ValueError("it has no frame")
    height, width = max(x.height for x in frames), max(x.width for x in frames)
    frames = frames[:1] if only_first else frames
    check_size(height, width, len(frames))
    pixels = np.zeros((len(frames), height, width, 3), np.uint8)
    for index, frame in enumerate(frames):
        if index:
            pixels[index] = pixels[index - 1]
        _draw(frame, pixels[index, frame.top :, frame.left :][: frame.height, : frame.width])
    return pixels


def _draw(frame: _Frame, area: Array) -> None:
    check_size(frame.height, frame.width)
    options = frame.codes[0], frame.is_interlaced, -1
    indices = decoded("P", frame.height, frame.width, frame.codes[1:], "gif", *options)
    indices = indices[: area.shape[0], : area.shape[1], 0]
    is_drawn = indices != frame.transparent
    palette = np.frombuffer(frame.palette, np.uint8).reshape(-1, 3)
    if not len(palette) or indices.max(where=is_drawn, initial=0) >= len(palette):
        raise ValueError("a frame has a color that its palette lacks")
    np.copyto(area, palette.take(indices, axis=0, mode="clip"), where=is_drawn[..., None])


def _frames(data: bytes) -> Iterator[_Frame]:
    shared = _palette(data, 13, data[10])
    start, transparent = 13 + len(shared), None
    while data[start : start + 1] in (b"!", b","):
        if data.startswith(b"!", start):
            if data.startswith(_GRAPHIC_CONTROL, start) and transparent is None:
                size, flags, _, index = struct.unpack_from("<BBHB", data, start + 2)
                transparent = index if size == 4 and flags & 1 else -1
            start = _past_blocks(data, start + 2)
            continue
        left, top, width, height, flags = struct.unpack_from("<4HB", data, start + 1)
        own = _palette(data, start + 10, flags)
        first = start + 10 + len(own)
        start = _past_blocks(data, first + 1)
        colors = own or shared, -1 if transparent is None else transparent
        yield _Frame(left, top, width, height, bool(flags & 0x40), *colors, data[first:start])
        transparent = None


def _palette(data: bytes, start: int, flags: int) -> bytes:
    return data[start : start + (6 << (flags & 7))] if flags & 0x80 else b""


def _past_blocks(data: bytes, start: int) -> int:
    while start < len(data) and data[start]:
        start += data[start] + 1
    return start + 1
