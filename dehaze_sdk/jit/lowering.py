"""From an exported ONNX graph to fields. Anything that is not understood is `Unsupported`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from dehaze_sdk.jit.fields import Field, Kernel, Unsupported
from dehaze_sdk.jit.pooled import Pooled
from dehaze_sdk.jit.reading import Node, read
from dehaze_sdk.spec import INPUT, OUTPUT

# What an export puts around a network. The caller reorders channels, pads and crops.
_BEFORE = ("Cast", "Transpose", "Gather", "Mul", "Pad")
_AFTER = ("Cast", "Transpose", "Clip", "Round", "Mul", "Gather", "Slice", "Slice")
_ZERO_LEVEL = 128  # VNNI multiplies unsigned bytes by signed ones


@dataclass(frozen=True)
class _Planes:
    """A tensor with a spatial extent. Concatenating and padding wait for a convolution."""

    parts: tuple[Field, ...]
    margins: tuple[int, int] = (0, 0)  # reflected, on the two axes
    step: float | None = None  # what one level is worth, after DequantizeLinear

    @property
    def field(self) -> Field:
        _expect(len(self.parts) == 1 and not any(self.margins) and not self.step, "a loose tensor")
        return self.parts[0]


@dataclass(frozen=True)
class _Floored:
    """Only QuantizeLinear may read this, and only where it would clip sooner."""

    planes: _Planes
    floor: float


@dataclass(frozen=True)
class _Quantised:
    levels: np.ndarray
    steps: np.ndarray


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unsupported(f"it has {otherwise}")


def lower(data: bytes) -> Field:
    """Take an ONNX file, and return the field of its output's RGB bytes."""
    try:
        return _lower(*read(data))
    except (AttributeError, DecodeError, LookupError, TypeError, ValueError) as error:
        raise Unsupported("it is not a graph as dehaze-export writes them") from error


def _lower(nodes: list[Node], values: dict[str, Any]) -> Field:
    makers = {node.output: node for node in nodes}
    first, last = INPUT, OUTPUT
    for op in _BEFORE:
        readers = [node for node in nodes if node.op == op and node.inputs[0] == first]
        _expect(len(readers) == 1, "an unknown input stage")
        first = readers[0].output
    for op in _AFTER:
        _expect(makers[last].op == op, "an unknown output stage")
        last = makers[last].inputs[0]
    needed = {last}
    for node in reversed(nodes):
        if node.output in needed and node.output != first:
            needed.update(node.inputs)

    values[first] = _Planes((_affine(Field("frame", (), 3, 0), 1 / 255, 0),))
    for op, inputs, name, attributes in nodes:
        if name in needed and name != first:
            values[name] = _lower_node(name, op, [values[x] for x in inputs], attributes)
    result = values[last].field
    _expect((result.channels, result.level) == (3, 0), "an output unlike its input")
    return _affine(result, 255, 0).then("byte")


def _lower_node(name: str, op: str, inputs: list[Any], attributes: dict[str, Any]) -> Any:
    if op == "QuantizeLinear" and isinstance(inputs[0], _Floored):
        _expect(inputs[0].floor <= -_ZERO_LEVEL * inputs[1], "a Max")
        inputs[0] = inputs[0].planes
    x = inputs[0]
    if not any(isinstance(value, _Planes) for value in inputs):
        if op == "DequantizeLinear":
            _expect(x.dtype == np.int8 and not inputs[2].any(), "uneven INT8")
            return _Quantised(x, inputs[1])
        return Pooled.derive(name, op, inputs, attributes)
    match op:
        case "Add" | "Sub" | "Mul" | "Div":
            return _arithmetic(op.lower(), *inputs)
        case "Conv":
            return _Planes((_conv(attributes, *inputs),))
        case "Relu" | "LeakyRelu":
            slope = attributes.get("alpha", 0.01 if op == "LeakyRelu" else 0)
            _expect(slope <= 1, "a steep leak")
            return _Planes((x.field.then("leaky", slope),))
        case "Sigmoid" | "Erf":
            return _Planes((x.field.then(op.lower()),))
        case "ReduceMax" if attributes["axes"] == [1]:
            return _Planes((x.field.then("max", channels=1),))
        case "ReduceMean" if attributes["axes"] == [2, 3]:
            example = np.zeros((1, x.field.channels, 1, 1), np.float32)
            return Pooled(name, (x.field.then("mean", name),), example)
        case "DepthToSpace" if (attributes["blocksize"], attributes["mode"]) == (2, b"CRD"):
            _expect(x.field.level and x.field.channels % 4 == 0, "a tensor larger than the frame")
            return _Planes((Field("shuffle", x.parts, x.field.channels // 4, x.field.level - 1),))
        case "Concat" if attributes["axis"] == 1:
            return _Planes(tuple(value.field for value in inputs))
        case "Max":
            return _Floored(x, float(inputs[1]))
        case "Pad" if attributes.get("mode") == b"reflect":
            margin = int(inputs[1][-1])
            _expect(inputs[1].tolist() == [0, 0, margin, margin] * 2, "uneven padding")
            return _Planes((x.field,), (margin, margin))
        case "Slice":
            return _slice(x, *(int(value.item()) for value in inputs[1:]))
        case "QuantizeLinear" if inputs[2].dtype == np.int8 and not inputs[2].any():
            levels = _map_constant(x, 1 / inputs[1], np.array(_ZERO_LEVEL))
            return replace(levels, parts=tuple(part.then("byte") for part in levels.parts))
        case "DequantizeLinear":
            return replace(x, step=float(inputs[1]))
    raise Unsupported(f"it has an unknown kind of {op}")


def _affine(x: Field, scale: Any, shift: Any) -> Field:
    """Chains of constant arithmetic become one step, or none."""
    if x.op == "affine":
        x, scale, shift = x.inputs[0], x.detail[0] * scale, x.detail[1] * scale + shift
    scale, shift = (np.broadcast_to(np.asarray(v, float), x.channels) for v in (scale, shift))
    return x if (scale == 1).all() and not shift.any() else x.then("affine", (scale, shift))


def _map_constant(x: _Planes, scale: np.ndarray, shift: np.ndarray) -> _Planes:
    _expect(all(v.shape[-2:] in ((), (1, 1)) for v in (scale, shift)), "a constant picture")
    _expect(not x.step, "arithmetic on INT8")
    ends = np.cumsum([part.channels for part in x.parts])
    scales, shifts = (
        np.split(np.broadcast_to(v.ravel(), ends[-1]), ends[:-1]) for v in (scale, shift)
    )
    return replace(x, parts=tuple(map(_affine, x.parts, scales, shifts)))


def _arithmetic(op: str, a: Any, b: Any) -> _Planes:
    if isinstance(b, np.ndarray):
        b, one, zero = b.astype(float), np.array(1), np.array(0)
        scale = 1 / b if op == "div" else b if op == "mul" else one
        return _map_constant(a, scale, b if op == "add" else -b if op == "sub" else zero)
    _expect(op != "div" and isinstance(a, _Planes), "unknown arithmetic")
    x = a.field
    if isinstance(b, Pooled):
        _expect(b.example.shape == (1, x.channels, 1, 1), "an unknown gate")
        y = Field("uniform", b.means, x.channels, x.level, b)
    else:
        y = b.field
    _expect(x.level == y.level and len({x.channels, y.channels} - {1}) < 2, "unlike shapes")
    if op == "mul" and _is_twice_normal_cdf(y, x):
        return _Planes((_affine(x.then("gelu"), 2, 0),))
    return _Planes((Field(op, (x, y), max(x.channels, y.channels), x.level),))


def _is_twice_normal_cdf(y: Field, x: Field) -> bool:
    """Opset 17 spells GELU as x (1 + erf(x / sqrt 2)) / 2."""

    def inside(field: Field, scale: float, shift: float) -> Field:
        fits = field.op == "affine" and np.allclose(np.transpose(field.detail), (scale, shift))
        return field.inputs[0] if fits else y

    erf = inside(y, 1, 1)
    return erf.op == "erf" and inside(erf.inputs[0], 0.5**0.5, 0) is x


def _slice(x: _Planes, start: int, end: int, axis: int, step: int) -> _Planes:
    _expect(step == 1 and start >= 0, "an unknown slice")
    if axis == 1:
        return _Planes((x.field.then("slice", start, len(range(x.field.channels)[start:end])),))
    rows, columns = x.margins
    _expect(axis in (2, 3) and start == -end <= x.margins[axis - 2], "a crop")
    return replace(x, margins=(rows - start, columns) if axis == 2 else (rows, columns - start))


def _conv(attributes: dict[str, Any], x: _Planes, weight: Any, bias: Any = 0) -> Field:
    steps, is_bytes = None, {part.op == "byte" for part in x.parts}
    _expect(
        {isinstance(weight, _Quantised), bool(x.step)} == is_bytes, "a half-quantised convolution"
    )
    if x.step:
        weight, steps = weight.levels, weight.steps * x.step
        bias = bias - _ZERO_LEVEL * steps * weight.sum((1, 2, 3), dtype=float)
    outputs, inputs, side, _ = weight.shape
    strides, dilations, pads = (attributes[key] for key in ("strides", "dilations", "pads"))
    _expect(
        all(len(set(v)) == 1 for v in (strides, dilations, pads, x.margins, weight.shape[2:])),
        "an oblong convolution",
    )
    kernel = Kernel(
        weight=weight,
        bias=np.broadcast_to(bias, outputs),
        steps=steps,
        stride=strides[0],
        dilation=dilations[0],
        margin=pads[0] + x.margins[0],
        reflect=any(x.margins),
        depthwise=attributes["group"] > 1,
    )
    spare = (side - 1) * kernel.dilation - 2 * kernel.margin
    _expect(
        0 <= spare < kernel.stride <= min(side, 2)
        and kernel.margin <= 16
        and not (kernel.reflect and pads[0])
        and (side == 1 or len(x.parts) == 1)
        and len({part.level for part in x.parts}) == 1
        and sum(part.channels for part in x.parts) == inputs * attributes["group"]
        and (not kernel.depthwise or (side > 1 and not x.step and inputs == 1))
        and attributes["group"] in (1, outputs),
        "an unusual convolution",
    )
    return Field("conv", x.parts, outputs, x.parts[0].level + kernel.stride - 1, kernel)
