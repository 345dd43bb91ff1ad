"""Rewriting our ONNX graphs: metadata, cutting, and FP16."""

import json
from collections.abc import Iterable

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from dehaze_sdk.artefact import Artefact
from dehaze_sdk.spec import MAPS, THUMBNAIL, Spec

_FLOAT, _HALF = TensorProto.FLOAT, TensorProto.FLOAT16
# A sum over a frame overflows FP16; opset 17 quantises only FP32; Resize's scales must be FP32.
_FP32_OPS = {"ReduceMean", "GlobalAveragePool", "QuantizeLinear", "DequantizeLinear"}


def load(artefact: Artefact) -> onnx.ModelProto:
    try:
        return onnx.load_from_string(artefact.data)
    except DecodeError as error:
        raise artefact.damaged("it is not valid ONNX") from error


def _metadata(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def set_spec(model: onnx.ModelProto, spec: Spec) -> None:
    helper.set_model_props(model, _metadata(model) | {"dehaze": spec.to_json()})


def set_fp32_tensors(model: onnx.ModelProto, names: Iterable[str]) -> None:
    """Record the tensors whose measured range does not fit FP16, for `to_fp16` on any machine."""
    helper.set_model_props(model, _metadata(model) | {"dehaze_fp32": json.dumps(sorted(names))})


def fp32_tensors(model: onnx.ModelProto) -> set[str]:
    return set(json.loads(_metadata(model).get("dehaze_fp32", "[]")))


def float_tensors(model: onnx.ModelProto) -> set[str]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = (*graph.value_info, *graph.input, *graph.output)
    return {v.name for v in values if v.type.tensor_type.elem_type == _FLOAT} | {
        tensor.name for tensor in graph.initializer if tensor.data_type == _FLOAT
    }


def between(model: onnx.ModelProto, first: str, last: str) -> onnx.ModelProto:
    inferred = onnx.shape_inference.infer_shapes(model)
    return onnx.utils.Extractor(inferred).extract_model([first], [last])


def replace_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    """Set the graph's nodes, and drop the constants and types that no longer apply."""
    used = {name for node in nodes for name in node.input}
    constants = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, constants))


def to_half(values: np.ndarray) -> np.ndarray:
    """Round a constant to FP16. A filter whose taps cancel stays blind to flat areas.

    What rounding adds to the sum is taken off the smallest tap, which has the finest steps.
    """
    if values.ndim != 4:
        return values.astype(np.float16)
    taps = values.reshape(*values.shape[:2], -1).astype(np.float64)
    half = taps.astype(np.float16)
    cancel = np.abs(taps.sum(2)) < 1e-6 * np.abs(taps).sum(2)
    smallest = (*np.nonzero(cancel), np.abs(taps[cancel]).argmin(1))
    half[smallest] -= half[cancel].sum(1, np.float64)
    return half.reshape(values.shape)


def to_fp16(source: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy with FP16 written into it, as a strongly typed build needs.

    A node stays FP32 if it takes a global mean, is quantised, or touches a tensor that export found
    out of FP16's range. Casts go wherever the two types meet.
    """
    model = onnx.ModelProto()
    model.CopyFrom(source)
    graph = model.graph
    types: dict[str, int] = dict.fromkeys(float_tensors(model), _FLOAT)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    wide = fp32_tensors(model) | {THUMBNAIL, MAPS}
    wide |= {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    nodes: list[onnx.NodeProto] = []

    def as_type(name: str, wanted: int) -> str:
        if types[name] == wanted:
            return name
        twin = f"{name}.{'fp16' if wanted == _HALF else 'fp32'}"
        if twin not in types:
            types[twin] = wanted
            if name in constants:
                values = to_half(numpy_helper.to_array(constants[name]))
                graph.initializer.append(numpy_helper.from_array(values, twin))
            else:
                nodes.append(helper.make_node("Cast", [name], [twin], twin, to=wanted))
        return twin

    for node in graph.node:
        stays = node.op_type in _FP32_OPS or not wide.isdisjoint([*node.input, *node.output])
        wanted = _FLOAT if stays else _HALF
        for index, name in enumerate(node.input[:1] if node.op_type == "Resize" else node.input):
            if name in types and node.op_type not in ("Cast", "Shape"):
                node.input[index] = as_type(name, wanted)
        for name in types.keys() & node.output:
            types[name] = wanted
            if node.op_type == "Cast":
                next(a for a in node.attribute if a.name == "to").i = wanted
        nodes.append(node)
    replace_nodes(graph, nodes)
    return model
