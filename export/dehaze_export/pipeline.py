"""The export from end to end. Files are made in a scratch folder, and moved once verified."""

import shlex
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from dehaze_export.options import ExportOptions, ExportResult
from dehaze_export.verify import Check, Verifier, on_cpu
from dehaze_sdk.artefact import Artefact
from dehaze_sdk.backends import cuda
from dehaze_sdk.errors import DehazeError, require
from dehaze_sdk.files import PathLike, atomic, write_atomic
from dehaze_sdk.plans import builder, library
from dehaze_sdk.probes import PROBE_SIZE

Say = Callable[[str], None]


def export(model: str | None = None, *, say: Say = lambda _: None, **options: Any) -> ExportResult:
    """Export a checkpoint, or a model's bundled weights. `options` are those of `ExportOptions`.

    With no `model`, it is the one that `weights` holds, else rranet. `say` receives progress lines.
    """
    chosen = ExportOptions(**options)
    formats = set(chosen.formats or ["onnx", *["plan"] * bool(library.available())])
    if "plan" in formats:
        library.load()
    require("torch", "export")
    require("safetensors", "export")
    from dehaze_export.stages import Stages

    verifier = Verifier(say, chosen.build.max_size)
    with tempfile.TemporaryDirectory() as scratch:
        stages = Stages(model, chosen, Path(scratch), verifier, compiled=formats != {"onnx"})
        files = {} if formats == {"pt2"} else {"onnx": stages.write_onnx()}
        if "plan" in formats:
            files["plan"] = _plan(files["onnx"], chosen, Path(scratch), verifier, stages.answers)
        if "pt2" in formats:
            files["pt2"] = stages.write_pt2()
        result = _publish({k: files[k] for k in files if k in formats}, chosen, verifier)
    if not chosen.formats and "plan" not in formats:
        say(
            "TensorRT is not installed, so there is no plan. Copy the ONNX file to the target and "
            f"run: dehaze-export --onnx {result.files['onnx'].name}"
        )
    return result


def export_plan(onnx: PathLike, *, say: Say = lambda _: None, **options: Any) -> ExportResult:
    """Build the plan of an exported ONNX file, or of a bundled model's name. Needs no torch."""
    chosen = ExportOptions(**options)
    if (
        chosen.weights
        or chosen.random_weights
        or chosen.calibration
        or set(chosen.formats) - {"plan"}
    ):
        raise DehazeError("--onnx only builds a plan. For other work, export from the checkpoint.")
    source = Artefact.open(onnx)
    if source.kind != "onnx":
        raise DehazeError(f"{source.path} is not ONNX. Give the .onnx that dehaze-export wrote.")
    library.load()
    verifier = Verifier(say, source.spec.working_size(*(chosen.build.max_size or PROBE_SIZE)))
    with on_cpu(source.path, "fp32") as engine:
        expected = verifier.answers(engine.run)
    with tempfile.TemporaryDirectory() as scratch:
        plan = _plan(source.path, chosen, Path(scratch), verifier, expected)
        return _publish({"plan": plan}, chosen, verifier)


def _plan(
    onnx: Path,
    options: ExportOptions,
    scratch: Path,
    verifier: Verifier,
    expected: dict[str, np.ndarray],
) -> Path:
    path = scratch / f"{onnx.stem}.plan"
    write_atomic(path, builder.build(Artefact.open(onnx), options.build))
    spec = Artefact.open(path).spec
    stage = f"{spec.precision.upper()} plan ({spec.built_with}) against ONNX"
    if cuda.gpu_count():
        verifier.compare_file(stage, path, expected)
    else:
        verifier.record(Check(stage, {}, "no CUDA device here"))
    return path


def _publish(files: dict[str, Path], options: ExportOptions, verifier: Verifier) -> ExportResult:
    targets = {kind: Path(options.output_dir) / path.name for kind, path in files.items()}
    with ExitStack() as stack:
        for kind, target in targets.items():
            shutil.copyfile(files[kind], stack.enter_context(atomic(target)))
    verifier.say(f"Wrote {', '.join(map(str, targets.values()))}")
    runnable = [path for kind, path in targets.items() if kind != "plan" or cuda.gpu_count()]
    best = shlex.quote(str((runnable or list(targets.values()))[-1]))
    verifier.say(f"Next{'' if runnable else ', on a GPU'}: dehaze benchmark --model {best}")
    return ExportResult(targets, verifier.checks)
