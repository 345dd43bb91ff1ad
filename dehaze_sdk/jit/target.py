"""The CPU that kernels are compiled for, and the precision that they work in."""

import functools
import os
import platform
from dataclasses import dataclass

from dehaze_sdk.jit.fields import Unsupported


@dataclass(frozen=True)
class Target:
    features: tuple[str, ...]
    precision: str = "fp32"

    @property
    def wide(self) -> bool:
        return "avx512bw" in self.features

    @property
    def spots(self) -> int:
        """Vectors that are worked out together. In AVX2 each takes two of only 16 registers."""
        return 4 if self.wide else 1

    @property
    def group(self) -> int:
        """Channels that are worked out together. Their sums at every spot stay in registers."""
        return 4 if self.wide else 6

    @property
    def has_short_products(self) -> bool:
        """Whether it multiplies pairs of BF16 or INT16, and fours of INT8, in one instruction."""
        return {"avx512bf16", "avx512vnni"} <= set(self.features)

    @property
    def has_int16(self) -> bool:
        """The kernels that keep FP32 tensors and multiply in INT16 are written for AVX2."""
        return not self.wide

    @property
    def has_amx(self) -> bool:
        return "amx-bf16" in self.features


@functools.cache
def host() -> Target:
    """oneDNN's variable caps these kernels too, so that one setting holds for every CPU backend."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise Unsupported("this is not Linux on x86-64")
    from llvmlite import binding

    features = tuple(sorted(name for name, on in binding.get_host_cpu_features().items() if on))
    if not {"avx2", "fma"} <= set(features):
        raise Unsupported("this CPU lacks AVX2")
    if os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith("AVX2"):
        return Target(("avx2", "fma"))
    return Target(features)
