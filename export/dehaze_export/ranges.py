"""Measuring the tensors inside an FP32 graph, and finding those that FP16 cannot hold."""

from collections.abc import Iterable, Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from dehaze_sdk import probes
from dehaze_sdk.backends import openvino
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.plans import graphs

_LARGEST = 65504 / 8  # room for frames that push a tensor further than the probes do
_SMALLEST = 2.0**-11  # a tensor that peaks below this is mostly subnormal in FP16


def observe(
    model: onnx.ModelProto, names: list[str], frames: Iterable[np.ndarray]
) -> Iterator[dict[str, np.ndarray]]:
    """For each frame, yield the named tensors."""
    tapped = onnx.ModelProto()
    tapped.CopyFrom(model)
    del tapped.graph.output[:]
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    core = openvino.core()
    config = {"INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(core.read_model(tapped.SerializeToString()), "CPU", config)
    for frame in frames:
        yield dict(zip(names, compiled(frame[None]).to_tuple(), strict=True))


def beyond_fp16(model: onnx.ModelProto) -> set[str]:
    floats = graphs.float_tensors(model)
    peaks = {
        tensor.name: float(np.abs(numpy_helper.to_array(tensor)).max(initial=0))
        for tensor in model.graph.initializer
        if tensor.name in floats
    }
    computed = [name for node in model.graph.node for name in node.output if name in floats]
    for tensors in observe(model, computed, probes.frames((67, 49)).values()):
        for name, values in tensors.items():
            peak = float(np.abs(values).max(initial=0))
            if not np.isfinite(peak):
                raise DehazeError(f"These weights give NaN or inf at {name}. Use other weights.")
            peaks[name] = max(peaks.get(name, 0), peak)
    # A tiny tensor matters only where something large multiplies it back up.
    large = {name for name, peak in peaks.items() if peak > _LARGEST}
    return large | {name for name, peak in peaks.items() if large and 0 < peak < _SMALLEST}
