"""Losses on RGB batches in [0, 1]."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dehaze_export.training.features import ResNetStages


def rmse(result: Tensor, truth: Tensor) -> Tensor:
    """Each image's own RMS error, so that the small errors on a clear frame still count."""
    return ((result - truth).square().mean((1, 2, 3)) + 1e-6).sqrt().mean()


def _block_means(x: Tensor, n: int) -> Tensor:
    x = x[..., : x.shape[2] // n * n, : x.shape[3] // n * n]
    return x.unflatten(2, (-1, n)).sum(3).unflatten(3, (-1, n)).sum(4) / n**2


def ssim(result: Tensor, truth: Tensor, n: int = 8) -> Tensor:
    """1 - SSIM over n x n blocks that do not overlap: far cheaper than a sliding window."""
    blocks = partial(_block_means, n=n)
    a, b = blocks(result), blocks(truth)
    variances = blocks(result.square()) + blocks(truth.square()) - a * a - b * b
    covariance = blocks(result * truth) - a * b
    luminance = (2 * a * b + 0.01**2) / (a * a + b * b + 0.01**2)
    return 1 - (luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)).mean()


def mottle(result: Tensor, truth: Tensor) -> Tensor:
    """How much the error varies within 16x16 blocks whose truth is flat.

    A few levels of blotch in a sky are plain to see, yet barely move the RMS error or SSIM.
    """

    def variance(x: Tensor) -> Tensor:
        return (_block_means(x.square(), 16) - _block_means(x, 16).square()).mean(1).clamp_min(0)

    flat = 1 / (1 + variance(truth) / (3 / 255) ** 2)
    return (flat * (variance(result - truth) + 1e-6).sqrt()).mean()


def laplace(result: Tensor, truth: Tensor) -> Tensor:
    """RRA-Net's equation 9. The pyramid is linear, so one of the difference is enough."""
    taps = result.new_tensor([1, 4, 6, 4, 1]) / 16
    gaussian = torch.outer(taps, taps).expand(3, 1, 5, 5)
    level, total = result - truth, result.new_zeros(())
    for _ in range(3):
        coarse = F.conv2d(F.pad(level, (2, 2, 2, 2), mode="reflect"), gaussian, stride=2, groups=3)
        band = level - F.interpolate(coarse, level.shape[2:], mode="bilinear")
        level, total = coarse, total + band.square().mean()
    return total


def attenuation(result: Tensor, truth: Tensor) -> Tensor:
    """RRA-Net's equation 11: squared errors of HSV saturation and, at half weight, of value."""

    def saturation(x: Tensor) -> Tensor:
        x = x.clamp(0, 1)
        return (x.amax(1) - x.amin(1)) / x.amax(1).clamp_min(1 / 255)

    value_error = F.mse_loss(result.amax(1), truth.amax(1))
    return F.mse_loss(saturation(result), saturation(truth)) + 0.5 * value_error


class Contrastive(nn.Module):
    """MixDehazeNet's equation 8: near the truth and far from the input, in a ResNet's features.

    The paper's layers 11, 35, 143 and 152 are the ends of ResNet-152's four stages.
    """

    WEIGHTS = (1 / 16, 1 / 8, 1 / 4, 1)

    def __init__(self, features: nn.Module) -> None:
        super().__init__()
        self.features = features.eval().requires_grad_(False)

    def forward(self, result: Tensor, truth: Tensor, hazy: Tensor) -> Tensor:
        mean = result.new_tensor([0.485, 0.456, 0.406])[:, None, None]
        deviation = result.new_tensor([0.229, 0.224, 0.225])[:, None, None]
        stages = [self.features((x - mean) / deviation) for x in (result, truth, hazy)]
        ratios = [
            weight * F.l1_loss(ours, good) / (F.l1_loss(ours, bad) + 1e-7)
            for weight, ours, good, bad in zip(self.WEIGHTS, *stages, strict=True)
        ]
        return torch.stack(ratios).sum()


_PAIRWISE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "l1": F.l1_loss,
    "rmse": rmse,
    "ssim": ssim,
    "fine ssim": partial(ssim, n=4),
    "mottle": mottle,
    "laplace": laplace,
    "attenuation": attenuation,
}


class Objective(nn.Module):
    """The weighted sum of a recipe's losses."""

    def __init__(self, weights: dict[str, float], features: str) -> None:
        super().__init__()
        self.weights = weights
        if "contrastive" in weights:
            self.contrastive = Contrastive(ResNetStages(features))

    def forward(self, result: Tensor, truth: Tensor, hazy: Tensor) -> Tensor:
        terms = [
            weight * _PAIRWISE[name](result, truth)
            if name in _PAIRWISE
            else weight * self.contrastive(result, truth, hazy)
            for name, weight in self.weights.items()
        ]
        return torch.stack(terms).sum()
