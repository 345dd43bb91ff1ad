"""What the three commands share."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Sequence

from dehaze_sdk import __version__
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.signals import Terminated, terminating_as_ctrl_c


def new_parser(program: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(program, description=description)
    parser.add_argument("--version", action="version", version=f"dehaze-sdk {__version__}")
    return parser


def execute(
    parser: argparse.ArgumentParser,
    argv: Sequence[str] | None,
    command: Callable[[argparse.Namespace], int | None],
) -> int:
    """Exit with 1 and one line for an error that the user can fix, and 128 + N for signal N."""
    arguments = parser.parse_args(argv)
    try:
        with terminating_as_ctrl_c():
            status = command(arguments) or 0
        print(end="", flush=True)  # a closed pipe fails here, and not as Python exits
        return status
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        print("error: A pipe closed before the end. Send the output to a file.", file=sys.stderr)
        return 1
    except DehazeError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print("Interrupted.", file=sys.stderr)
        return 128 + (stop.args[0] if isinstance(stop, Terminated) else signal.SIGINT)
