"""Reading other libraries' CUDA arrays, through `__cuda_array_interface__` or DLPack."""

import ctypes
import math
import sys
import weakref
from typing import Any, NamedTuple

from dehaze_sdk.backends.cuda import Cuda
from dehaze_sdk.errors import DehazeError

LEGACY_STREAM = 1  # cudaStreamLegacy, which both protocols use for "the default stream"
_DLPACK_CUDA = (2, 13)  # kDLCUDA, kDLCUDAManaged


class View(NamedTuple):
    address: int
    shape: tuple[int, int, int, int]  # N, H, W, 3
    pitch: int  # bytes from one row to the next
    owner: Any  # keeps the memory alive


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_on_device(array: Any) -> bool:
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in _DLPACK_CUDA
    return hasattr(array, "__cuda_array_interface__")


def _is_torch(array: Any) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def stream_of(array: Any, given: Any) -> int:
    """Return the caller's stream: the one given, else the one that the array's library is using."""
    if given is None and _is_torch(array):  # torch's interface names no stream
        given = sys.modules["torch"].cuda.current_stream(array.device)
    if given is None:
        given = getattr(array, "__cuda_array_interface__", {}).get("stream")
    for name in ("cuda_stream", "ptr", "handle"):  # torch, CuPy, pycuda
        given = getattr(given, name, given)
    return int(given or 0) or LEGACY_STREAM


def view(array: Any, stream: int) -> View:
    if hasattr(array, "__cuda_array_interface__"):
        found = array.__cuda_array_interface__
        address, shape, strides = found["data"][0], tuple(found["shape"]), found.get("strides")
        is_uint8, owner = found["typestr"][1:] == "u1", array
    else:
        owner = array.__dlpack__(stream=stream)
        tensor = _DLTensor.from_address(_capsule_pointer(owner, b"dltensor"))
        address, shape = (tensor.data or 0) + tensor.byte_offset, tuple(tensor.shape[: tensor.ndim])
        strides = tensor.strides[: tensor.ndim] if tensor.strides else None
        is_uint8 = (tensor.code, tensor.bits) == (1, 8)
    if not is_uint8 or len(shape) not in (3, 4) or shape[-1] != 3:
        raise DehazeError(
            f"A CUDA frame must be uint8 (H, W, 3) or (N, H, W, 3); this one has shape {shape}"
            f"{'' if is_uint8 else ' and another dtype'}. Convert it first."
        )
    count, height, width, _ = (1, *shape)[-4:]
    pitch = strides[-3] if strides else 3 * width
    if strides and (
        tuple(strides[-2:]) != (3, 1)
        or pitch < 3 * width
        or (count > 1 and strides[0] != height * pitch)
    ):
        raise DehazeError("The CUDA frame's pixels are not packed in rows. Make it contiguous.")
    return View(int(address), (count, height, width, 3), pitch, owner)


class DeviceFrame:
    """The result for an array whose library we cannot allocate with. Any of them can wrap it."""

    def __init__(self, cuda: Cuda, shape: tuple[int, ...], stream: int) -> None:
        address = int(cuda.Malloc(math.prod(shape)))
        weakref.finalize(self, cuda.Free, address).atexit = False
        self.shape = shape
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": "|u1",
            "data": (address, False),
            "stream": stream,
        }


def empty_like(array: Any, source: View, cuda: Cuda, stream: int) -> Any:
    if _is_torch(array):
        return array.new_empty(array.shape)
    if type(array).__module__.partition(".")[0] in ("cupy", "pycuda"):
        return type(array)(array.shape, array.dtype)
    batched = len(getattr(array, "shape", ())) == 4 or source.shape[0] > 1
    return DeviceFrame(cuda, source.shape if batched else source.shape[1:], stream)
