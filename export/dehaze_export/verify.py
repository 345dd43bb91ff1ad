"""Running each stage of an export against the one before it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dehaze_sdk import probes
from dehaze_sdk.engine import DehazeEngine
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.metrics import psnr
from dehaze_sdk.spec import Size

# The least PSNR against the stage before: on photos, and on black, white and noise. INT8's ranges
# fit photos, so the others clip and only have to be free of gross faults.
LEAST_DB = {"fp32": (50, 48), "fp16": (45, 40), "int8": (40, 20)}


@dataclass(frozen=True)
class Check:
    stage: str
    errors: dict[str, str]  # by frame; empty where the stage was built, not run
    note: str = ""

    def __str__(self) -> str:
        errors = ", ".join(f"{frame} {error}" for frame, error in self.errors.items())
        return f"{self.stage}: {errors or f'built, not run ({self.note})'}"


class Verifier:
    """Frames are cropped to `max_size`, since an artefact would not run larger ones whole."""

    def __init__(self, say: Callable[[str], None], max_size: Size | None = None) -> None:
        self.say, self._max_size = say, max_size
        self.checks: list[Check] = []
        self.frames: dict[str, np.ndarray] = {}
        for name, frame in (probes.frames() | {"unpadded photo": probes.sample((64, 48))}).items():
            self.add(name, frame)

    def add(self, name: str, frame: np.ndarray) -> np.ndarray:
        width, height = self._max_size or frame.shape[1::-1]
        self.frames[name] = np.ascontiguousarray(frame[:height, :width])
        return self.frames[name]

    def record(self, check: Check) -> None:
        self.checks.append(check)
        self.say(str(check))

    def answers(self, run: probes.Run) -> dict[str, np.ndarray]:
        return {name: run(frame) for name, frame in self.frames.items()}

    def compare(
        self, stage: str, run: probes.Run, expected: dict[str, np.ndarray], precision: str
    ) -> dict[str, np.ndarray]:
        """Raise unless `run` gives the `expected` frames. Return the ones that it gave."""
        results = self.answers(run)
        scores = {name: psnr(results[name], expected[name]) for name in results}
        self.record(Check(stage, {name: f"{db:.1f} dB" for name, db in scores.items()}))
        for name, db in scores.items():
            least = LEAST_DB[precision]["photo" not in name]
            if db < least:
                advice = {
                    "int8": "Calibrate on more typical photos, or use --precision fp16.",
                    "fp16": "Export with --precision fp32.",
                    "fp32": "Check that the weights give a sensible picture in PyTorch.",
                }[precision]
                raise DehazeError(
                    f"{stage} is {db:.1f} dB on the {name} frame, and {least} is needed. "
                    f"Nothing was written. {advice}"
                )
        return results

    def compare_file(self, stage: str, path: Path, expected: dict[str, np.ndarray]) -> None:
        with DehazeEngine(path) as engine:
            self.compare(stage, engine.run, expected, engine.precision)
            self.compare(
                f"{stage}, in a batch",
                lambda frame: engine.run(np.stack([255 - frame, frame]))[1],
                expected,
                engine.precision,
            )


def on_cpu(path: Path, precision: str = "auto") -> DehazeEngine:
    return DehazeEngine(path, backend="openvino", precision=precision)


def on_each_cpu_backend(path: Path, precision: str = "auto") -> Iterator[DehazeEngine]:
    """OpenVINO and, where it is another, the default. Below FP32, each rounds in its own way."""
    with DehazeEngine(path, device="cpu", precision=precision) as engine:
        yield engine
    if engine.backend != "openvino":
        with on_cpu(path, precision) as engine:
            yield engine
