"""Reading and writing photo files with their depth, alpha and metadata."""

import io
import os
import struct
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from dehaze_sdk import frames
from dehaze_sdk.errors import DehazeError, last_line
from dehaze_sdk.files import atomic
from dehaze_sdk.media import exif, jpeg, png, tiff, upright
from dehaze_sdk.spec import check_pixels

FORMATS = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "JPEG"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    ".png": "PNG",
    ".webp": "WEBP",
    ".bmp": "BMP",
}
_MOST_DPI = 1e7
_LONGEST_CHUNK = 32 << 20  # of a PNG's text or profile, unpacked
_EXIF_TEXT = "Raw profile type exif"  # ImageMagick keeps a PNG's block there, in hexadecimal
# Pillow and tifffile report damaged pixels and tags as any of these.
_BAD_DATA = (
    *(OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, struct.error),
    *(AttributeError, ArithmeticError),
)
_header_lock = threading.Lock()


@dataclass
class Photo:
    pixels: np.ndarray  # upright; grey or RGB, with or without alpha
    exif: bytes = b""
    icc_profile: bytes | None = None
    xmp: bytes | None = None
    dpi: tuple[float, float] | None = None
    text: dict[str, str] = field(default_factory=dict)
    colour_chunks: dict[bytes, bytes] = field(default_factory=dict)  # a PNG's
    segments: bytes = b""  # a JPEG's
    bands: np.ndarray | None = None  # a TIFF's further ones, such as infrared, as (H, W, C)


def find_photos(folder: Path, skip: Path | None = None) -> list[Path]:
    """Photos at any depth, by suffix. Hidden files, and the folder `skip`, are passed over."""

    def fail(error: OSError) -> None:
        raise DehazeError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")

    found: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        here = Path(parent)
        barred = {skip and skip.resolve(), *(p.resolve() for p in (here, *here.parents))}
        folders[:] = [f for f in folders if f[0] != "." and (here / f).resolve() not in barred]
        found += [here / n for n in names if n[0] != "." and Path(n).suffix.lower() in FORMATS]
    return sorted(found)


def read(path: Path) -> Photo:
    try:
        with path.open("rb") as file, _open(file) as image:
            check_pixels(*image.size, path)
            if not _has_one_picture(image, path):
                raise DehazeError(f"{path} holds several pictures. Save each as a file of its own.")
            return _decode(image, path)
    except UnidentifiedImageError as error:
        if layout := tiff.unsupported_layout(path):
            raise DehazeError(
                f"{path} is a TIFF with {layout}, which is not supported. "
                "Save it as RGB or as one grey band, at 8 or 16 bits."
            ) from error
        raise DehazeError(
            f"{path} is not a JPEG, PNG, TIFF, WebP or BMP photo, or is damaged. Check the file."
        ) from error
    except _BAD_DATA as error:
        cause = getattr(error, "strerror", None) or last_line(error)
        raise DehazeError(f"Cannot read {path}: {cause}. Check the path and the file.") from error


def read_rgb(path: Path) -> np.ndarray:
    """Any photo as 8-bit RGB."""
    pixels = read(path).pixels
    if pixels.ndim == 3 and pixels.shape[2] >= 3:
        return frames.to_uint8(np.ascontiguousarray(pixels[..., :3]))
    return frames.to_uint8(frames.to_bgr(pixels, "rgb"))


def _has_one_picture(image: Image.Image, path: Path) -> bool:
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return True
    return image.format == "TIFF" and tiff.has_one_picture(path)


def _open(file: io.BufferedReader) -> Image.Image:
    """Pillow's own limits are below today's cameras and Photoshop's tags; ours apply instead."""
    with _header_lock:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        chunk, PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_CHUNK, _LONGEST_CHUNK
        try:
            image = Image.open(file, formats=sorted(set(FORMATS.values())))
            if image.format == "TIFF" and not tiff.is_beyond_pillow(image):
                check_pixels(*image.size, file.name)  # it checks again as it loads
                image.load()
            return image
        finally:
            Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = limit, chunk


def _decode(image: Image.Image, path: Path) -> Photo:
    is_deep_png, bands = png.is_beyond_pillow(image), None
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    tags = _take_exif(image, path)
    if is_deep_png:
        pixels = upright.pixels(png.read(path, image.info.get("transparency")), orientation)
    elif tiff.is_beyond_pillow(image):
        pixels, rest = (upright.pixels(part, orientation) for part in tiff.read(path))
        pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
        bands = rest if rest.size else None
    else:
        ImageOps.exif_transpose(image, in_place=True)
        pixels = frames.pil_pixels(_without_cmyk(image))
    xmp, dpi = image.info.get("xmp"), image.info.get("dpi")
    text = getattr(image, "text", {})
    return Photo(
        pixels,
        exif.upright(tags),
        None if image.mode in ("CMYK", "LAB") else image.info.get("icc_profile"),
        xmp and upright.xmp(xmp),
        dpi if dpi and all(1 < dots < _MOST_DPI for dots in dpi) else None,  # 1 stands for none
        {k: v for k, v in text.items() if not k.startswith(("XML:", _EXIF_TEXT))},
        png.colour_chunks(path) if image.format == "PNG" else {},
        jpeg.segments(image),
        bands,
    )


def _take_exif(image: Image.Image, path: Path) -> bytes:
    """It leaves `image.info`, where turning the image would encode it anew."""
    if image.format == "TIFF":
        return tiff.tags(path)
    digits = "".join(image.info.pop(_EXIF_TEXT, "").split("\n")[3:])
    return bytes(image.info.pop("exif", None) or bytes.fromhex(digits)).removeprefix(exif.PREFIX)


def _without_cmyk(image: Image.Image) -> Image.Image:
    if image.mode != "CMYK" or not (profile := image.info.get("icc_profile")):
        return image
    from PIL import ImageCms

    try:
        srgb = ImageCms.createProfile("sRGB")
        return (
            ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        )
    except ImageCms.PyCMSError as error:
        raise ValueError(f"its CMYK profile is unusable ({error})") from error


def format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise DehazeError(f"{path} has no photo suffix. End it in .jpg, .png, .tif, .webp or .bmp.")
    return FORMATS[path.suffix.lower()]


def write(photo: Photo, path: Path) -> None:
    kind, pixels = format_of(path), photo.pixels
    if pixels.ndim == 3 and pixels.shape[2] in (2, 4) and kind in ("JPEG", "BMP"):
        if pixels[..., -1].min() < np.iinfo(pixels.dtype).max:
            raise DehazeError(f"{path} cannot hold transparency. Write a .png or .tif instead.")
        pixels = pixels[..., 0] if pixels.shape[2] == 2 else pixels[..., :3]
    with atomic(path) as scratch, scratch.open("w+b") as file:
        try:
            _encode(pixels, photo.bands, kind, _options(photo, kind), file)
        except _BAD_DATA as error:
            if getattr(error, "errno", None):
                raise
            raise DehazeError(
                f"Cannot encode {path}: {last_line(error)}. Write a .png or .tif instead."
            ) from error
        # Pillow overlooks a short last write. On a full disk, one more byte raises the error.
        end = file.seek(0, os.SEEK_END)
        file.write(b"\0")
        file.truncate(end)


def _encode(
    pixels: np.ndarray, bands: np.ndarray | None, kind: str, options: dict[str, Any], file: BinaryIO
) -> None:
    """Pillow lets other threads run only while it writes to a real file."""
    if kind == "TIFF":
        tiff.write(pixels, bands, options, file)
    elif kind == "PNG" and pixels.dtype != np.uint8:
        _encode(np.zeros((1, 1), np.uint8), None, kind, options, donor := io.BytesIO())
        file.write(png.encode(pixels, donor.getvalue()))
    else:
        Image.fromarray(frames.to_uint8(pixels)).save(file, kind, **options)


def _options(photo: Photo, kind: str) -> dict[str, Any]:
    tags = photo.exif and exif.PREFIX + exif.sized(photo.exif, photo.pixels.shape[1::-1])
    given = {"exif": tags, "icc_profile": photo.icc_profile, "xmp": photo.xmp, "dpi": photo.dpi}
    options: dict[str, Any] = {name: value for name, value in given.items() if value}
    if kind == "JPEG":
        options |= {"quality": 95, "subsampling": "4:4:4", "extra": photo.segments}
    elif kind == "WEBP":
        options |= {"lossless": True, "exact": True, "method": 0, "quality": 25}
    elif kind == "PNG":
        chunks = PngImagePlugin.PngInfo()
        for name, data in photo.colour_chunks.items():
            chunks.add(name, data)
        for key, value in photo.text.items():
            chunks.add_text(key, value)
        if photo.xmp:
            chunks.add_itxt("XML:com.adobe.xmp", photo.xmp)
        options |= {"pnginfo": chunks, "compress_level": 1}
    return options
