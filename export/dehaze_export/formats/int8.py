"""Standard Q/DQ INT8 for the large convolutions: symmetric, as TensorRT requires.

A runtime takes one scale for a whole activation, but a re-parameterised block's channels differ
widely in range. So each channel is divided by its own range first, and the kernel takes the
inverse. The multiplication fuses into whatever wrote the tensor.
"""

import json
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import onnx
from onnx import helper, numpy_helper

from dehaze_export import ranges
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.media.photos import find_photos, read_rgb
from dehaze_sdk.plans import graphs

Ranges = dict[str, np.ndarray]  # by convolution: each input channel's (range, mean)
MAX_PHOTOS = 48
_PHOTO_SIDE = 400
_COVERED = 99.995  # percent of a photo's values; the rest are clipped


def calibration_frames(folder: Path) -> list[np.ndarray]:
    """Up to 48 photos from all through the folder, as BGR."""
    paths = find_photos(folder) if folder.is_dir() else []
    if not paths:
        raise DehazeError(
            f"{folder} holds no photos. Give --calibration a folder of typical frames."
        )
    chosen = np.linspace(0, len(paths) - 1, min(len(paths), MAX_PHOTOS)).astype(int)
    size = (_PHOTO_SIDE, _PHOTO_SIDE * 3 // 4)
    # Bilinear sampling skips pixels, which keeps a large photo's fine contrast.
    return [cv2.resize(read_rgb(paths[i]), size)[..., ::-1].copy() for i in chosen]


def _large_convolutions(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    pooled: set[str] = set(shapes)  # tensors with no spatial extent
    found = []
    for node in model.graph.node:
        if node.op_type == "ReduceMean" or pooled.issuperset(node.input):
            pooled.update(node.output)
        elif node.op_type == "Conv":
            outputs, inputs, *kernel = shapes[node.input[1]]
            if min(outputs, inputs) >= 12 and outputs * inputs * np.prod(kernel) >= 2000:
                found.append(node)
    return found


def calibrate(model: onnx.ModelProto, frames: Iterable[np.ndarray]) -> Ranges:
    sources = {node.name: node.input[0] for node in _large_convolutions(model)}
    seen: dict[str, list[np.ndarray]] = {name: [] for name in sources}
    for tensors in ranges.observe(model, sorted(set(sources.values())), frames):
        for name, source in sources.items():
            values = tensors[source][0].reshape(tensors[source].shape[1], -1)
            reach = np.percentile(np.abs(values), _COVERED, axis=1)
            seen[name].append(np.stack([reach, values.mean(1)]))
    return {
        name: np.stack([np.max(rows, 0)[0], np.mean(rows, 0)[1]]) for name, rows in seen.items()
    }


def ranges_to_json(found: Ranges) -> str:
    return json.dumps({k: np.round(v.astype(float), 5).tolist() for k, v in found.items()})


def ranges_from_json(text: str) -> Ranges:
    return {name: np.array(values) for name, values in json.loads(text).items()}


def quantise(source: onnx.ModelProto, found: Ranges) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(source)
    graph = model.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = []

    def constant(name: str, values: np.ndarray | float, dtype: type = np.float32) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def emit(operator: str, inputs: list[str], name: str, **attributes: int) -> str:
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    for node in graph.node:
        if node.name in found:
            name, (reach, mean) = node.name, found[node.name]
            reach = np.maximum(reach, max(reach.max() / 100, 1e-12))[:, None, None]
            weight = stored[node.input[1]] * reach
            step = np.maximum(np.abs(weight).max((1, 2, 3), keepdims=True), 1e-20) / 127
            levels = np.round(weight / step)
            # The bias takes back what rounding the kernel adds to an average input.
            drift = ((levels * step - weight) * mean[:, None, None] / reach).sum((1, 2, 3))

            even = emit("Mul", [node.input[0], constant(f"{name}.even", 1 / reach)], f"{name}.x")
            grid = [constant(f"{name}.scale", 1 / 127), constant(f"{name}.zero", 0, np.int8)]
            quantised = emit("QuantizeLinear", [even, *grid], f"{name}.q")
            node.input[0] = emit("DequantizeLinear", [quantised, *grid], f"{name}.dq")
            kernel = [
                constant(f"{name}.levels", levels, np.int8),
                constant(f"{name}.steps", step.ravel()),
                constant(f"{name}.zeros", np.zeros(len(step)), np.int8),
            ]
            node.input[1] = emit("DequantizeLinear", kernel, f"{name}.kernel", axis=0)
            node.input[2] = constant(f"{name}.bias", stored[node.input[2]] - drift)
        nodes.append(node)
    graphs.replace_nodes(graph, nodes)
    return model
