"""Our own CPU kernels, compiled by LLVM."""

import math
from dataclasses import replace

import cv2
import numpy as np

from dehaze_sdk import probes
from dehaze_sdk.artefact import Artefact
from dehaze_sdk.backends.base import HostBackend
from dehaze_sdk.concurrency import cores
from dehaze_sdk.frames import pad_to
from dehaze_sdk.jit import target
from dehaze_sdk.jit.fields import Unsupported
from dehaze_sdk.jit.lowering import lower
from dehaze_sdk.jit.program import Program
from dehaze_sdk.metrics import psnr

_INT16_DB = 58  # the least PSNR against FP32 at which "auto" takes INT16


class LlvmBackend(HostBackend):
    name = "llvm"
    device = "cpu"

    def __init__(self, artefact: Artefact, precision: str) -> None:
        super().__init__(artefact.spec)
        if self.spec.thumbnail:
            raise Unsupported("it reads a thumbnail")
        cpu = target.host()
        bf16 = cpu.has_short_products and (self.spec.bf16 or precision == "bf16")
        self.precision = self._choose_precision(cpu, precision, bf16)
        graph, rest = lower(artefact.data), self.precision
        if rest == "int8":  # the graph says which convolutions are; the others are as without it
            rest = "bf16" if bf16 else "fp32"
        self._program = Program(graph, replace(cpu, precision=rest), cores())
        self._multiple = math.lcm(self.spec.multiple, self._program.multiple)
        if precision == "auto" and self.precision == "fp32" and cpu.has_int16:
            self._prefer(Program(graph, replace(cpu, precision="int16"), cores()))
        # Code that is written for the CPU at hand has to prove itself on it.
        probes.check_reference(
            lambda frame: self._execute(frame[None])[0], self.spec, "The llvm backend"
        )

    def _choose_precision(self, cpu: target.Target, asked: str, bf16: bool) -> str:
        if self.spec.precision == "int8":
            possible = ["int8"] * cpu.has_short_products
        else:
            possible = ["bf16"] * bf16 + ["fp32"] + ["int16"] * cpu.has_int16
        if not possible or asked not in ("auto", *possible):
            cause = f"{asked} precision is not possible for it on this CPU"
            raise Unsupported(cause, "precision" if possible else "backend")
        return possible[0] if asked == "auto" else asked

    def _prefer(self, faster: Program) -> None:
        """Channels share a scale in INT16, which some weights do not bear. Those stay in FP32."""
        photo = probes.sample((64, 48))
        frames = np.stack([photo, probes.thickened(photo)])  # removing smoke magnifies errors
        expected, spare = self._execute(frames), self._program
        self._program = faster
        if min(map(psnr, self._execute(frames), expected)) < _INT16_DB:
            self._program, spare = spare, faster
        spare.close()
        self.precision = self._program.target.precision

    def _execute(self, tensor: np.ndarray) -> np.ndarray:
        height, width = tensor.shape[1:3]
        size = [side + -side % self._multiple for side in (width, height)]
        program, results = self._program, np.empty_like(tensor)
        program.resize(*size)
        for frame, result in zip(tensor, results, strict=True):
            cv2.cvtColor(pad_to(frame, *size), cv2.COLOR_BGR2RGBA, program.source)
            program.run()
            cv2.cvtColor(program.result[:height, :width], cv2.COLOR_RGBA2BGR, result)
        return results

    def close(self) -> None:
        self._program.close()
