"""Running a network as a CPU with BF16 would, on one without it."""

import copy

from torch import Tensor, nn

from dehaze_export.framing import Framed
from dehaze_sdk.probes import Run


def _rounded(x: Tensor) -> Tensor:
    return x.bfloat16().float()


def runner(framed: Framed) -> Run:
    """Each convolution reads and writes BF16, and adds up in FP32."""
    twin = copy.deepcopy(framed)
    for layer in twin.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = _rounded(layer.weight.data)
            layer.register_forward_pre_hook(lambda _, inputs: _rounded(inputs[0]))
            layer.register_forward_hook(lambda _, __, output: _rounded(output))
    return twin.run
