"""The one exception that users catch, and the import helper that raises it."""

import importlib
from types import ModuleType


class DehazeError(Exception):
    """A problem that the caller can fix. The message gives the cause and the next step."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which command installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DehazeError(
            f"Cannot import {module} ({error}). "
            f"In your dehaze-sdk checkout, run: pip install '.[{extra}]'"
        ) from error


def last_line(error: BaseException) -> str:
    """Reduce a library's many-line message to the line that names the cause."""
    lines = str(error).strip().splitlines()
    return lines[-1].strip() if lines else type(error).__name__


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise DehazeError(f"{value!r} is not a known {name}. Choose from {', '.join(choices)}.")
