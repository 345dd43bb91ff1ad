"""One build path for TensorRT 10.3 to 11.x and TensorRT-RTX: strongly typed, from a typed graph."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from rich.progress import TaskID

from dehaze_sdk.artefact import Artefact
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import cache_folder, write_atomic
from dehaze_sdk.plans import graphs, library
from dehaze_sdk.progress import progress_bar
from dehaze_sdk.spec import BATCH, BATCH_SIDE, INPUT, Size, Spec

MAX_ELEMENTS = 2**31 - 1  # in any one TensorRT tensor
_HALO = 18  # no layer pads a side by more than this


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    precision: str | None = None  # FP16, unless the graph is quantised
    size: Size | None = None  # the size to be fastest at: 1600x1200, or the largest if smaller
    max_size: Size | None = None


def choose_precision(spec: Spec, asked: str | None) -> str:
    possible = ("fp16", "fp32") if spec.precision == "fp32" else (spec.precision,)
    if asked is not None and asked not in possible:
        raise DehazeError(
            f"A {spec.precision} ONNX file gives a plan in {' or '.join(possible)}, not {asked}. "
            "Export from the checkpoint in the precision that you need."
        )
    return asked or possible[0]


def fit_profile(spec: Spec, options: BuildOptions) -> tuple[Spec, Size]:
    """Return the spec of the compiled artefact, and the size to optimise for."""
    best = options.size or (1600, 1200)
    default = 3840 if spec.thumbnail else 1920  # a thumbnail model needs little memory
    width, height = options.max_size or (max(default, best[0]), max(default, best[1]))
    if options.size is None:
        best = (min(best[0], width), min(best[1], height))
    if best[0] > width or best[1] > height or min(best) < spec.min_side:
        raise DehazeError(
            f"--size {best[0]}x{best[1]} must lie between {spec.min_side} pixels a side and "
            f"--max-size {width}x{height}."
        )
    if spec.widest * (width + _HALO) * (height + _HALO) > MAX_ELEMENTS:
        side = math.isqrt(MAX_ELEMENTS // spec.widest) - _HALO
        raise DehazeError(
            f"At {width}x{height} a tensor of {spec.model} passes the limit of 2^31 elements. "
            f"Use --max-size {side}x{side}, or another of that area."
        )
    # A batch must not need more memory than the largest single frame.
    batch = max(1, min(BATCH, width * height // (min(BATCH_SIDE, width) * min(BATCH_SIDE, height))))
    return replace(spec, max_size=(width, height), max_pixels=width * height, batch=batch), best


def build(onnx: Artefact, options: BuildOptions) -> bytes:
    """Return a plain serialised engine that carries its spec as the network's name."""
    trt = library.load()
    precision = choose_precision(onnx.spec, options.precision)
    spec, best = fit_profile(onnx.spec, options)
    spec = replace(spec, precision=precision, built_with=library.version(trt))
    model = graphs.load(onnx)
    if precision != "fp32" and onnx.spec.precision != "fp16":
        model = graphs.to_fp16(model)

    log = library.logger(trt)
    builder = trt.Builder(log)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, log)
    if not parser.parse(model.SerializeToString()):
        raise DehazeError(
            f"{spec.built_with} cannot read {onnx.path} ({parser.get_error(0)}). Export it again."
        )
    network.name = spec.to_json()
    config = builder.create_builder_config()
    for shapes in _profiles(spec, best):
        profile = builder.create_optimization_profile()
        profile.set_shape(INPUT, *shapes)
        if config.add_optimization_profile(profile) < 0:
            raise DehazeError(f"TensorRT refuses the sizes {shapes} ({log.take()}). Choose others.")
    with _timing_cache(config, spec.built_with), _monitor(trt) as monitor:
        config.progress_monitor = monitor
        plan = builder.build_serialized_network(network, config)
        if monitor.interruption:
            raise monitor.interruption
        if plan is None:
            raise DehazeError(
                f"{spec.built_with} could not build the plan ({log.take()}). "
                "If the GPU is short of memory, try a smaller --max-size."
            )
    return bytes(plan)


def _profiles(spec: Spec, best: Size) -> Iterator[list[tuple[int, ...]]]:
    """Smallest, best and largest shape: for single frames, then for batches of small ones."""
    assert spec.max_size is not None
    least = (spec.min_side, spec.min_side)
    yield [(1, height, width, 3) for width, height in (least, best, spec.max_size)]
    if spec.batch > 1:
        width, height = (min(BATCH_SIDE, side) for side in spec.max_size)
        yield [(2, *least, 3), (spec.batch, height, width, 3), (spec.batch, height, width, 3)]


@contextmanager
def _timing_cache(config: Any, version: str) -> Iterator[None]:
    path = cache_folder() / f"timings-{hashlib.sha256(version.encode()).hexdigest()[:12]}"
    for stored in (path.read_bytes() if path.exists() else b"", b""):
        cache = config.create_timing_cache(stored)
        if cache is not None and config.set_timing_cache(cache, False):  # not another GPU's
            break
    yield
    if cache is not None and (timings := cache.serialize()) is not None:
        write_atomic(path, bytes(timings))


@contextmanager
def _monitor(trt: Any) -> Iterator[Any]:
    bars = progress_bar()

    class Monitor(trt.IProgressMonitor):
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.tasks: dict[str, TaskID] = {}
            self.interruption: KeyboardInterrupt | None = None

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            self.tasks[phase] = bars.add_task(phase, total=steps)

        def step_complete(self, phase: str, step: int) -> bool:
            try:
                bars.update(self.tasks[phase], completed=step + 1)
            except KeyboardInterrupt as stop:  # TensorRT would swallow it and build on
                self.interruption = stop
            return self.interruption is None

        def phase_finish(self, phase: str) -> None:
            bars.remove_task(self.tasks.pop(phase))

    with bars:
        yield Monitor()
