"""OpenVINO: any graph on any CPU."""

import functools
import platform
import sys
import threading
from collections import OrderedDict
from typing import Any

import numpy as np

from dehaze_sdk.artefact import Artefact
from dehaze_sdk.backends.base import HostBackend
from dehaze_sdk.errors import DehazeError, last_line
from dehaze_sdk.spec import MAPS, THUMBNAIL

_CONVERTER = "openvino.tools.ovc"
_KEPT_SHAPES = 6
_import_lock = threading.Lock()


@functools.cache
def library() -> Any:
    """Import OpenVINO without its model converter, whose import sends telemetry (2026.5)."""
    with _import_lock:
        if "openvino" in sys.modules:
            return sys.modules["openvino"]
        sys.modules[_CONVERTER] = None  # type: ignore[assignment]
        try:
            import openvino
        finally:
            del sys.modules[_CONVERTER]

    def convert_model(*args: Any, **kwargs: Any) -> Any:
        """The application's own use of the converter keeps working, and imports it then."""
        from openvino.tools import ovc

        return ovc.convert_model(*args, **kwargs)

    openvino.convert_model = convert_model
    return openvino


@functools.cache
def core() -> Any:
    return library().Core()


@functools.cache
def has_bf16() -> bool:
    """OpenVINO lists BF16 even where ONEDNN_MAX_CPU_ISA forbids it, so it is tried as well."""
    listed = "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return listed and _convolves_correctly("bf16")


@functools.cache
def has_fast_int8() -> bool:
    """Without VNNI, x86 sums pairs of products in 16 bits and saturates."""
    return platform.machine().lower() in ("x86_64", "amd64") and _convolves_correctly("int8")


def _convolves_correctly(precision: str) -> bool:
    """Try the largest inputs against the largest weights."""
    ov = library()
    ops, shape = ov.opset13, (1, 64, 4, 4)
    x = source = ops.parameter(shape, np.float32)
    if precision == "int8":
        x = ops.fake_quantize(x, *map(np.float32, (0, 255, 0, 255)), 256)
    weights = ops.convert(np.full((64, 64, 3, 3), 127, np.int8), np.float32)
    x = ops.convolution(x, ops.multiply(weights, np.float32(0.5)), [1, 1], [0, 0], [0, 0], [1, 1])
    config = {"INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32"}
    try:
        compiled = core().compile_model(ov.Model([x], [source]), "CPU", config)
    except RuntimeError:
        return False
    result = compiled(np.full(shape, 255, np.float32))[0]
    return bool(np.allclose(result, 255 * 63.5 * 9 * 64, rtol=0.01))


class OpenVinoBackend(HostBackend):
    name = "openvino"
    device = "cpu"

    def __init__(self, artefact: Artefact, precision: str) -> None:
        super().__init__(artefact.spec)
        self._config = self._choose_precision(precision)
        try:
            self._model = core().read_model(artefact.data)
        except RuntimeError as error:
            raise artefact.damaged(last_line(error)) from error
        if self.spec.thumbnail:
            self._model, self.gives_maps = _thumbnail_to_maps(self._model), True
        self._compiled: OrderedDict[tuple[int, ...], Any] = OrderedDict()
        self._shape: tuple[int, ...] = ()
        self._request: Any = None

    def _choose_precision(self, asked: str) -> dict[str, str]:
        bf16 = has_bf16() and (self.spec.bf16 or asked == "bf16") and asked != "fp32"
        int8 = self.spec.precision == "int8" and asked in ("auto", "int8") and has_fast_int8()
        self.precision = "int8" if int8 else "bf16" if bf16 else "fp32"
        if asked not in ("auto", self.precision):
            raise DehazeError(
                f"OpenVINO cannot run this model in {asked} on this CPU (bf16 needs AVX512-BF16 or "
                "AMX, int8 needs VNNI, fp16 needs a GPU, int16 is for the llvm backend on AVX2). "
                'Use precision="auto".'
            )
        config = {"INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32"}
        if not int8:
            config["LP_TRANSFORMS_MODE"] = "NO"  # Q/DQ nodes run in float and cannot saturate
        # Pinned threads would fight a second engine, or a video codec, for the same cores.
        return config | {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": "NO"}

    def _execute(self, tensor: np.ndarray) -> np.ndarray:
        if tensor.shape != self._shape:
            self._switch(tensor.shape)
        return self._request.infer(tensor, share_inputs=True, share_outputs=True)[0]

    def _switch(self, shape: tuple[int, ...]) -> None:
        """A fixed shape runs 10 to 15% faster than a dynamic one. Only one holds memory."""
        if self._request is not None:
            self._request = None
            self._compiled[self._shape].release_memory()
            self._shape = ()
        if shape not in self._compiled:
            model = self._model.clone()
            model.reshape(list(shape))
            self._compiled[shape] = core().compile_model(model, "CPU", self._config)
        self._compiled.move_to_end(shape)
        if len(self._compiled) > _KEPT_SHAPES:
            self._compiled.popitem(last=False)
        self._request, self._shape = self._compiled[shape].create_infer_request(), shape

    def close(self) -> None:
        self._request = None
        self._compiled.clear()


def _thumbnail_to_maps(model: Any) -> Any:
    ov = library()
    ports = {
        name: port
        for node in model.get_ops()
        for port in node.outputs()
        for name in port.get_names()
    }
    source = ov.opset13.parameter([1, 3, -1, -1], np.float32)
    for consumer in ports[THUMBNAIL].get_target_inputs():
        consumer.replace_source_output(source.output(0))
    return ov.Model([ports[MAPS]], [source])
