"""A .pt2 package from AOTInductor. It holds native code, which loading runs."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from dehaze_sdk.artefact import Artefact
from dehaze_sdk.backends import cuda
from dehaze_sdk.backends.base import HostBackend
from dehaze_sdk.backends.gpu import GpuBackend, Shape
from dehaze_sdk.errors import DehazeError, last_line, require


def _load(artefact: Artefact, index: int = -1) -> Any:
    torch = require("torch", "export")
    if artefact.spec.built_with.split()[1].split(".")[:2] != torch.__version__.split(".")[:2]:
        raise DehazeError(
            f"{artefact.path} was compiled with {artefact.spec.built_with}, and this is torch "
            f"{torch.__version__}. Install that version, or export again with --format pt2."
        )
    try:
        # A package that manages its own threads cannot be captured in a CUDA graph.
        return require("torch._inductor", "export").aoti_load_package(
            str(artefact.path), run_single_threaded=True, device_index=index
        )
    except (RuntimeError, AssertionError) as error:
        raise artefact.damaged(last_line(error)) from error


class AotiCpuBackend(HostBackend):
    name = "aoti"
    device = "cpu"

    def __init__(self, artefact: Artefact) -> None:
        super().__init__(artefact.spec)
        self.precision = self.spec.precision
        self._model = _load(artefact)
        self._torch = require("torch", "export")

    def _execute(self, tensor: np.ndarray) -> np.ndarray:
        return self._model(self._torch.tensor(tensor)).numpy()

    def close(self) -> None:
        self._model = None


class AotiCudaBackend(GpuBackend):
    name = "aoti"

    def __init__(self, artefact: Artefact, index: int) -> None:
        cuda.require_gpu(index, str(artefact.path))
        super().__init__(artefact.spec, index)
        self.precision = self.spec.precision
        self._model = _load(artefact, index)
        self._torch = require("torch", "export")
        self._torch_stream = self._torch.cuda.ExternalStream(self.stream, self.device)

    def _tensor(self, address: int, shape: Shape) -> Any:
        interface = {"version": 2, "shape": shape, "typestr": "|u1", "data": (address, False)}
        memory = SimpleNamespace(__cuda_array_interface__=interface)
        return self._torch.as_tensor(memory, device=self.device)

    def _record(self, shape: Shape) -> Callable[[], None]:
        """torch does the capture, because its allocator has to reserve the graph's memory."""
        cuda_module, stream = self._torch.cuda, self._torch_stream
        source, target = self._tensor(self.source, shape), self._tensor(self.target, shape)
        with cuda_module.stream(stream):
            self._model(source)  # loads kernels and picks algorithms, which cannot be captured
        stream.synchronize()
        graph = cuda_module.CUDAGraph()
        with cuda_module.graph(graph, stream=stream, capture_error_mode="relaxed"):
            target.copy_(self._model(source))

        def launch() -> None:
            with cuda_module.stream(stream):
                graph.replay()

        return launch

    def close(self) -> None:
        super().close()
        self._model = None
