"""Writing files so that a crash never leaves half of one."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dehaze_sdk.errors import DehazeError

PathLike = str | os.PathLike[str]
SCRATCH_PREFIX = ".dehaze-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden scratch path beside `path`, and move it into place on success."""
    _refuse_special(path)
    scratch = path.with_name(f"{SCRATCH_PREFIX}{secrets.token_hex(6)}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise DehazeError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Check the folder, its permissions and the free space."
        ) from error


def check_writable(path: Path) -> None:
    """Fail now where `atomic(path)` would fail later. Nothing is created."""
    _refuse_special(path)
    nearest = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
    make_writable(nearest, "Choose another output.")


def _refuse_special(path: Path) -> None:
    if os.path.exists(path) and not path.is_file():  # noqa: PTH110 (pathlib's can raise)
        raise DehazeError(f"{path} is not a plain file. Choose another output.")


def write_atomic(path: Path, data: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(data)


def read_bytes(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise DehazeError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if not data:
        raise DehazeError(f"{path} is empty. Copy or create it again.")
    return data


def make_writable(folder: Path, next_step: str, mode: int = 0o777) -> None:
    """Create `folder` if it is missing, and prove that a file can be written there."""
    try:
        folder.mkdir(mode, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise DehazeError(f"Cannot write to {folder}: {error.strerror}. {next_step}") from error


def cache_folder() -> Path:
    """Where built plans, TensorRT's timings and compiled CPU kernels are kept."""
    import platformdirs

    folder = Path(os.environ.get("DEHAZE_CACHE") or platformdirs.user_cache_dir("dehaze-sdk"))
    make_writable(folder, "Set DEHAZE_CACHE to a folder.", 0o700)
    return folder
