"""What a user can do without this SDK: run the training form, or export it as it stands.

Each is a whole call from a BGR uint8 frame to one like it, with OpenCV doing the conversions.
"""

from collections.abc import Callable

import cv2
import numpy as np
import torch

from dehaze_export.formats.onnx import trace
from dehaze_export.models import Network
from dehaze_sdk.backends import onnxruntime, openvino
from dehaze_sdk.concurrency import cores
from dehaze_sdk.probes import Run
from dehaze_sdk.spec import INPUT, Size


def _whole_call(infer: Callable[[np.ndarray], np.ndarray]) -> Run:
    def run(frame: np.ndarray) -> np.ndarray:
        result = infer(cv2.dnn.blobFromImage(frame, 1 / 255, swapRB=True))[0]
        return cv2.merge([cv2.convertScaleAbs(np.maximum(p, 0), alpha=255) for p in result[::-1]])

    return run


def eager(network: Network) -> Run:
    return _whole_call(torch.inference_mode()(lambda x: network(torch.from_numpy(x)).numpy()))


def _export(network: Network) -> bytes:
    return trace(network, torch.zeros(1, 3, 64, 64), {2: "height", 3: "width"}).SerializeToString()


def on_onnxruntime(network: Network) -> Run:
    ort = onnxruntime.library()
    options = ort.SessionOptions()
    options.intra_op_num_threads = cores()
    session = ort.InferenceSession(_export(network), options, ["CPUExecutionProvider"])
    return _whole_call(lambda x: session.run(None, {INPUT: x})[0])


def on_openvino(network: Network, size: Size) -> Run:
    """At its best: a fixed shape, no copies, and BF16 where the CPU has it."""
    model = openvino.core().read_model(_export(network))
    model.reshape([1, 3, size[1], size[0]])
    request = openvino.core().compile_model(model, "CPU").create_infer_request()
    return _whole_call(lambda x: request.infer(x, share_inputs=True, share_outputs=True)[0])
