"""Convolution algebra. Every function is an exact identity and returns new tensors.

The arithmetic is in float64, so a chain of rewrites is rounded once, by `Kernel.conv`. It is
differentiable, so training can run the fused form too.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Kernel(NamedTuple):
    """The weight (out, in, height, width) and bias (out) of a convolution."""

    weight: Tensor
    bias: Tensor

    def conv(self, **options: Any) -> nn.Conv2d:
        """Build the layer. `options` are those of `nn.Conv2d`."""
        outputs, inputs, size, _ = self.weight.shape
        layer = nn.Conv2d(
            inputs * options.get("groups", 1), outputs, size, device="meta", **options
        )
        del layer.weight, layer.bias  # a Parameter would cut the gradient to the source layers
        layer.register_buffer("weight", self.weight.float().contiguous())
        layer.register_buffer("bias", self.bias.float())
        return layer


def kernel(conv: nn.Module) -> Kernel:
    assert isinstance(conv, nn.Conv2d)
    weight = conv.weight.double()
    bias = weight.new_zeros(len(weight)) if conv.bias is None else conv.bias.double()
    return Kernel(weight, bias)


def affine(scale: Tensor, shift: Tensor) -> Kernel:
    """`scale * x + shift`, channel by channel, as a 1x1 convolution."""
    return Kernel(torch.diag(scale)[:, :, None, None], shift)


def identity(like: Kernel) -> Kernel:
    return affine(torch.ones_like(like.bias), torch.zeros_like(like.bias))


def scale_and_shift(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """BatchNorm at inference is `s x + t`, with s = gamma / sqrt(var + eps), t = beta - s mean."""
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight.double() / (norm.running_var.double() + norm.eps).sqrt()
    return scale, norm.bias.double() - scale * norm.running_mean.double()


def batch_norm(norm: nn.BatchNorm2d) -> Kernel:
    """BatchNorm as a 1x1 convolution, which `compose` folds into the layer on either side."""
    return affine(*scale_and_shift(norm))


def add(*branches: Kernel) -> Kernel:
    """Parallel branches sum to one kernel, once each is centred in the largest (RepVGG)."""
    size = max(branch.weight.shape[-1] for branch in branches)
    weights = [F.pad(w, [(size - w.shape[-1]) // 2] * 4) for w, _ in branches]
    return Kernel(torch.stack(weights).sum(0), torch.stack([b for _, b in branches]).sum(0))


def compose(first: Kernel, second: Kernel) -> Kernel:
    """`second(first(x))` as one kernel of side k1 + k2 - 1, with the stride of `second`.

    `first` must have stride 1. Padding between the two is exact only where `first` is 1x1 and the
    padding copies pixels (reflect or replicate).
    """
    weight = F.conv_transpose2d(second.weight, first.weight)
    return Kernel(weight, second.weight.sum((2, 3)) @ first.bias + second.bias)


def polyphase(full: Kernel) -> Kernel:
    """A k x k convolution as a (k+1) x (k+1) one of stride 2, followed by a pixel shuffle.

    Each of the four positions in a 2x2 cell gets a shifted copy of the kernel. Three output
    channels become twelve, which fills SIMD lanes and tensor cores that three leave idle.
    """
    copies = [F.pad(full.weight, (dx, 1 - dx, dy, 1 - dy)) for dy in (0, 1) for dx in (0, 1)]
    return Kernel(torch.stack(copies, 1).flatten(0, 1), full.bias.repeat_interleave(4))
