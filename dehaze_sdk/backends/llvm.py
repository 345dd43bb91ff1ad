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
        # An INT8 graph says which convolutions are INT8. The rest are as they would be without.
        rest = "bf16" if bf16 and self.precision != "fp32" else "fp32"
        self._program = Program(lower(artefact.data), replace(cpu, precision=rest), cores())
        self._multiple = math.lcm(self.spec.multiple, self._program.multiple)
        # Code that is written for the CPU at hand has to prove itself on it.
        probes.check_reference(
            lambda frame: self._execute(frame[None])[0], self.spec, "The llvm backend"
        )

    def _choose_precision(self, cpu: target.Target, asked: str, bf16: bool) -> str:
        if self.spec.precision == "int8":
            possible = ["int8"] * cpu.has_short_products
        else:
            possible = ["bf16"] * bf16 + ["fp32"]
        if not possible or asked not in ("auto", *possible):
            raise Unsupported(f"{asked} precision is not possible for it on this CPU")
        return possible[0] if asked == "auto" else asked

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
