"""ONNX Runtime, on a CPU or through its CUDA provider."""

import os
from typing import Any

import numpy as np

from dehaze_sdk.artefact import Artefact
from dehaze_sdk.backends.base import HostBackend
from dehaze_sdk.concurrency import cores
from dehaze_sdk.errors import DehazeError, last_line, require
from dehaze_sdk.plans import graphs
from dehaze_sdk.spec import MAPS, THUMBNAIL

CUDA_PROVIDER = "CUDAExecutionProvider"


def library(extra: str = "onnxruntime") -> Any:
    # Its uploader starts with the import, and only this variable prevents that (1.32).
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    ort = require("onnxruntime", extra)
    if not hasattr(ort, "InferenceSession"):
        raise DehazeError("ONNX Runtime is half uninstalled. Run `dehaze doctor` for the fix.")
    ort.disable_telemetry_events()
    return ort


class OnnxRuntimeBackend(HostBackend):
    name = "onnxruntime"

    def __init__(self, artefact: Artefact, gpu: int | None, precision: str) -> None:
        super().__init__(artefact.spec)
        ort = library("onnxruntime" if gpu is None else "onnxruntime-gpu")
        self.device = "cpu" if gpu is None else f"cuda:{gpu}"
        model = graphs.load(artefact)
        stored = self.spec.precision
        if gpu is None:
            self.precision = "int8" if stored == "int8" else "fp32"
        else:  # the CUDA provider has no INT8 convolution
            self.precision = "fp32" if precision == "fp32" and stored != "fp16" else "fp16"
        if precision not in ("auto", self.precision):
            raise DehazeError(
                f"ONNX Runtime runs this model in {self.precision} on {self.device}, "
                f'not {precision}. Use precision="auto".'
            )
        if self.precision == "fp16" and stored != "fp16":
            model = graphs.to_fp16(model)
        if gpu is None and self.spec.thumbnail:
            model, self.gives_maps = graphs.between(model, THUMBNAIL, MAPS), True
        self._session = self._open(ort, model.SerializeToString(), gpu)
        self._input = self._session.get_inputs()[0].name

    def _open(self, ort: Any, model: bytes, gpu: int | None) -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads = cores()
        options.enable_mem_pattern = False  # it keeps a memory plan for every size ever seen
        options.log_severity_level = 3
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.x64quantprecision", "1")  # no INT8 saturation
        providers: list[Any] = ["CPUExecutionProvider"]
        if gpu is not None:
            if CUDA_PROVIDER not in ort.get_available_providers():
                raise DehazeError(
                    "This ONNX Runtime has no CUDA provider. "
                    "Run: pip uninstall onnxruntime && pip install onnxruntime-gpu"
                )
            if hasattr(ort, "preload_dlls"):  # JetPack 6's build is older
                ort.preload_dlls()
            providers.insert(0, (CUDA_PROVIDER, {"device_id": gpu}))
        try:
            session = ort.InferenceSession(model, options, providers)
        except Exception as error:  # its exceptions share no base class
            raise DehazeError(
                f"ONNX Runtime cannot load the model ({last_line(error)}). Export it again."
            ) from error
        if gpu is not None and session.get_providers()[0] != CUDA_PROVIDER:
            raise DehazeError(
                "ONNX Runtime could not start CUDA. Install its libraries with "
                "pip install 'onnxruntime-gpu[cuda,cudnn]', or use device=\"cpu\"."
            )
        session.disable_fallback()
        return session

    def _execute(self, tensor: np.ndarray) -> np.ndarray:
        return self._session.run(None, {self._input: tensor})[0]

    def close(self) -> None:
        self._session = None
