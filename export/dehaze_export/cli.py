"""The `dehaze-export` and `dehaze-train` commands."""

import os
import shlex
from argparse import Namespace
from collections.abc import Sequence

from dehaze_export.options import FORMATS, PRECISIONS
from dehaze_export.pipeline import export, export_plan
from dehaze_sdk.bundled import NAMES
from dehaze_sdk.cli.support import execute, new_parser
from dehaze_sdk.errors import require

_MODEL_HELP = f"{', '.join(NAMES)} (default: what --weights holds, else rranet)"


def export_main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("dehaze-export", "Fuse a network, write ONNX and build a TensorRT plan.")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--model", help=_MODEL_HELP)
    source(
        "--onnx", metavar="FILE", help="build the plan of this file or bundled name; needs no torch"
    )
    add = parser.add_argument
    add("--weights", metavar="FILE", help="a .pth or .safetensors checkpoint (default: bundled)")
    add("--random-weights", action="store_true", help="for timing only")
    add(
        "--format",
        dest="formats",
        action="append",
        default=[],
        choices=FORMATS,
        help="may be repeated (default: onnx, and plan where TensorRT is installed)",
    )
    add("--output-dir", default=".", metavar="DIR")
    add("--precision", choices=PRECISIONS, help="default: FP32 ONNX, and FP16 on a GPU")
    add("--calibration", metavar="DIR", help="typical photos, for INT8")
    add("--size", metavar="WxH", help="the size to be fastest at (default 1600x1200)")
    add("--max-size", metavar="WxH", help="the largest frame to run whole (plans: 1920x1920)")
    return execute(parser, argv, _export)


def _export(arguments: Namespace) -> None:
    options = vars(arguments)
    model, onnx = options.pop("model"), options.pop("onnx")
    if onnx:
        export_plan(onnx, say=print, **options)
    else:
        export(model, say=print, **options)


def train_main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser("dehaze-train", "Train or fine-tune. Run the same command again to resume.")
    add = parser.add_argument
    add("--model", help=_MODEL_HELP)
    add("--data", nargs="+", required=True, metavar="DIR", help="pair folders, and clear photos")
    add("--validation", nargs="+", metavar="DIR", help="pair folders for the validation curve")
    add("--output-dir", metavar="DIR", help="default: runs/MODEL")
    add("--recipe", help="default, rranet-paper or mixdehazenet-paper")
    add("--weights", metavar="FILE|bundled", help="fine-tune these")
    add("--steps", type=int)
    add("--minutes", type=float, help="fit the schedule into this time")
    add("--batch", type=int, help="for each process")
    add("--rate", type=float, help="the first stage's learning rate; others follow it")
    add("--fp32", dest="mixed_precision", action="store_false", help="no BF16 mixed precision")
    add(
        "--features",
        metavar="NAME|DIR",
        help="the contrastive loss's ResNet (microsoft/resnet-152)",
    )
    add("--seed", type=int)
    add("--save-seconds", type=float, help="between checkpoints and validations (default 120)")
    return execute(parser, argv, _train)


def _train(arguments: Namespace) -> None:
    for module in ("torch", "safetensors", "tensorboard", "pytorch_optimizer"):
        require(module, "export")
    from dehaze_export.training.loop import TrainOptions, train

    options = {name: value for name, value in vars(arguments).items() if value is not None}
    model, data, folder = (options.pop(name, None) for name in ("model", "data", "output_dir"))
    weights = train(model, data, folder, TrainOptions(**options))
    if os.environ.get("RANK", "0") == "0":  # under torchrun, only the first process writes
        print(f"Wrote {weights}\nNext: dehaze-export --weights {shlex.quote(str(weights))}")
