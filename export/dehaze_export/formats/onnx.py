"""The portable artefact: one ONNX file at opset 17, which every supported TensorRT reads."""

import io
import warnings

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from torch import Tensor, nn

from dehaze_export.framing import Framed
from dehaze_sdk.plans import graphs
from dehaze_sdk.spec import INPUT, MAPS, OUTPUT, THUMBNAIL, Spec

OPSET = 17


def trace(module: nn.Module, example: Tensor, axes: dict[int, str], *names: str) -> onnx.ModelProto:
    """`names` are those of any outputs after the first."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # torch 2.13's newer exporter writes opset 18 when asked for 17.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            (example,),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=[INPUT],
            output_names=[OUTPUT, *names],
            dynamic_axes={INPUT: axes, OUTPUT: axes},
        )
    model = onnx.load_from_string(buffer.getvalue())
    assert model.opset_import[0].version == OPSET
    return model


class _WithCutPoints(nn.Module):
    """Returns the thumbnail and the maps too: an output is the only tensor that can be named."""

    def __init__(self, framed: Framed) -> None:
        super().__init__()
        self.framed = framed

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        seen: list[Tensor] = []
        network = self.framed.fused.get_submodule("maps")
        with network.register_forward_hook(lambda _, args, result: seen.extend([*args, result])):
            return self.framed(frames), *seen


def convert(framed: Framed, spec: Spec) -> onnx.ModelProto:
    example = torch.zeros(1, 49, 67, 3, dtype=torch.uint8)
    axes = {0: "batch", 1: "height", 2: "width"}
    if spec.thumbnail:
        model = trace(_WithCutPoints(framed).eval(), example, axes, THUMBNAIL, MAPS)
        del model.graph.output[1:]
    else:
        model = trace(framed, example, axes)
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    _fold_constants(model.graph)
    graphs.set_spec(model, spec)
    onnx.checker.check_model(model, full_check=True)
    return model


def _fold_constants(graph: onnx.GraphProto) -> None:
    """The exporter spells each padding as a dozen nodes; leave one constant in their place."""
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    kept = []
    for node in graph.node:
        if not all(name in values for name in node.input if name):
            kept.append(node)
            continue
        evaluator = ReferenceEvaluator(node, opsets={"": OPSET})
        results = evaluator.run(None, {name: values[name] for name in node.input if name})
        for name, result in zip(node.output, results, strict=True):
            values[name] = np.asarray(result)
            graph.initializer.append(numpy_helper.from_array(values[name], name))
    graphs.replace_nodes(graph, kept)
