"""Image dehazing for products: `DehazeEngine("rranet.plan").run(img)`."""

from typing import TYPE_CHECKING, Any

from dehaze_sdk.errors import DehazeError

if TYPE_CHECKING:
    from dehaze_sdk.engine import DehazeEngine

__all__ = ["DehazeEngine", "DehazeError"]
__version__ = "0.12.0"


def __getattr__(name: str) -> Any:
    """The engine loads on first use, so `dehaze --help` does not wait for NumPy and OpenCV."""
    if name == "DehazeEngine":
        from dehaze_sdk.engine import DehazeEngine

        return DehazeEngine
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
