"""Our engine against the same weights in PyTorch, ONNX Runtime and OpenVINO, in one run."""

import functools
import multiprocessing
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import common
from benchmarks.dark_channel import dark_channel_prior
from dehaze_sdk import DehazeEngine, DehazeError, bundled, machine, probes
from dehaze_sdk.backends import openvino
from dehaze_sdk.benchmark import measure
from dehaze_sdk.metrics import psnr
from dehaze_sdk.spec import Size, parse_size

CASES = (
    "rranet:1600x1200",
    "rranet-lite:1600x1200",
    "mixdehazenet-s:256x256",
    "mixdehazenet-s:1600x1200",
)
_ROUNDS = 3  # the close contenders take turns, so that a slow spell hits them alike


@functools.cache
def matrix_rate(precision: str) -> float:
    """GMAC/s of a convolution wide enough to be pure matrix work, in OpenVINO."""
    ov, channels, side = openvino.library(), 256, 64
    ops, rng = ov.opset13, np.random.default_rng(0)
    x = source = ops.parameter([1, channels, side, side], np.float32)
    for _ in range(8):
        if precision == "int8":
            x = ops.fake_quantize(x, *map(np.float32, (0, 255, 0, 255)), 256)
        kernel = ops.convert(rng.integers(-9, 9, (channels, channels, 3, 3), np.int8), np.float32)
        x = ops.convolution(
            x, ops.multiply(kernel, np.float32(0.004)), [1, 1], [1, 1], [1, 1], [1, 1]
        )
    config = {"INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32"}
    request = (
        openvino.core().compile_model(ov.Model([x], [source]), "CPU", config).create_infer_request()
    )
    return 8 * 9 * channels**2 * side**2 / measure(request.infer, 1).median_ms / 1e6


def _yardstick(precision: str) -> str:
    """OpenVINO has no INT16."""
    return "fp32" if precision == "int16" else precision


def _peak_memory(model: str | Path, size: Size) -> float:
    DehazeEngine(model, device="cpu").run(probes.sample(size))
    return machine.peak_memory_mb()


def peak_memory(model: str | Path, size: Size) -> float:
    """Of a process that holds the engine and nothing else."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_peak_memory, (model, size))


@functools.cache
def _artefacts(model: str, scratch: Path) -> dict[str, tuple[str | Path, str]]:
    """By row: the engine's model and precision."""
    from dehaze_export import export

    if model in bundled.MODELS:
        has_twin = bundled.int8_onnx(model) and openvino.has_fast_int8()
        return {"ours": (model, "auto")} | ({"ours, int8": (model, "int8")} if has_twin else {})
    options = {"formats": ["onnx"], **common.weights_for(model)}
    found = {"ours": (export(model, output_dir=scratch, **options).files["onnx"], "auto")}
    if openvino.has_fast_int8():
        try:
            quantised = export(
                model,
                output_dir=scratch / "int8",
                precision="int8",
                calibration=bundled.ASSETS,
                **options,
            )
            found["ours, int8"] = quantised.files["onnx"], "auto"
        except DehazeError as error:
            print(f"No INT8 row: {error}")
    return dict(found)


def compare(model: str, size: Size, seconds: float, scratch: Path, results: common.Results) -> None:
    from benchmarks import plain
    from dehaze_export.options import ExportOptions
    from dehaze_export.stages import load_network

    network, weights = load_network(model, ExportOptions(**common.weights_for(model)))
    frame, artefacts = probes.sample(size), _artefacts(model, scratch)
    engines = {
        row: DehazeEngine(name, device="cpu", precision=precision)
        for row, (name, precision) in artefacts.items()
    }
    close: dict[str, probes.Run] = {row: engine.run for row, engine in engines.items()}
    close["plain export, OpenVINO"] = plain.on_openvino(network, size)
    turns = [
        {
            row: measure(functools.partial(run, frame), seconds / _ROUNDS, 1, 1).median_ms
            for row, run in close.items()
        }
        for _ in range(_ROUNDS)
    ]
    times = {row: statistics.median(turn[row] for turn in turns) for row in close}
    outputs = {row: run(frame) for row, run in close.items()}
    del close
    distant: dict[str, Callable[[], probes.Run]] = {
        "plain export, ONNX Runtime": lambda: plain.on_onnxruntime(network),
        "PyTorch eager": lambda: plain.eager(network),
    }
    if network.thumbnail:
        distant["dark channel prior"] = lambda: dark_channel_prior
    for row, make in distant.items():
        run = make()
        outputs[row] = run(frame)
        # ONNX Runtime plans its memory in the first run, and takes it in the second.
        warm_ups = int("ONNX Runtime" in row)
        times[row] = measure(functools.partial(run, frame), seconds, 1, warm_ups).median_ms
    for row, ms in times.items():
        extra: dict[str, object] = {}
        if engine := engines.get(row):
            rate = 1000 * engine.spec.gmacs(*size) / ms
            extra = {
                "backend": engine.backend,
                "precision": engine.precision,
                "share_of_matrix_rate": rate / matrix_rate(_yardstick(engine.precision)),
            }
        if row == "ours":
            extra["peak_mb"] = peak_memory(artefacts[row][0], size)
        if row not in ("PyTorch eager", "dark channel prior"):
            extra["db_from_fp32"] = psnr(outputs[row], outputs["PyTorch eager"])
        results.add(
            model=model,
            weights=weights,
            size="{}x{}".format(*size),
            row=row,
            ms=ms,
            times_ours=ms / times["ours"],
            **extra,
        )


def main() -> None:
    parser = common.parser("cpu", __doc__)
    parser.add_argument(
        "cases", nargs="*", default=CASES, metavar="MODEL:WxH", help="sides must divide by 4"
    )
    parser.add_argument("--seconds", type=float, default=4, help="for each row")
    args = parser.parse_args()
    results = common.Results(args.json)
    with tempfile.TemporaryDirectory() as scratch:
        for case in args.cases:
            model, size = case.split(":")
            compare(model, parse_size(size), args.seconds, Path(scratch), results)
    for precision in sorted({_yardstick(r["precision"]) for r in results.rows if "precision" in r}):
        results.add(row="matrix rate", precision=precision, gmac_per_s=matrix_rate(precision))


if __name__ == "__main__":
    main()
