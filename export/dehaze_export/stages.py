"""The stages of an export that need torch, each checked against the one before."""

from dataclasses import replace
from pathlib import Path

import onnx
import torch

from dehaze_export import bf16_reference, checkpoints, fp16_reference, ranges
from dehaze_export.formats import int8
from dehaze_export.formats.onnx import convert
from dehaze_export.framing import Framed, describe, run_padded, to_image
from dehaze_export.models import Network, build
from dehaze_export.options import ExportOptions
from dehaze_export.verify import Check, Verifier, on_cpu, on_each_cpu_backend
from dehaze_sdk import bundled, probes
from dehaze_sdk.backends import openvino
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import write_atomic
from dehaze_sdk.metrics import psnr
from dehaze_sdk.plans import graphs
from dehaze_sdk.plans.builder import fit_profile
from dehaze_sdk.spec import OUTPUT, Spec

FUSION_TOLERANCE = 1e-4  # of the larger of 1 and the output's peak
BF16_DB = 45


def load_network(model: str | None, options: ExportOptions) -> tuple[Network, str]:
    """Return the network, and the origin of its weights for the artefact to state."""
    if options.weights is not None:
        return checkpoints.load(options.weights, model), f"file {Path(options.weights).name}"
    if options.random_weights:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return build(model or bundled.DEFAULT).eval(), "random"
    return checkpoints.load(bundled.checkpoint(model or bundled.DEFAULT)), "bundled"


class Stages:
    def __init__(
        self,
        model: str | None,
        options: ExportOptions,
        scratch: Path,
        verifier: Verifier,
        *,
        compiled: bool,
    ) -> None:
        self.options, self.scratch, self.verifier = options, scratch, verifier
        self.network, origin = load_network(model, options)
        if options.precision == "int8" and options.calibration is None and origin != "bundled":
            raise DehazeError("INT8 needs ranges for these weights. Add --calibration FOLDER.")
        self.framed = Framed(self.network)
        self.spec = describe(self.network, self.framed, origin)
        if limit := options.build.max_size:
            if min(limit) < self.spec.min_side:
                raise DehazeError(
                    f"{self.spec.model} needs {self.spec.min_side} pixels a side. Raise --max-size."
                )
            self.spec = replace(self.spec, max_pixels=limit[0] * limit[1])
        if compiled:
            fit_profile(self.spec, options.build)  # refuse a bad size before the slow work
        verifier.say(f"{self.spec.model}: {self.spec.parameters:,} parameters, weights: {origin}")
        self._check_fusion()
        self.answers = self._fused_answers = verifier.answers(self.framed.run)

    @torch.no_grad()
    def _check_fusion(self) -> None:
        errors = {}
        for name, frame in self.verifier.frames.items():
            image = to_image(torch.tensor(frame)[None])
            before, after = (
                run_padded(module, image, self.network.multiple)
                for module in (self.network, self.framed.fused)
            )
            error = float((after - before).abs().max() / before.abs().max().clamp_min(1))
            if not error <= FUSION_TOLERANCE:
                raise DehazeError(
                    f"The fused network is off by {error:.1e} on the {name} frame. Nothing was "
                    "written. Check that the weights give a finite, sensible picture in PyTorch."
                )
            errors[name] = f"{error:.0e}"
        self.verifier.record(Check("Fused against training form", errors))

    def _write(self, model: onnx.ModelProto, spec: Spec) -> Path:
        path = self.scratch / f"{spec.model}.onnx"
        graphs.set_spec(model, spec)
        write_atomic(path, model.SerializeToString())
        return path

    def write_onnx(self) -> Path:
        """Write the ONNX file in the precision asked for. `answers` become that file's."""
        verifier, precision = self.verifier, self.options.precision
        model = convert(self.framed, self.spec)
        wide = ranges.beyond_fp16(model)
        graphs.set_fp32_tensors(model, wide)
        if wide:
            verifier.say(f"{len(wide)} tensors are out of FP16's range and stay FP32")
        path = self._write(model, self.spec)
        with on_cpu(path, "fp32") as engine:
            self.answers = verifier.compare("ONNX against fused", engine.run, self.answers, "fp32")
        if self.spec.thumbnail:  # the CPU ran only the middle of the graph; a GPU runs all of it
            whole = ranges.observe(model, [OUTPUT], verifier.frames.values())
            self.answers = verifier.compare(
                "Whole ONNX graph against fused",
                lambda _: next(whole)[OUTPUT][0],
                self._fused_answers,
                "fp32",
            )
        self._check_bf16(path)
        if precision == "int8":
            return self._int8(model)
        if precision != "fp32":
            half = graphs.to_fp16(model)
            run = fp16_reference.runner(half)
            verifier.compare("FP16 graph, simulated, against ONNX", run, self.answers, "fp16")
            if precision == "fp16":
                return self._write(half, replace(self.spec, precision="fp16"))
        return self._write(model, self.spec)

    def _check_bf16(self, path: Path) -> None:
        """The file may run on a CPU with BF16, whether or not this one has it."""
        if not self.spec.bf16:
            return
        photo, expected = self.verifier.frames["photo"], self.answers["photo"]
        if openvino.has_bf16():
            results = [engine.run(photo) for engine in on_each_cpu_backend(path, "bf16")]
        else:
            results = [bf16_reference.runner(self.framed)(photo)]
        if (db := min(psnr(result, expected) for result in results)) < BF16_DB:
            self.spec = replace(self.spec, bf16=False)
            self.verifier.say(f"BF16 is only {db:.1f} dB from FP32, so no CPU will choose it")

    def _int8(self, model: onnx.ModelProto) -> Path:
        verifier = self.verifier
        if self.options.calibration is None:
            found = int8.ranges_from_json(bundled.ranges(self.spec.model).read_text())
        else:
            photos = int8.calibration_frames(Path(self.options.calibration))
            found = int8.calibrate(model, [*photos, probes.sample(photos[0].shape[1::-1])])
            for number, photo in enumerate(photos[:: -(-len(photos) // 3)], 1):
                name = f"calibration photo {number}"
                self.answers[name] = self.framed.run(verifier.add(name, photo))
        path = self._write(int8.quantise(model, found), replace(self.spec, precision="int8"))
        exact = self.answers
        for engine in on_each_cpu_backend(path):
            stage = f"INT8 against FP32, on {engine.backend}"
            self.answers = verifier.compare(stage, engine.run, exact, "int8")
        return path

    def write_pt2(self) -> Path:
        from dehaze_export.formats import aoti

        spec, size = fit_profile(self.spec, self.options.build)
        spec = replace(spec, precision=self.options.precision or aoti.default_precision())
        path = self.scratch / f"{spec.model}.pt2"
        self.verifier.say("Compiling with AOTInductor, which takes a minute or more")
        aoti.write(self.network, spec, size, path, self.verifier.say)
        stage = f"{spec.precision.upper()} .pt2 against fused"
        self.verifier.compare_file(stage, path, self._fused_answers)
        return path
