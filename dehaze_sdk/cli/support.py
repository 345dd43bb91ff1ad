"""What the three commands share."""

import argparse
import sys
from collections.abc import Callable, Sequence

from dehaze_sdk import __version__
from dehaze_sdk.errors import DehazeError


def new_parser(program: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(program, description=description)
    parser.add_argument("--version", action="version", version=f"dehaze-sdk {__version__}")
    return parser


def execute(
    parser: argparse.ArgumentParser,
    argv: Sequence[str] | None,
    command: Callable[[argparse.Namespace], int | None],
) -> int:
    """Exit with 1 and one line for an error that the user can fix, and 130 for Ctrl-C."""
    arguments = parser.parse_args(argv)
    try:
        return command(arguments) or 0
    except DehazeError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
