"""Running an FP16 graph with every tensor really stored in FP16.

CPU runtimes widen FP16 to FP32, which hides overflow. ONNX's reference evaluator does not. Its
slowest operators are replaced here by torch's, which add up in FP32 and round once, as GPUs do.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from torch import Tensor

from dehaze_sdk.errors import DehazeError
from dehaze_sdk.probes import Run
from dehaze_sdk.spec import INPUT, OUTPUT


def _conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, **at: Any) -> Tensor:
    return F.conv2d(x, weight, bias, at["strides"], at["pads"][:2], at["dilations"], at["group"])


def _resize(x: Tensor, _: Any, scales: Any, sizes: Any = None, **__: Any) -> Tensor:
    target = scales * torch.tensor(x.shape) if sizes is None else sizes
    return F.interpolate(x, target[2:].int().tolist(), mode="bilinear")


def _average(x: Tensor, **at: Any) -> Tensor:
    shape = at["kernel_shape"], at["strides"], at["pads"][:2]
    return F.avg_pool2d(x, *shape, count_include_pad=bool(at["count_include_pad"]))


def _operator(name: str, function: Callable[..., Tensor]) -> type[OpRun]:
    def run(_: OpRun, *inputs: np.ndarray | None, **attributes: Any) -> tuple[np.ndarray]:
        assert inputs[0] is not None
        tensors = [None if x is None else torch.from_numpy(x.astype(np.float32)) for x in inputs]
        return (function(*tensors, **attributes).numpy().astype(inputs[0].dtype),)

    return type(name, (OpRun,), {"op_domain": "", "_run": run})


_OPERATORS = [
    _operator("Conv", _conv),
    _operator("Resize", _resize),
    _operator("Erf", torch.erf),
    _operator("Sigmoid", torch.sigmoid),
    _operator("AveragePool", _average),
]


def runner(model: onnx.ModelProto) -> Run:
    evaluator = ReferenceEvaluator(model, new_ops=_OPERATORS)
    unclipped = next(
        node.output[0] for node in reversed(model.graph.node) if node.op_type == "Round"
    )

    def run(frame: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            result, levels = evaluator.run([OUTPUT, unclipped], {INPUT: frame[None]})
        if not np.isfinite(levels).all():
            raise DehazeError("The network overflows FP16. Export it with --precision fp32.")
        return np.asarray(result)[0]

    return run
