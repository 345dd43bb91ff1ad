"""16-bit PNG and TIFF. Pillow reads their metadata but narrows their colour to 8 bits, so OpenCV
handles the pixels and this module joins the two.
"""

import re
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

_PNG_HEADER = 33  # the signature and IHDR, which the format puts first
_BITS_PER_SAMPLE = 258


def is_deep(image: Any) -> bool:
    if image.format == "TIFF":
        bits = image.tag_v2.get(_BITS_PER_SAMPLE, (1,))
        return bits[0] == 16 and image.mode in ("RGB", "RGBA")
    return image.format == "PNG" and ";16" in image.tile[0].args and image.mode != "I;16"


def _swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[2] == 2:  # OpenCV has no grey with alpha
        return pixels[..., [0, 0, 0, 1]]
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


def read(path: Path, image: Image.Image, orientation: int) -> np.ndarray:
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("its pixels are damaged or cut off")
    pixels = _swap_red_and_blue(pixels)
    if image.format == "TIFF":  # OpenCV has turned it already
        return pixels
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows, columns = (-1 if orientation in turns else 1 for turns in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(pixels[::rows, ::columns])


def upright_xmp(xmp: bytes) -> bytes:
    return re.sub(rb"""(tiff:Orientation(?:=["']|>))[2-8]""", rb"\g<1>1", xmp)


def encode_png(pixels: np.ndarray, donor: bytes) -> bytes:
    """`donor` is any PNG; the chunks between its header and its pixels are copied."""
    if pixels.dtype.kind == "f":
        pixels = np.round(pixels * 65535).astype(np.uint16)
    encoded = cv2.imencode(".png", _swap_red_and_blue(pixels))[1].tobytes()
    chunks = donor[_PNG_HEADER : donor.rindex(b"IDAT") - 4]
    return encoded[:_PNG_HEADER] + chunks + encoded[_PNG_HEADER:]


def encode_tiff(pixels: np.ndarray, tags: Image.Exif) -> bytes:
    """EXIF is a TIFF without pixels, so adding the layout and one raw strip completes it."""
    height, width, channels = np.atleast_3d(pixels).shape
    if channels == 2:  # few readers take grey with alpha
        return encode_tiff(_swap_red_and_blue(pixels), tags)
    tags.endian = "<"
    tags.update(
        {
            256: width,
            257: height,
            _BITS_PER_SAMPLE: (8 * pixels.itemsize,) * channels,
            259: 1,  # uncompressed
            262: 2 if channels > 1 else 1,  # RGB or grey
            273: 0,  # Pillow moves this offset to the end of the tags
            277: channels,
            278: height,
            279: pixels.nbytes,
            339: (3 if pixels.dtype.kind == "f" else 1,) * channels,
        }
        | ({338: 2} if channels == 4 else {})  # plain alpha
    )
    header = tags.tobytes().removeprefix(b"Exif\0\0")
    return header + pixels.astype(pixels.dtype.newbyteorder("<")).tobytes()
