"""A fused MixDehazeNet block with its weights laid out for our kernels."""

from typing import Any

import torch
import torch.nn.functional as F
import triton
from torch import Tensor, nn

from dehaze_export.kernels.dilated import dilated
from dehaze_export.kernels.mlp import attend, merge
from dehaze_export.kernels.shared import on_means, pixels


class _Weights(nn.Module):
    """A kernel's arguments, in order."""

    def __init__(self, *tensors: Tensor) -> None:
        super().__init__()
        for index, tensor in enumerate(tensors):
            self.register_buffer(f"tensor{index}", tensor.contiguous())

    def forward(self) -> list[Tensor]:
        return list(self.buffers())


def _matrix(weight: Tensor, rows: int, columns: int) -> Tensor:
    """A 1x1's weight as (inputs, outputs), padded."""
    outputs, inputs = weight.shape[:2]
    return F.pad(weight.flatten(1).T, (0, columns - outputs, 0, rows - inputs))


def _vector(values: Tensor, size: int) -> Tensor:
    return F.pad(values, (0, size - values.shape[-1])).float()


def _mlp(layers: Any, lanes: int) -> list[Tensor]:
    first, _, second = layers
    channels, hidden = second.weight.shape[:2]
    parts = first.weight.tensor_split([channels, 2 * channels], 1)
    return [
        torch.cat([_matrix(part, lanes, hidden) for part in parts]),
        first.bias.float(),
        _matrix(second.weight, hidden, lanes),
        _vector(second.bias, lanes),
    ]


class TritonMixBlock(nn.Module):
    """A FusedMixBlock. Its dense 5x5 stays with cuDNN, and its gates on means with the compiler."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        lanes = triton.next_power_of_2(block.head.out_channels)
        self.head = block.head
        kernels = [F.pad(c.weight[:, 0], [(7 - c.kernel_size[0]) // 2] * 4) for c in block.dilated]
        self.dilated = _Weights(
            torch.stack(kernels).permute(2, 3, 0, 1).float(),
            torch.cat([conv.bias for conv in block.dilated]).float(),
        )
        (value, depthwise), (narrow, _, single) = block.value, block.pixel_gate
        self.merge = _Weights(
            *_mlp(block.mlp, lanes), _matrix(value.weight, lanes, lanes), _vector(value.bias, lanes)
        )
        pixel_gate = _vector(narrow.bias, 16), _vector(single.weight.flatten(), 16), single.bias
        self.attend = _Weights(
            _vector(torch.cat([depthwise.weight.flatten(1).T, depthwise.bias[None]]), lanes),
            _matrix(narrow.weight, lanes, 16),
            torch.cat(pixel_gate),
            *_mlp(block.mlp2, lanes),
        )
        self.value_gate = on_means(block.value_gate, nn.Sigmoid())
        self.channel_gate = on_means(*block.channel_gate, nn.Sigmoid())
        self.norm = _Weights(block.scale.flatten().float(), block.shift.flatten().float())

    def forward(self, x: Tensor) -> Tensor:
        scales = dilated(pixels(self.head(x)), *self.dilated())
        x, value, sums = merge(scales, pixels(x), self.merge())
        mean = sums.sum(1) / (x.shape[1] * x.shape[2])
        gate, (scale, shift) = self.channel_gate(mean), self.norm()
        gates = torch.stack([self.value_gate(mean), gate * scale, gate * shift], 1)
        return attend(x, value, gates, self.attend()).permute(0, 3, 1, 2)
