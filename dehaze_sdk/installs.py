"""What pip has installed. This works even when those libraries do not import."""

from importlib import metadata

# Wheels that unpack into one folder, so that each damages the others. The one to keep is first.
_RIVALS = {
    "OpenCV": (
        "opencv-contrib-python-headless",
        "opencv-python-headless",
        "opencv-contrib-python",
        "opencv-python",
    ),
    "ONNX Runtime": (
        "onnxruntime-gpu",
        "onnxruntime-openvino",
        "onnxruntime-directml",
        "onnxruntime",
    ),
}


def installed(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def clashes() -> dict[str, str]:
    """By library, the wheels that are installed over each other and the command that mends it."""
    found = {}
    for library, wheels in _RIVALS.items():
        present = [wheel for wheel in wheels if installed(wheel)]
        if len(present) > 1:
            found[library] = (
                f"{' and '.join(present)} are installed over each other. "
                f"Run: pip uninstall -y {' '.join(present)} && pip install {present[0]}"
            )
    return found
