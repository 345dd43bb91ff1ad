"""What an export is asked for, and what it reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dehaze_export.verify import Check
from dehaze_sdk.errors import DehazeError, check_choice
from dehaze_sdk.files import PathLike
from dehaze_sdk.plans.builder import BuildOptions
from dehaze_sdk.spec import Size, parse_size

FORMATS = ("onnx", "plan", "pt2")
PRECISIONS = ("fp32", "fp16", "int8")


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """The flags of `dehaze-export`."""

    weights: PathLike | None = None
    random_weights: bool = False
    formats: Sequence[str] = ()  # ONNX, and a plan where TensorRT is installed
    output_dir: PathLike = "."
    precision: str | None = None  # FP32 ONNX and FP16 on a GPU
    calibration: PathLike | None = None
    size: str | Size | None = None
    max_size: str | Size | None = None

    def __post_init__(self) -> None:
        for name in self.formats:
            check_choice("format", name, FORMATS)
        check_choice("precision", self.precision or "fp32", PRECISIONS)
        if self.weights is not None and self.random_weights:
            raise DehazeError("Give --weights or --random-weights, not both.")
        if self.calibration is not None and self.precision != "int8":
            raise DehazeError("--calibration is for INT8. Add --precision int8.")
        if self.precision == "int8" and "pt2" in self.formats:
            raise DehazeError("A .pt2 cannot be INT8. Use --format onnx or plan.")

    @property
    def build(self) -> BuildOptions:
        size, max_size = (s and parse_size(s) for s in (self.size, self.max_size))
        return BuildOptions(precision=self.precision, size=size or None, max_size=max_size or None)


@dataclass(frozen=True)
class ExportResult:
    files: dict[str, Path]  # by format
    checks: list[Check]
