"""The segments of a JPEG that Pillow reads but does not write: comments, IPTC and makers' data."""

import struct
from typing import Any

from dehaze_sdk.media import exif

_APP0, _COMMENT = 0xFFE0, 0xFFFE
# These are written anew, or describe the old pixels: their coding, previews, gain or signature.
_STALE = {
    "APP0": b"",
    "APP1": (exif.PREFIX, b"http://ns.adobe.com/xap/1.0/\0"),
    "APP2": (b"ICC_PROFILE\0", b"MPF\0", b"FPXR\0", b"urn:iso:std:iso:ts:21496"),
    "APP8": b"SPIFF\0",
    "APP10": b"AROT\0",
    "APP11": b"",
    "APP14": b"Adobe",
}


def segments(image: Any) -> bytes:
    return b"".join(
        struct.pack(">HH", _COMMENT if name == "COM" else _APP0 + int(name[3:]), len(data) + 2)
        + data
        for name, data in getattr(image, "applist", ())
        if not data.startswith(_STALE.get(name, ()))
    )
