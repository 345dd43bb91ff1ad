"""The files that ship inside the package."""

from pathlib import Path

from dehaze_sdk.errors import DehazeError

ASSETS = Path(__file__).parent / "assets"
SAMPLE = ASSETS / "sample.jpg"  # credited in assets/NOTICE
DEFAULT = "rranet"
MODELS = ("rranet", "rranet-lite", "mixdehazenet-t")  # these come with weights
NAMES = (*MODELS, "mixdehazenet-s", "mixdehazenet-b", "mixdehazenet-l", "mixdehazenet")


def _file(name: str, suffix: str) -> Path:
    if name not in NAMES:
        raise DehazeError(f"There is no model named {name!r}. Choose from {', '.join(NAMES)}.")
    name = "mixdehazenet-t" if name == "mixdehazenet" else name
    if name not in MODELS:
        raise DehazeError(
            f"{name} has no bundled weights. Export yours with "
            f"`dehaze-export --model {name} --weights FILE`, or time it with --random-weights."
        )
    return ASSETS / f"{name}{suffix}"


def checkpoint(name: str) -> Path:
    return _file(name, ".safetensors")


def onnx(name: str) -> Path:
    return _file(name, ".onnx")


def int8_onnx(name: str) -> Path | None:
    """What `precision="int8"` opens, for a model that ships one."""
    path = _file(name, "-int8.onnx")
    return path if path.exists() else None


def ranges(name: str) -> Path:
    """The activation ranges that INT8 export uses when it is given no calibration photos."""
    return _file(name, ".ranges.json")
