"""The subcommands of `dehaze`: each calls one library function and prints its result."""

import json
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from dehaze_sdk import machine, media
from dehaze_sdk.benchmark import benchmark
from dehaze_sdk.cli import reports, tables
from dehaze_sdk.doctor import examine
from dehaze_sdk.engine import DehazeEngine
from dehaze_sdk.errors import DehazeError, require
from dehaze_sdk.evaluate import evaluate
from dehaze_sdk.files import write_atomic
from dehaze_sdk.media import photos
from dehaze_sdk.media.live import is_live
from dehaze_sdk.spec import parse_size


def _settings(args: Namespace) -> dict[str, str]:
    return {"backend": args.backend, "device": args.device, "precision": args.precision}


def _engine(args: Namespace) -> DehazeEngine:
    engine = DehazeEngine(args.model, **_settings(args))
    print(f"Using {engine}", file=sys.stderr)
    return engine


def _run(args: Namespace) -> int:
    options = media.JobOptions(
        strength=args.strength, compare=args.compare, overwrite=args.overwrite, steady=args.steady
    )
    if is_live(args.input) and (args.input.startswith("/dev/") or not _exists(args.input)):
        return _run_live(args, options)
    if args.preview or args.seconds:
        raise DehazeError("--preview and --seconds are for cameras and streams. Leave them out.")
    if not args.output:
        raise DehazeError("There is nowhere to write. Add -o OUTPUT.")
    if args.ray:
        from dehaze_sdk.media.cluster import dehaze_on_ray

        report = dehaze_on_ray(
            args.input, args.output, args.model, options=options, workers=None, **_settings(args)
        )
    else:
        with _engine(args) as engine:
            report = media.dehaze_path(engine, args.input, args.output, **asdict(options))
    for reason in report.failed.values():
        print(f"failed: {reason}", file=sys.stderr)
    if report.left_out:
        print(f"Only the input has {'; '.join(report.left_out)}. Keep it.", file=sys.stderr)
    written = report.written
    summary = f"Wrote {written[0]}" if len(written) == 1 else f"Wrote {len(written)} photos"
    if report.skipped:
        summary += f"; {len(report.skipped)} were there already (--overwrite replaces them)"
    print(summary + (f"; {len(report.failed)} failed" if report.failed else ""))
    return 1 if report.failed else 0


def _exists(path: str) -> bool:
    return "://" not in path and len(path) < 255 and Path(path).exists()


def _run_live(args: Namespace, options: media.JobOptions) -> int:
    from dehaze_sdk.media.live_sinks import dehaze_live

    if not (args.output or args.preview):
        raise DehazeError("There is nowhere to send the stream. Add -o FILE or --preview.")
    target = Path(args.output) if args.output else None
    with _engine(args) as engine, media.LiveStream(args.input) as stream:
        count = dehaze_live(
            engine, stream, target, options, preview=args.preview, seconds=args.seconds
        )
    print(
        f"Dehazed {count} frames; dropped {stream.dropped}; reconnected {stream.reconnects} times"
    )
    return 0


def _benchmark(args: Namespace) -> None:
    size = parse_size(args.size)
    reports.check(args.json, model=args.model)
    with tempfile.TemporaryDirectory() as scratch:
        if args.random_weights:
            export = require("dehaze_export", "export").export
            exported = export(args.model, random_weights=True, formats=["onnx"], output_dir=scratch)
            args.model = exported.files["onnx"]
        with _engine(args) as engine:
            result = benchmark(engine, size, args.seconds)
    try:
        tables.print_benchmark(result)
    finally:  # the reader of a pipe may have left
        if args.json:
            write_atomic(args.json, json.dumps(result, indent=1).encode())


def _evaluate(args: Namespace) -> None:
    if args.sheet:
        photos.format_of(args.sheet)
    reports.check(args.json, args.csv, args.sheet, model=args.model, photos=args.folder)
    with _engine(args) as engine:
        evaluation = evaluate(engine, args.folder)
    try:
        tables.print_evaluation(evaluation)
    finally:  # the reader of a pipe may have left
        for path, save in (
            (args.json, evaluation.save_json),
            (args.csv, evaluation.save_csv),
            (args.sheet, evaluation.save_sheet),
        ):
            if path:
                save(path)


def _doctor(_: Namespace) -> int:
    findings = examine()
    tables.print_machine(machine.describe())
    for finding in findings:
        print(f"{finding.state:8}{finding.subject}: {finding.detail}")
    return int(any(finding.state == "broken" for finding in findings))


BY_NAME: dict[str, Callable[[Namespace], int | None]] = {
    "run": _run,
    "benchmark": _benchmark,
    "evaluate": _evaluate,
    "doctor": _doctor,
}
