"""The tensors with no spatial extent: the gates' few numbers, which NumPy works out."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dehaze_sdk.jit.fields import Field, Unsupported


def _conv(x: np.ndarray, weight: np.ndarray, bias: Any = 0, **_: Any) -> np.ndarray:
    return (weight[:, :, 0, 0] @ x.ravel() + bias).reshape(1, -1, 1, 1)


def _softmax(x: np.ndarray, axis: int) -> np.ndarray:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _slice(x: np.ndarray, start: Any, end: Any, axes: Any = (0,), steps: Any = (1,)) -> np.ndarray:
    return x[(slice(None),) * axes[0] + (slice(start[0], end[0], steps[0]),)]


# ONNX's own evaluator would take longer over these than the kernels take over a small frame.
_OPERATORS: dict[str, Callable[..., np.ndarray]] = {
    "Add": np.add,
    "Cast": lambda x, to: x.astype({1: np.float32, 7: np.int64}[to]),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Conv": _conv,
    "Div": np.divide,
    "Erf": lambda x: np.reshape([math.erf(v) for v in x.ravel().tolist()], x.shape),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Mul": np.multiply,
    "Relu": lambda x: np.maximum(x, 0),
    "Reshape": lambda x, shape, allowzero=0: x.reshape(shape),
    "Shape": lambda x: np.array(x.shape),
    "Sigmoid": lambda x: 0.5 + 0.5 * np.tanh(0.5 * x),
    "Slice": _slice,
    "Softmax": _softmax,
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}


@dataclass(frozen=True)
class Pooled:
    """How to work out one tensor from the means of fields."""

    name: str
    means: tuple[Field, ...]
    example: np.ndarray  # has the right shape
    function: Callable[..., np.ndarray] | None = None  # a mean itself has none
    inputs: tuple["Pooled | np.ndarray", ...] = ()

    @classmethod
    def derive(cls, name: str, op: str, inputs: list[Any], attributes: dict[str, Any]) -> "Pooled":
        if op not in _OPERATORS:
            raise Unsupported(f"it has a pooled {op}")
        function = partial(_OPERATORS[op], **attributes)
        example = function(*(x.example if isinstance(x, Pooled) else x for x in inputs))
        means = {mean: None for x in inputs if isinstance(x, Pooled) for mean in x.means}
        return cls(name, tuple(means), example, function, tuple(inputs))

    def value(self, known: dict[str, np.ndarray]) -> np.ndarray:
        """`known` holds this frame's means, and keeps whatever is worked out from them."""
        if self.name not in known:
            assert self.function is not None
            known[self.name] = self.function(
                *(x.value(known) if isinstance(x, Pooled) else x for x in self.inputs)
            )
        return known[self.name]
