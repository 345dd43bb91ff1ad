"""Writing TIFFs, and reading those that are deeper than 8 bits or have further bands."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from dehaze_sdk.media import exif

_BITS_PER_SAMPLE, _PHOTOMETRIC, _EXTRA_SAMPLES = 258, 262, 338
_WHITE_IS_ZERO, _GREY, _RGB = range(3)
_BAND, _PREMULTIPLIED, _ALPHA = range(3)
_STRIP, _XMP, _ICC = 273, 700, 34675
_LAYERS = 37724  # Photoshop would show these in place of the new pixels
# These say how one file stores its pixels, and would be false in another.
_LAYOUT_TAGS = {
    *(254, 255, 256, 257, 258, 259, 262, 266, _STRIP, 277, 278, 279, 280, 281, 284, 288, 289),
    *(292, 293, 317, 320, 322, 323, 324, 325, 330, 332, 338, 339, 340, 341, 347, 400),
    *(*range(512, 522), 529, 530, 532, _XMP, _ICC, _LAYERS),
}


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


def unsupported_layout(path: Path) -> str:
    """Describe a TIFF's samples if they, and not damage, are why Pillow cannot open it."""
    with suppress(Exception), _pages(path) as pages:  # any failure leaves the file unknown
        page = pages.first
        grey = page.photometric <= _GREY
        known = page.dtype.name in ("bool", "uint8", "uint16")
        if not known or (grey and page.samplesperpixel > 1):
            meaning = "grey" if grey else page.photometric.name
            return f"{page.samplesperpixel} {meaning} bands of {page.dtype.name}"
    return ""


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


def tags(path: Path) -> bytes:
    """Return an EXIF block of all that does not describe how the pixels are stored."""
    return exif.of_tiff(path, _LAYOUT_TAGS)


def write(
    pixels: np.ndarray, bands: np.ndarray | None, options: dict[str, Any], file: BinaryIO
) -> None:
    """Complete an EXIF block with the layout and one raw strip. `options` are as Pillow's."""
    pixels = np.atleast_3d(pixels)
    colours = 3 if pixels.shape[2] > 2 else 1
    extras: tuple[int, ...] = (_ALPHA,) * (pixels.shape[2] - colours)
    if bands is not None:
        pixels, extras = np.dstack([pixels, bands]), extras + (_BAND,) * bands.shape[2]
    height, width, channels = pixels.shape
    layout: dict[int, tuple[int, exif.Values]] = {
        256: (exif.LONG, (width,)),
        257: (exif.LONG, (height,)),
        _BITS_PER_SAMPLE: (exif.SHORT, (8 * pixels.itemsize,) * channels),
        259: (exif.SHORT, (1,)),  # uncompressed
        _PHOTOMETRIC: (exif.SHORT, (_RGB if colours > 1 else _GREY,)),
        277: (exif.SHORT, (channels,)),
        278: (exif.LONG, (height,)),
        279: (exif.LONG, (pixels.nbytes,)),
        _EXTRA_SAMPLES: (exif.SHORT, extras),
        339: (exif.SHORT, (3,) * channels if pixels.dtype.kind == "f" else ()),
        _XMP: (exif.BYTE, options.get("xmp", b"")),
        _ICC: (exif.UNDEFINED, options.get("icc_profile", b"")),
    }
    if "dpi" in options:
        layout[296] = (exif.SHORT, (2,))  # inches
        for tag, dots in zip((282, 283), options["dpi"], strict=True):
            layout[tag] = (exif.RATIONAL, (round(100 * dots), 100))
    layout = {tag: value for tag, value in layout.items() if value[1]}
    block = options.get("exif", b"").removeprefix(exif.PREFIX)
    file.write(header := exif.tiff_header(block, _LAYOUT_TAGS, layout, _STRIP))
    stored = pixels.dtype.newbyteorder(">" if header.startswith(b"MM") else "<")
    file.write(np.ascontiguousarray(pixels, stored).data)
