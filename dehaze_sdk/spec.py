"""What an artefact says about itself. The same JSON travels in ONNX files, plans and .pt2 files."""

import json
import math
import re
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from dehaze_sdk.errors import DehazeError

FORMAT_VERSION = 1
INPUT, OUTPUT = "hazy", "clear"  # uint8 (N, H, W, 3), BGR
THUMBNAIL, MAPS = "thumbnail", "maps"  # where a graph with a thumbnail can be cut
MAX_PIXELS = 400_000_000  # no frame or file may be larger
BATCH, BATCH_SIDE = 8, 640  # a GPU runs up to this many frames of up to this side at once
_LONGEST = 32_768  # a thin frame takes memory by its length, since kernels pad its width
_MARKER = "dehaze_format"

Size = tuple[int, int]  # width, height


@dataclass(frozen=True, kw_only=True)
class Spec:
    model: str
    weights: str  # "bundled", "random", or the checkpoint's file name
    precision: str
    parameters: int
    macs: tuple[int, float]  # multiply-accumulates: a fixed cost, and a cost for each pixel
    multiple: int  # the graph pads sides to a multiple of this
    min_side: int  # the engine pads smaller frames
    widest: int  # elements a pixel in the largest tensor
    max_pixels: int  # larger frames are dehazed at this size and the correction is carried up
    max_size: Size | None = None  # the same for each side, in a compiled artefact
    batch: int = 1
    thumbnail: Size | None = None
    bf16: bool = True  # False where BF16 gives too large an error
    built_with: str = ""  # of a compiled artefact, such as "tensorrt 10.3.0"
    reference: str = ""  # the FP32 model's answer to the known frame; see probes.py
    thick_reference: str = ""  # the same, under thick haze

    def to_json(self) -> str:
        return json.dumps({_MARKER: FORMAT_VERSION, **asdict(self)})

    @classmethod
    def find(cls, data: bytes, path: Path) -> "Spec":
        """Every format stores the JSON verbatim, so reading it needs none of their libraries."""
        start = data.rfind(f'{{"{_MARKER}": '.encode())
        try:
            text = data[start : start + 8192].decode("latin-1") if start >= 0 else ""
            stored, _ = json.JSONDecoder().raw_decode(text)
            if stored[_MARKER] > FORMAT_VERSION:
                raise DehazeError(f"{path} was written by a newer dehaze-sdk. Upgrade this one.")
            known = {f.name: stored[f.name] for f in fields(cls) if f.name in stored}
            return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in known.items()})  # type: ignore[arg-type]
        except (ValueError, TypeError) as error:
            raise DehazeError(
                f"{path} has no dehaze-sdk metadata: it is cut off, or another tool made it. "
                "Copy it again, or create it with dehaze-export."
            ) from error

    def working_size(self, width: int, height: int) -> Size:
        """Return the largest size of this shape that the artefact runs whole."""
        max_width, max_height = self.max_size or (_LONGEST, _LONGEST)
        area = math.sqrt(self.max_pixels / (width * height))
        scale = min(1, area, max_width / width, max_height / height)
        return max(1, int(width * scale + 1e-6)), max(1, int(height * scale + 1e-6))

    def gmacs(self, width: int, height: int) -> float:
        return (self.macs[0] + self.macs[1] * math.prod(self.working_size(width, height))) / 1e9


def parse_size(size: str | Size) -> Size:
    text = size if isinstance(size, str) else "x".join(map(str, size))
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*[xX\u00d7]\s*([0-9]{1,9})\s*", text)
    if not found or not (int(found[1]) and int(found[2])):
        raise DehazeError(f"{text!r} is not a size. Write width x height, such as 1600x1200.")
    check_pixels(int(found[1]), int(found[2]), "The size")
    return int(found[1]), int(found[2])


def check_pixels(width: int, height: int, subject: object) -> None:
    if width * height > MAX_PIXELS:
        raise DehazeError(
            f"{subject} is {width}x{height}, past the limit of {MAX_PIXELS // 10**6} megapixels. "
            "Shrink or split it."
        )
