"""What Pillow does not keep of a PNG: 16-bit colour, which OpenCV handles, and colour chunks."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import PngImagePlugin

_SIGNATURE, _HEADER, _CHECKSUM = 8, 33, 4  # bytes; the header is the signature and IHDR
_COLOUR_CHUNKS = (b"cICP", b"sRGB", b"gAMA", b"cHRM")


def is_beyond_pillow(image: Any) -> bool:
    deep = image.format == "PNG" and ";16" in image.tile[0].args
    return deep and (image.mode != "I;16" or "transparency" in image.info)


def _swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2:
        return pixels
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


def read(path: Path, transparent: Any) -> np.ndarray:
    """Return RGB or RGBA. Grey with alpha, or with a `transparent` level, comes as RGBA."""
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("its pixels are damaged or cut off")
    if pixels.ndim == 2:
        return np.dstack([pixels] * 3 + [(pixels != transparent) * np.uint16(65535)])
    return _swap_red_and_blue(pixels)


def colour_chunks(path: Path) -> dict[bytes, bytes]:
    """These say what the levels mean in a file with no profile, such as a frame from a video."""
    found = {}
    with path.open("rb") as file:
        file.seek(_SIGNATURE)
        chunks = PngImagePlugin.ChunkStream(file)
        for name, start, length in iter(chunks.read, None):
            if name == b"IDAT":
                break
            if name in _COLOUR_CHUNKS:
                found[name] = file.read(length)
            file.seek(start + length + _CHECKSUM)
    return found


def encode(pixels: np.ndarray, donor: bytes) -> bytes:
    """`donor` is any PNG; the chunks between its header and its pixels are copied."""
    if pixels.dtype.kind == "f":
        pixels = np.round(pixels * 65535).astype(np.uint16)
    encoded = cv2.imencode(".png", _swap_red_and_blue(pixels))[1].tobytes()
    chunks = donor[_HEADER : donor.rindex(b"IDAT") - 4]
    return encoded[:_HEADER] + chunks + encoded[_HEADER:]
