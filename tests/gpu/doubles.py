"""Stand-ins for CUDA and TensorRT. They check our calls and their order, and nothing about a GPU.

Every call must fit the real binding's signature. Streams are as lazy as CUDA allows: queued work
runs only when something waits for it, so a missing wait gives a wrong frame.
"""

import ctypes
import inspect
import itertools
import math
import threading
from collections import Counter, defaultdict, deque
from types import SimpleNamespace

import numpy as np
import tensorrt_rtx
from cuda.bindings import runtime

from dehaze_sdk.spec import INPUT, OUTPUT


def memory(address, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


class FakeCuda:
    def __init__(self):
        self.integrated = 0
        self.failing = None
        self.calls = Counter()
        self.live = {}  # every handle and buffer not yet released
        self._handles = itertools.count(100)
        self._queues = defaultdict(deque)
        self._queued, self._done = Counter(), Counter()
        self._events, self._capturing = {}, {}
        self._lock = threading.RLock()

    def __getattr__(self, name):
        real = getattr(runtime, name)
        if not inspect.isroutine(real):
            return real

        def call(*args):
            inspect.signature(real).bind(*args)
            with self._lock:
                self.calls[name] += 1
                if name == self.failing:
                    return runtime.cudaError_t.cudaErrorUnknown, None
                value = getattr(type(self), f"_{name[4:]}")(self, *args)
            return runtime.cudaError_t.cudaSuccess, *([] if value is None else [value])

        return call

    def queue(self, stream, work):
        if stream in self._capturing:
            self._capturing[stream].append(work)
        else:
            self._queues[stream].append(work)
            self._queued[stream] += 1

    def _drain(self, stream, count):
        while self._done[stream] < count:
            self._queues[stream].popleft()()
            self._done[stream] += 1

    def _create(self, *_, content=None):
        handle = next(self._handles)
        self.live[handle] = content
        return handle

    def _release(self, handle):
        del self.live[handle]

    def _Malloc(self, size, *_):
        buffer = np.zeros(size, np.uint8)
        self.live[buffer.ctypes.data] = buffer
        return buffer.ctypes.data

    _HostAlloc = _Malloc
    _StreamCreateWithFlags = _EventCreate = _create
    _Free = _FreeHost = _StreamDestroy = _EventDestroy = _GraphDestroy = _GraphExecDestroy = (
        _release
    )

    def _SetDevice(self, index):
        assert index == 0

    def _GetLastError(self):
        pass

    def _DeviceGetAttribute(self, attribute, _):
        return self.integrated if attribute.name == "cudaDevAttrIntegrated" else 8

    def _GetDeviceProperties(self, _):
        return SimpleNamespace(name=b"Double\0")

    def _HostGetDevicePointer(self, address, _):
        return address

    def _MemcpyAsync(self, target, source, size, kind, stream):
        self._Memcpy2DAsync(target, size, source, size, size, 1, kind, stream)

    def _Memcpy2DAsync(self, target, target_pitch, source, source_pitch, width, rows, _, stream):
        def rows_of(address, pitch):
            flat = memory(address, pitch * (rows - 1) + width)
            return np.lib.stride_tricks.as_strided(flat, (rows, width), (pitch, 1))

        self.queue(
            stream, lambda: np.copyto(rows_of(target, target_pitch), rows_of(source, source_pitch))
        )

    def _StreamSynchronize(self, stream):
        assert stream not in self._capturing
        self._drain(stream, self._queued[stream])

    def _EventRecord(self, event, stream):
        self.queue(stream, lambda: None)
        self._events[event] = stream, self._queued[stream]

    def _StreamWaitEvent(self, stream, event, _):
        point = self._events[event]
        self.queue(stream, lambda: self._drain(*point))

    def _EventElapsedTime(self, *events):
        assert all(self._done[stream] >= count for stream, count in map(self._events.get, events))
        return 1.0

    def _StreamBeginCapture(self, stream, _):
        self._capturing[stream] = []

    def _StreamEndCapture(self, stream):
        return self._create(content=self._capturing.pop(stream))

    def _GraphInstantiate(self, graph, _):
        return self._create(content=self.live[graph])

    def _GraphLaunch(self, executable, stream):
        for work in self.live[executable]:
            self.queue(stream, work)


def like(real):
    """Hold a class's methods to the names and parameters in the real bindings' docstrings."""

    def check(double):
        for name, method in vars(double).items():
            if not name.startswith("_"):
                heading = getattr(real, name).__doc__
                assert all(f"{p}:" in heading for p in inspect.signature(method).parameters), name
        return double

    return check


def fake_tensorrt(cuda, network):
    """A module whose plans run `network`, a function of one frame. Plan b"bad..." does not load."""

    @like(tensorrt_rtx.IExecutionContext)
    class Context:
        def __init__(self):
            self._addresses, self._profile = {}, 0

        def set_optimization_profile_async(self, profile_index, stream_handle):
            self._profile = profile_index
            return True

        def set_input_shape(self, name, shape):
            self._shape = shape
            return name == INPUT and self._profile == (shape[0] > 1)

        def set_tensor_address(self, name, memory):
            self._addresses[name] = memory
            return True

        def execute_async_v3(self, stream_handle):
            source, target = (
                memory(self._addresses[name], math.prod(self._shape)).reshape(self._shape)
                for name in (INPUT, OUTPUT)
            )
            cuda.queue(stream_handle, lambda: np.copyto(target, [network(f) for f in source]))
            return True

    @like(tensorrt_rtx.ICudaEngine)
    class Engine:
        def create_execution_context(self):
            return Context()

    @like(tensorrt_rtx.Runtime)
    class Runtime:
        def __init__(self, logger):
            self._logger = logger

        def deserialize_cuda_engine(self, serialized_engine):
            if not serialized_engine.startswith(b"bad"):
                return Engine()
            return self._logger.log(
                tensorrt_rtx.ILogger.Severity.ERROR, "version tag does not match"
            )

    members = {"Runtime": Runtime, "ILogger": tensorrt_rtx.ILogger, "__version__": "10.3.0"}
    return type("tensorrt", (), members)


class FakeDeviceArray:
    def __init__(self, array, stream=None):
        self.shape, self._array = array.shape, array
        self.__cuda_array_interface__ = array.__array_interface__ | {"stream": stream}


class FakeDlpackArray:
    def __init__(self, array):
        self._array = array

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        return self._array.__dlpack__()
