"""Building an ONNX file's plan once for each TensorRT version and GPU."""

import hashlib
from contextlib import suppress

import numpy as np
from filelock import FileLock

from dehaze_sdk import __version__, probes
from dehaze_sdk.artefact import Artefact
from dehaze_sdk.backends import cuda
from dehaze_sdk.backends.tensorrt import TensorRtBackend
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import cache_folder, write_atomic
from dehaze_sdk.plans import builder, library
from dehaze_sdk.spec import Spec


def open_cached(onnx: Artefact, index: int, precision: str) -> TensorRtBackend:
    cuda.require_gpu(index, "TensorRT")
    options = builder.BuildOptions(precision=None if precision == "auto" else precision)
    conditions = (
        __version__,
        library.version(library.load()),
        cuda.Cuda(index).describe(),
        builder.choose_precision(onnx.spec, options.precision),
    )
    key = hashlib.sha256(onnx.data + repr(conditions).encode()).hexdigest()[:24]
    path = cache_folder() / f"{key}.plan"
    with FileLock(path.with_suffix(".lock")):  # the system frees it if its holder is killed
        with suppress(DehazeError):  # an entry that is missing, stale or wrong is built again
            return _open_checked(Artefact.open(path), index)
        data = builder.build(onnx, options)
        backend = _open_checked(Artefact(path, "plan", Spec.find(data, path), data), index)
        write_atomic(path, data)
        return backend


def _open_checked(plan: Artefact, index: int) -> TensorRtBackend:
    backend = TensorRtBackend(plan, index)

    def run(frame: np.ndarray) -> np.ndarray:
        backend.infer(frame[None], frame[None])
        return frame

    try:
        probes.check_reference(run, plan.spec, "The TensorRT plan")
    except DehazeError:
        backend.close()
        raise
    return backend
