"""Standard Q/DQ INT8 for the large convolutions: symmetric, as TensorRT requires.

A runtime takes one scale for a whole activation, but a re-parameterised block's channels differ
widely in range and often lie to one side of zero. So each channel is centred and scaled to [-1, 1]
first, and the kernel and bias take the inverse. That arithmetic fuses into what wrote the tensor.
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

Ranges = dict[str, np.ndarray]  # by convolution: each input channel's (low, high, mean)
MAX_PHOTOS = 48
_PHOTO_SIDE = 400
_CLIPPED = 0.001  # percent of values, at each end
_SAMPLES = 4000  # of each channel, from each photo
_WORTH_PADDING = 1.6  # how much finer centring must make the steps, where it costs a pass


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
    rng = np.random.default_rng(0)
    for tensors in ranges.observe(model, sorted(set(sources.values())), frames):
        for name, source in sources.items():
            values = tensors[source][0].reshape(tensors[source].shape[1], -1)
            seen[name].append(values[:, rng.integers(values.shape[1], size=_SAMPLES)])
    found = {}
    for name, parts in seen.items():
        values = np.hstack(parts)
        found[name] = np.vstack(
            [np.percentile(values, [_CLIPPED, 100 - _CLIPPED], 1), values.mean(1)]
        )
    return found


def ranges_to_json(found: Ranges) -> str:
    return json.dumps({k: np.round(v.astype(float), 5).tolist() for k, v in found.items()})


def ranges_from_json(text: str) -> Ranges:
    return {name: np.array(values) for name, values in json.loads(text).items()}


def quantise(source: onnx.ModelProto, found: Ranges) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(source)
    graph = model.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    concatenated = {node.output[0] for node in graph.node if node.op_type == "Concat"}
    nodes = []

    def constant(name: str, values: np.ndarray | float, dtype: type = np.float32) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def emit(operator: str, inputs: list[str], name: str, **attributes: int) -> str:
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    for node in graph.node:
        if node.name in found:
            name, (low, high, mean) = node.name, found[node.name][..., None, None]
            x, centre, reach = node.input[0], (high + low) / 2, (high - low) / 2
            pads = next(a.ints for a in node.attribute if a.name == "pads")
            if any(pads) and np.mean(reach + np.abs(centre)) < _WORTH_PADDING * np.mean(reach):
                centre, reach = 0 * centre, reach + np.abs(centre)
            elif any(pads):  # the zeros have to be there before the shift
                sides = constant(
                    f"{name}.pads", np.array([0, 0, *pads[:2], 0, 0, *pads[2:]]), np.int64
                )
                x, pads[:] = emit("Pad", [x, sides], f"{name}.padded"), [0] * 4
                low, high = np.minimum(low, 0), np.maximum(high, 0)
                centre, reach = (high + low) / 2, (high - low) / 2
            reach = np.maximum(reach, max(reach.max() / 100, 1e-12))
            exact = stored[node.input[1]]
            step = np.maximum(np.abs(exact * reach).max((1, 2, 3), keepdims=True), 1e-20) / 127
            levels = np.round(exact * reach / step)
            # With this bias, an average input gives the exact output despite the rounded kernel.
            shift = (exact * mean - levels * step * (mean - centre) / reach).sum((1, 2, 3))

            if centre.any():
                x = emit("Sub", [x, constant(f"{name}.centre", centre)], f"{name}.centred")
            even = emit("Mul", [x, constant(f"{name}.even", 1 / reach)], f"{name}.x")
            if node.input[0] in concatenated:
                # OpenVINO 2026.5 moves QuantizeLinear above a Concat, and then convolves wrongly.
                # A floor below the lowest level changes nothing, and keeps it in place.
                even = emit("Max", [even, constant(f"{name}.floor", -2)], f"{name}.floored")
            grid = [constant(f"{name}.scale", 1 / 127), constant(f"{name}.zero", 0, np.int8)]
            quantised = emit("QuantizeLinear", [even, *grid], f"{name}.q")
            node.input[0] = emit("DequantizeLinear", [quantised, *grid], f"{name}.dq")
            kernel = [
                constant(f"{name}.levels", levels, np.int8),
                constant(f"{name}.steps", step.ravel()),
                constant(f"{name}.zeros", np.zeros(len(step)), np.int8),
            ]
            node.input[1] = emit("DequantizeLinear", kernel, f"{name}.kernel", axis=0)
            node.input[2] = constant(f"{name}.bias", stored[node.input[2]] + shift)
        nodes.append(node)
    graphs.replace_nodes(graph, nodes)
    return model
