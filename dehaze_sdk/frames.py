"""Taking any kind of image down to three BGR channels, and back to the kind that it was."""

import sys
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from dehaze_sdk.errors import DehazeError
from dehaze_sdk.maps import full_scale
from dehaze_sdk.spec import check_pixels

if TYPE_CHECKING:
    from PIL.Image import Image

_FLOAT_SLACK = 1e-3
_BAND = 32  # rows whose planes stay in the cache


def check(image: Any) -> None:
    """Raise unless `image` is one frame that the engine takes."""
    if image is None:
        raise DehazeError(
            "The image is None. cv2.imread returns that for a missing or unreadable file; "
            "check its path."
        )
    if not isinstance(image, np.ndarray):
        raise DehazeError(
            f"The image is a {type(image).__name__}. Pass a NumPy array, a PIL image or a CUDA "
            "array; for a file, use dehaze_sdk.media.dehaze_path."
        )
    if image.ndim not in (2, 3) or not image.size or (image.ndim == 3 and image.shape[2] > 4):
        raise DehazeError(
            f"The image has shape {image.shape}. Pass (height, width) or (height, width, channels) "
            "with 1 to 4 channels and no empty side; move leading channels to the end."
        )
    check_pixels(image.shape[1], image.shape[0], "The image")
    if image.dtype.kind == "f":
        low, high = image.min(), image.max()
        if not -_FLOAT_SLACK <= low <= high <= 1 + _FLOAT_SLACK:
            raise DehazeError(
                f"A float image must lie in [0, 1], but this one spans [{low:g}, {high:g}]. "
                "Scale it, and replace any NaN."
            )
    elif image.dtype.kind != "u" or image.dtype.itemsize > 2:
        raise DehazeError(
            f"The image has dtype {image.dtype}. Convert it to uint8, uint16 or a float in [0, 1]."
        )


def channels(image: np.ndarray) -> int:
    return 1 if image.ndim == 2 else image.shape[2]


def to_bgr(image: np.ndarray, color: str) -> np.ndarray:
    """Return contiguous BGR of uint8, uint16 or float32. Such a frame is not copied."""
    dtype = np.float32 if image.dtype.kind == "f" else image.dtype.newbyteorder("=")
    image = np.ascontiguousarray(image, dtype)
    count = channels(image)
    if count <= 2:
        return cv2.cvtColor(cv2.extractChannel(image, 0), cv2.COLOR_GRAY2BGR)
    if color == "rgb":
        return cv2.cvtColor(image, cv2.COLOR_RGB2BGR if count == 3 else cv2.COLOR_RGBA2BGR)
    return image if count == 3 else cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)


def from_bgr(bgr: np.ndarray, like: np.ndarray, color: str) -> np.ndarray:
    """Undo `to_bgr`, taking alpha from `like`."""
    count = channels(like)
    if count <= 2:
        bgr = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    elif color == "rgb":
        bgr = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
    if count in (2, 4):
        bgr = np.dstack([bgr, like[..., -1]])
    return (bgr if bgr.shape == like.shape else bgr.reshape(like.shape)).astype(
        like.dtype, copy=False
    )


def is_monochrome(bgr: np.ndarray) -> bool:
    """Whether this is a grey picture in three channels. A blank frame could be from any camera."""
    height, width = bgr.shape[:2]
    few = bgr[:: 1 + height // 16, :: 1 + width // 16]
    if (few != few[..., :1]).any():  # settles nearly every colour frame, in microseconds
        return False
    for top in range(0, height, _BAND):
        blue, green, red = cv2.split(bgr[top : top + _BAND])
        if cv2.norm(blue, green, cv2.NORM_INF) or cv2.norm(blue, red, cv2.NORM_INF):
            return False
    return bool(few.min() < few.max() or bgr.min() < bgr.max())


def remove_tint(bgr: np.ndarray) -> None:
    cv2.cvtColor(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR, bgr)


def to_uint8(image: np.ndarray) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    return cv2.convertScaleAbs(image, alpha=255 / full_scale(image.dtype))


def pad_to(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Reflect the right and bottom out to at least this size. A large enough image is returned."""
    below, right = max(0, height - image.shape[0]), max(0, width - image.shape[1])
    if not (below or right):
        return image
    return cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_REFLECT_101)


def is_pil(image: Any) -> bool:
    pil = sys.modules.get("PIL.Image")  # nobody holds a PIL image without having imported this
    return pil is not None and isinstance(image, pil.Image)


def pil_pixels(image: "Image") -> np.ndarray:
    """Return grey or RGB, with alpha where the image has any transparency."""
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        pixels = np.asarray(image)
        fits = image.mode != "F" and pixels.min() >= 0 and pixels.max() < 1 << 16
        return pixels.astype(np.uint16) if fits else pixels
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    mode += "A" if image.has_transparency_data else ""
    return np.asarray(image if image.mode == mode else image.convert(mode))


def to_pil(pixels: np.ndarray, like: "Image") -> "Image":
    """A palette or bilevel image comes back in full colour or grey; other modes are kept."""
    from PIL import Image

    image = Image.fromarray(pixels)
    if like.mode in ("CMYK", "YCbCr", "HSV", "LAB", "I"):
        image = image.convert(like.mode)
    image.info = {key: value for key, value in like.info.items() if key != "transparency"}
    return image
