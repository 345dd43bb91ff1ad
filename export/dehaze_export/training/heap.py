"""Keeping one training step's memory for the next."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_LARGEST_BLOCK = 32 << 20  # as far as glibc raises its own threshold
_NEVER = -1


@contextmanager
def reused() -> Iterator[None]:
    """glibc returns a step's freed tensors to the system, which must map and zero them again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK)
    libc.mallopt(_M_TRIM_THRESHOLD, _NEVER)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_BLOCK)  # the ratio that glibc keeps
        libc.malloc_trim(0)
