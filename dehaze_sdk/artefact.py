"""Finding and opening the file behind a model's name or path."""

from dataclasses import dataclass, field
from pathlib import Path

from dehaze_sdk import bundled
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import PathLike, read_bytes
from dehaze_sdk.spec import Spec

_KINDS = {".onnx": "onnx", ".plan": "plan", ".engine": "plan", ".trt": "plan", ".pt2": "pt2"}


@dataclass(frozen=True)
class Artefact:
    path: Path
    kind: str
    spec: Spec
    data: bytes = field(repr=False)
    int8: Path | None = None  # a bundled model's INT8 twin

    @classmethod
    def open(cls, model: PathLike) -> "Artefact":
        if isinstance(model, str) and model in bundled.NAMES:
            path, int8 = bundled.onnx(model), bundled.int8_onnx(model)
        else:
            path, int8 = Path(model), None
        kind = _KINDS.get(path.suffix.lower())
        if kind is None:
            is_checkpoint = path.suffix.lower() in (".pth", ".pt", ".safetensors")
            raise DehazeError(
                f"{path} is a checkpoint. Export it first: dehaze-export --weights {path}"
                if is_checkpoint
                else f"{str(model)!r} is not a model. Name a .plan, .onnx or .pt2 file, "
                f"or one of {', '.join(bundled.MODELS)}."
            )
        data = read_bytes(path)
        return cls(path, kind, Spec.find(data, path), data, int8)

    def damaged(self, cause: str) -> DehazeError:
        return DehazeError(f"{self.path} is damaged or cut off ({cause}). Copy or export it again.")
