"""What every network has in common."""

import copy
from typing import ClassVar

import torch
from torch import Tensor, nn


class Network(nn.Module):
    """A training form: RGB (N, 3, H, W) in [0, 1] to the same, unclamped."""

    name: str
    multiple: ClassVar[int] = 1  # sides must divide by this
    min_side: ClassVar[int] = 1
    widest: ClassVar[int]  # elements a pixel in the fused form's largest tensor
    max_pixels: ClassVar[int] = 3840 * 2160  # the largest frame that a CPU runs whole within 3 GB
    bf16: ClassVar[bool] = True  # whether a CPU may run it in BF16, where export finds that close
    thumbnail: ClassVar[tuple[int, int] | None] = None  # set where the network reads only that

    def fuse(self) -> nn.Module:
        """Return the inference form as a new FP32 module on the CPU. `self` is left alone."""
        with torch.no_grad():
            return copy.deepcopy(self).cpu().float().eval().fold().eval().requires_grad_(False)

    def fold(self) -> nn.Module:
        """Return the inference form as a view: it shares layers and gradients with `self`."""
        raise NotImplementedError

    def start_as_identity(self) -> None:
        """Zero the output layer, so that training starts from the untouched picture."""
        for parameter in self.output_layer.parameters():
            nn.init.zeros_(parameter)

    def stored_key(self, key: str) -> str:
        """Return the name that a tensor has in the checkpoints that users bring."""
        return key

    @property
    def output_layer(self) -> nn.Module:
        raise NotImplementedError


def global_mean(x: Tensor) -> Tensor:
    return x.mean((2, 3), keepdim=True)


def fold_blocks(module: nn.Module) -> nn.Module:
    """Return a shallow copy, with each layer that has a `fold` method replaced by its result."""
    folded = copy.copy(module)
    folded._modules = {
        name: child.fold() if hasattr(child, "fold") else fold_blocks(child)  # type: ignore[operator]
        for name, child in module.named_children()
    }
    return folded
