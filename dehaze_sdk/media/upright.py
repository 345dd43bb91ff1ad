"""Applying an EXIF orientation to what Pillow does not turn itself."""

import re

import numpy as np


def pixels(stored: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        stored = stored.swapaxes(0, 1)
    rows, columns = (-1 if orientation in turns else 1 for turns in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(stored[::rows, ::columns])


def xmp(stored: bytes) -> bytes:
    return re.sub(rb"""(tiff:Orientation(?:=["']|>))[2-8]""", rb"\g<1>1", stored)
