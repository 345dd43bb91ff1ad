"""Every bundled model through every interface, at small and large sizes."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
import psutil

from benchmarks import common
from benchmarks.cpu import peak_memory
from dehaze_sdk import DehazeEngine, bundled, probes
from dehaze_sdk.benchmark import measure
from dehaze_sdk.concurrency import cores
from dehaze_sdk.evaluate import evaluate
from dehaze_sdk.media import dehaze_path, photos
from dehaze_sdk.media.video_reader import first_frames, read_items
from dehaze_sdk.media.video_writer import VideoWriter, open_output
from dehaze_sdk.spec import Size, parse_size

SIZES = ("320x240", "641x479", "1280x720", "1600x1200", "1920x1080", "3840x2160")


def clock(call: Callable[[], object]) -> tuple[float, float]:
    """Milliseconds on the wall, and of processor time."""
    wall, processor = time.perf_counter(), time.process_time()
    call()
    return 1000 * (time.perf_counter() - wall), 1000 * (time.process_time() - processor)


def command_ms(*arguments: object, runs: int = 1) -> float:
    command = [sys.executable, "-m", *map(str, arguments)]
    return measure(
        partial(subprocess.run, command, check=True, capture_output=True), 0, runs, 0
    ).median_ms


def _write_photos(folder: Path, frames: list[np.ndarray]) -> Path:
    for role in ("hazy", "clear"):
        (folder / role).mkdir(parents=True)
        for number, frame in enumerate(frames):
            cv2.imwrite(str(folder / role / f"{number}.jpg"), frame)
    return folder


def _write_video(path: Path, frames: list[np.ndarray]) -> None:
    with open_output(path) as output:
        writer = VideoWriter.plain(output, frames[0], Fraction(1, 30))
        for number, frame in enumerate(frames):
            writer.write(frame, number)


def _decode_video(path: Path, firsts: dict[int, av.VideoFrame]) -> None:
    with av.open(str(path)) as container:
        for _ in read_items(container, firsts):
            pass


def at_size(engine: DehazeEngine, size: Size, folder: Path, budget_ms: float) -> dict[str, float]:
    """Milliseconds a frame. A share is of the rate that decode, inference and encode allow."""
    frame = probes.sample(size)
    first = clock(partial(engine.run, frame))[0]
    run = measure(partial(engine.run, frame), budget_ms / 3000, 1, 0).median_ms
    # A size that is new, but fits in memory that the engine already holds.
    shorter = clock(partial(engine.run, frame[:-4]))[0]
    count = int(np.clip(budget_ms / (run + frame.size / 4e5), 2, 150))
    frames = [np.roll(frame, 3 * number, 1) for number in range(count)]
    mapped = clock(lambda: sum(1 for _ in engine.map(frames)))[0]
    clear = list(engine.map(frames))
    pairs, clip = _write_photos(folder / "pairs", frames), folder / "in.mp4"
    _write_video(clip, frames)

    def code_photos() -> None:
        for number, result in enumerate(clear):
            photos.read(pairs / "hazy" / f"{number}.jpg")
            photos.write(photos.Photo(result), folder / "coded.jpg")

    # Inference fills every core; a codec's processor time can at best be shared among them.
    photo_floor = run * count + clock(code_photos)[1] / cores()
    coding = (
        clock(partial(_decode_video, clip, first_frames(clip)))[1]
        + clock(partial(_write_video, folder / "coded.mp4", clear))[1]
    )
    in_folder = clock(partial(dehaze_path, engine, pairs / "hazy", folder / "out"))[0]
    in_video = clock(partial(dehaze_path, engine, clip, folder / "out.mp4"))[0]
    return {
        "run": run,
        "ns_a_pixel": 1e6 * run / (size[0] * size[1]),
        "stall": max(0.0, first - run),
        "stall_with_memory_held": max(0.0, shorter - run),
        "map": mapped / count,
        "photo_command": command_ms(
            "dehaze_sdk",
            "run",
            pairs / "hazy" / "0.jpg",
            "-o",
            folder / "one.jpg",
            "--model",
            engine.spec.model,
        ),
        "folder": in_folder / count,
        "folder_share": photo_floor / in_folder,
        "video": in_video / count,
        "video_share": (run * count + coding / cores()) / in_video,
        "evaluate": clock(partial(evaluate, engine, pairs))[0] / count,
        "frames": count,
    }


def once_a_model(engine: DehazeEngine, folder: Path) -> dict[str, float]:
    from dehaze_export import export

    name = engine.spec.model
    sizes = [(400 + 37 * number, 620 - 23 * number) for number in range(10)]
    mixed = _write_photos(folder / "mixed", [probes.sample(size) for size in sizes]) / "hazy"
    return {
        "mixed_folder": clock(partial(dehaze_path, engine, mixed, folder / "out"))[0] / len(sizes),
        "export_onnx": clock(partial(export, name, formats=["onnx"], output_dir=folder))[0],
        "peak_mb_6000x4000": peak_memory(name, (6000, 4000)),
    }


def memory_growth_mb(model: str, size: Size, frames: int) -> float:
    engine, frame, used = DehazeEngine(model), probes.sample(size), []
    for count in (100, frames):
        for _ in range(count):
            engine.run(frame)
        used.append(psutil.Process().memory_info().rss)
    return (used[1] - used[0]) / 1e6


def main() -> None:
    parser = common.parser("breadth", __doc__)
    parser.add_argument("--models", nargs="+", default=bundled.MODELS)
    parser.add_argument("--sizes", nargs="+", default=SIZES)
    parser.add_argument("--seconds", type=float, default=1.5, help="roughly, for each cell")
    parser.add_argument("--frames", type=int, default=10_000, help="for the memory check")
    args = parser.parse_args()
    results = common.Results(args.json)
    results.add(help_ms=command_ms("dehaze_sdk", "--help", runs=5))
    for model in args.models:
        with DehazeEngine(model) as engine:
            engine.run(probes.sample((64, 48)))
            for size in args.sizes:
                with tempfile.TemporaryDirectory() as scratch:
                    cells = at_size(engine, parse_size(size), Path(scratch), 1000 * args.seconds)
                results.add(model=model, size=size, **cells)
            with tempfile.TemporaryDirectory() as scratch:
                cells = once_a_model(engine, Path(scratch))
        results.add(model=model, **cells, growth_mb=memory_growth_mb(model, (48, 40), args.frames))


if __name__ == "__main__":
    main()
