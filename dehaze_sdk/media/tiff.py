"""TIFFs that are deeper than 8 bits or have further bands. Pillow handles only their tags."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

_BITS_PER_SAMPLE, _PHOTOMETRIC, _EXTRA_SAMPLES = 258, 262, 338
_WHITE_IS_ZERO, _GREY, _RGB = range(3)
_BAND, _PREMULTIPLIED, _ALPHA = range(3)


def is_beyond_pillow(image: Any) -> bool:
    """It would narrow such a file to 8 bits, misread its levels, or drop a band."""
    if image.format != "TIFF" or not image.mode.startswith(("RGB", "I;16")):
        return False
    tags = image.tag_v2
    return tags.get(_BITS_PER_SAMPLE, (1,))[0] > 8 or _BAND in tags.get(_EXTRA_SAMPLES, ())


@contextmanager
def _pages(path: Path) -> Iterator[Any]:
    import tifffile

    try:
        with tifffile.TiffFile(path) as file:
            yield file.pages
    except (tifffile.TiffFileError, RuntimeError) as error:  # each codec has its own RuntimeError
        raise ValueError("it is damaged or cut off") from error


def has_one_picture(path: Path) -> bool:
    """Thumbnails and a map's overviews are not pictures of their own."""
    with _pages(path) as pages:
        return all(page.is_reduced for page in islice(pages, 1, None))


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the picture with any alpha, and the bands that follow it, both as (H, W, C)."""
    with _pages(path) as pages:
        page = pages.first
        planes = page.asarray(squeeze=False)[:, 0]
    samples = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)
    top = np.iinfo(samples.dtype).max
    if (stored := 2**page.bitspersample - 1) != top:
        samples = np.rint(samples * np.float32(top / stored)).astype(samples.dtype)
    if page.photometric == _WHITE_IS_ZERO:
        samples = top - samples
    count = 3 if page.photometric == _RGB else 1
    if page.extrasamples[:1] == (_PREMULTIPLIED,):
        gain = np.float32(top) / np.maximum(samples[..., count : count + 1], 1)
        samples[..., :count] = np.rint(np.minimum(samples[..., :count] * gain, top))
    count += page.extrasamples[:1] != (_BAND,)
    return samples[..., :count], samples[..., count:]


def encode(pixels: np.ndarray, bands: np.ndarray | None, tags: Image.Exif) -> bytes:
    """EXIF is a TIFF without pixels, so adding the layout and one raw strip completes it."""
    pixels = np.atleast_3d(pixels)
    extras: tuple[int, ...] = (_ALPHA,) * (pixels.shape[2] == 4)
    if bands is not None:
        pixels, extras = np.dstack([pixels, bands]), extras + (_BAND,) * bands.shape[2]
    height, width, channels = pixels.shape
    tags.endian = "<"
    tags.update(
        {
            256: width,
            257: height,
            _BITS_PER_SAMPLE: (8 * pixels.itemsize,) * channels,
            259: 1,  # uncompressed
            _PHOTOMETRIC: _RGB if channels > 1 else _GREY,
            273: 0,  # Pillow moves this offset to the end of the tags
            277: channels,
            278: height,
            279: pixels.nbytes,
            339: (3 if pixels.dtype.kind == "f" else 1,) * channels,
        }
        | ({_EXTRA_SAMPLES: extras} if extras else {})
    )
    header = tags.tobytes().removeprefix(b"Exif\0\0")
    return header + pixels.astype(pixels.dtype.newbyteorder("<")).tobytes()
