"""The `dehaze` command's arguments. Nothing heavy is imported until a subcommand runs."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from dehaze_sdk import bundled
from dehaze_sdk.cli.support import execute, new_parser
from dehaze_sdk.errors import DehazeError


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("dehaze", "Remove haze from photos, video and cameras.")
    commands = parser.add_subparsers(dest="command", required=True)

    engine = argparse.ArgumentParser(add_help=False)
    add = engine.add_argument
    add(
        "--model",
        default=bundled.DEFAULT,
        metavar="NAME|FILE",
        help="rranet (default), rranet-lite, mixdehazenet-t, or a .plan, .onnx or .pt2 file",
    )
    add("--backend", default="auto", help="auto, tensorrt, onnxruntime, llvm, openvino or aoti")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--precision", default="auto", help="auto, fp32, bf16, fp16, int16 or int8")

    add = commands.add_parser(
        "run", parents=[engine], help="dehaze a photo, folder, video or live stream"
    ).add_argument
    add("input", help="a file, a folder, a camera index, a URL or a GStreamer pipeline")
    add("-o", "--output", help="a file, or a folder")
    add("--strength", type=float, default=1.0, help="from 0 (the input) to 1 (default)")
    add("--compare", action="store_true", help="write before and after side by side")
    add("--overwrite", action="store_true", help="replace outputs that exist")
    add("--no-steady", dest="steady", action="store_false", help="dehaze each video frame alone")
    add("--preview", action="store_true", help="show a live stream in a window")
    add("--seconds", type=float, help="stop a live stream after this long")
    add("--ray", action="store_true", help="spread a folder over a Ray cluster")

    add = commands.add_parser(
        "benchmark", parents=[engine], help="time a model, beside the papers' figures"
    ).add_argument
    add("--size", default="1600x1200", metavar="WxH")
    add("--seconds", type=float, default=5, help="how long to time (default 5)")
    add("--random-weights", action="store_true", help="time a model that has no weights")
    add("--json", type=Path, metavar="FILE", help="also save the result")

    add = commands.add_parser(
        "evaluate", parents=[engine], help="score a model on hazy and clear pairs"
    ).add_argument
    add("folder", type=Path)
    add("--json", type=Path, metavar="FILE", help="save each image's scores")
    add("--csv", type=Path, metavar="FILE", help="save each image's scores")
    add("--sheet", type=Path, metavar="FILE", help="save a picture of inputs, results and truths")

    commands.add_parser("doctor", help="check each backend and say how to mend it")
    return parser


def _dispatch(arguments: argparse.Namespace) -> int | None:
    try:
        from dehaze_sdk.cli import commands
    except (ImportError, AttributeError) as error:  # even `doctor` needs OpenCV and NumPy
        from dehaze_sdk.installs import clashes

        fix = " ".join(clashes().values()) or (
            "Install it again with pip's --force-reinstall; on a Jetson, create the "
            "environment with --system-site-packages."
        )
        raise DehazeError(f"A library does not import ({error}). {fix}") from error
    return commands.BY_NAME[arguments.command](arguments)


def main(argv: Sequence[str] | None = None) -> int:
    return execute(_parser(), argv, _dispatch)
