"""Faster gradients on a CPU for the operations that torch 2.13 runs slowly."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class _Depthwise(torch.autograd.Function):
    """An unpadded depthwise convolution whose gradients are forward convolutions."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.dilation, ctx.has_bias = dilation, bias is not None
        return F.conv2d(x, weight, bias, dilation=dilation, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (grad,) = ctx.saved_tensors, grads
        grad = grad.contiguous(memory_format=torch.channels_last)
        groups, margin = len(weight), ctx.dilation * (weight.shape[-1] - 1)
        padded = F.pad(grad, [margin] * 4)
        by_input = F.conv2d(padded, weight.flip(2, 3), dilation=ctx.dilation, groups=groups)
        by_weight = torch.stack(
            [
                F.conv2d(x[i : i + 1], grad[i, :, None], stride=ctx.dilation, groups=groups)
                for i in range(len(x))
            ]
        ).sum(0)
        by_bias = grad.sum((0, 2, 3)) if ctx.has_bias else None
        return by_input, by_weight.transpose(0, 1), by_bias, None


class _ChannelMax(torch.autograd.Function):
    """torch marks the largest channels in booleans, and counts them in 64-bit integers."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        largest = x.amax(1, keepdim=True)
        ctx.save_for_backward(x, largest)
        return largest

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        (x, largest), (grad,) = ctx.saved_tensors, grads
        marks = torch.eq(x, largest, out=torch.empty_like(x))
        return marks.mul_(grad / marks.sum(1, keepdim=True))


class _Reflect(torch.autograd.Function):
    """Padding by one margin on every side, which stays channels last and in its input's type."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, margin: int) -> Tensor:
        ctx.margin = margin
        shape = (*x.shape[:2], *(side + 2 * margin for side in x.shape[2:]))
        padded = torch.empty(shape, dtype=x.dtype, memory_format=torch.channels_last)
        padded[..., margin:-margin, margin:-margin] = x
        for border, source, axis in _mirrors(padded, margin):
            border.copy_(source.flip(axis))
        return padded

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        grad, margin = grads[0].clone(memory_format=torch.channels_last), ctx.margin
        for border, source, axis in _mirrors(grad, margin):
            source += border.flip(axis)
        return grad[..., margin:-margin, margin:-margin], None


def _mirrors(padded: Tensor, margin: int) -> Iterator[tuple[Tensor, Tensor, int]]:
    """Each border, the strip that it mirrors, and the axis across both."""
    for axis in (2, 3):
        for border, source in ((0, margin + 1), (-margin, -2 * margin - 1)):
            yield padded.narrow(axis, border, margin), padded.narrow(axis, source, margin), axis


def _resize_by_matrices(x: Tensor, size: tuple[int, int]) -> Tensor:
    rows, columns = (
        F.interpolate(torch.eye(old)[None], new, mode="linear")[0]
        for old, new in zip(x.shape[2:], size, strict=True)
    )
    with torch.autocast("cpu", enabled=False):
        return rows.T @ (x.float().contiguous() @ columns)


class FastCpuGradients(TorchFunctionMode):
    """Inside this context the results are the same, and the backward pass is quicker."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.conv2d and len(args) == 7:  # as nn.Conv2d calls it
            x, weight, bias, stride, padding, dilation, groups = args
            x = x.contiguous(memory_format=torch.channels_last)
            if torch.is_autocast_enabled("cpu"):
                x = x.to(torch.get_autocast_dtype("cpu"))
            if groups == len(weight) > 1 and stride == (1, 1) and padding == (0, 0):
                bias = None if bias is None else bias.to(x.dtype)
                return _Depthwise.apply(x, weight.to(x.dtype), bias, dilation[0])
            args = (x, *args[1:])
        elif func is F.interpolate and kwargs.get("size") and args[0].requires_grad:
            return _resize_by_matrices(args[0], kwargs["size"])
        elif func is Tensor.amax and args[1:] == (1,) and kwargs == {"keepdim": True}:
            return _ChannelMax.apply(args[0])
        elif func is F.pad and kwargs["mode"] == "reflect":
            x, margins = args
            if list(margins) == [margins[0]] * 4 and 0 < margins[0] < min(x.shape[2:]):
                return _Reflect.apply(x, margins[0])
        elif func is Tensor.mean and args[1:] == ((2, 3),):
            # The gradient of a mean comes channels first, and every later step pays to transpose.
            return args[0].sum((2, 3), **kwargs) / args[0][0, 0].numel()
        return func(*args, **kwargs)
