"""Opening a video file or stream, whose tags older recorders write in a code page of their own."""

from typing import Any

import av

# PyAV 19 always passes such bytes through, and no longer takes this argument.
_IS_STRICT = int(av.__version__.split(".")[0]) < 19
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "surrogateescape"} if _IS_STRICT else {}


def open_container(*arguments: Any, **options: Any) -> Any:
    return av.open(*arguments, **options | _ANY_TAGS)
