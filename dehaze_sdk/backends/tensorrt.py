"""TensorRT 10.3 and later, and TensorRT-RTX."""

import functools
import weakref
from collections.abc import Callable
from contextlib import suppress

from dehaze_sdk.artefact import Artefact
from dehaze_sdk.backends import cuda
from dehaze_sdk.backends.gpu import GpuBackend, Shape
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.plans import library
from dehaze_sdk.spec import INPUT, OUTPUT


class TensorRtBackend(GpuBackend):
    name = "tensorrt"

    def __init__(self, artefact: Artefact, index: int) -> None:
        cuda.require_gpu(index, str(artefact.path))  # with no driver, a Runtime can crash Python
        trt = library.load(artefact.spec.built_with.partition(" ")[0])
        super().__init__(artefact.spec, index)
        self.precision = self.spec.precision
        self._log = library.logger(trt)
        self._runtime = trt.Runtime(self._log)
        self._engine = self._runtime.deserialize_cuda_engine(artefact.data)
        if self._engine is None:
            raise DehazeError(
                f"{artefact.path} does not load ({self._log.take()}). It was built with "
                f"{self.spec.built_with}; this is {library.version(trt)} on "
                f"{self.cuda.describe()}. A plan must be whole, and built for its TensorRT "
                f"and GPU. Build it here: dehaze-export --onnx {self.spec.model}.onnx"
            )
        self._context = self._engine.create_execution_context()
        self._check(self._context is not None, "create a context")
        self._profile = 0

    def _check(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise DehazeError(
                f"TensorRT could not {action} ({self._log.take()}). "
                "If the GPU is short of memory, export with a smaller --max-size."
            )

    def _enqueue(self) -> None:
        self._check(self._context.execute_async_v3(self.stream), "run the plan")

    def _record(self, shape: Shape) -> Callable[[], None]:
        context, profile = self._context, int(shape[0] > 1)
        if profile != self._profile:
            self._check(
                context.set_optimization_profile_async(profile, self.stream), "switch profile"
            )
            self._profile = profile
        self._check(context.set_input_shape(INPUT, shape), f"take shape {shape}")
        self._check(context.set_tensor_address(INPUT, self.source), "bind the input")
        self._check(context.set_tensor_address(OUTPUT, self.target), "bind the output")
        self._enqueue()  # the first run of a shape does work that cannot be captured
        self.cuda.StreamSynchronize(self.stream)
        with suppress(DehazeError):  # a plan that cannot be captured runs all the same
            return self._capture()
        self.cuda.api.cudaGetLastError()  # clears the failure
        return self._enqueue

    def _capture(self) -> Callable[[], None]:
        device = self.cuda
        # Relaxed, because the garbage collector may free device memory in the middle of this.
        mode = device.api.cudaStreamCaptureMode.cudaStreamCaptureModeRelaxed
        device.StreamBeginCapture(self.stream, mode)
        try:
            self._enqueue()
        finally:
            graph = device.StreamEndCapture(self.stream)
        try:
            executable = device.GraphInstantiate(graph, 0)
        finally:
            device.GraphDestroy(graph)
        launch = functools.partial(device.GraphLaunch, executable, self.stream)
        weakref.finalize(launch, device.GraphExecDestroy, executable).atexit = False
        return launch

    def close(self) -> None:
        super().close()
        self._context = self._engine = self._runtime = None  # in this order
