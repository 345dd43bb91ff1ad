"""Turning a plan into a function that can be called, through a cache of machine code on disk."""

import ctypes
import functools
import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import cache_folder, read_bytes, write_atomic
from dehaze_sdk.jit import kernel
from dehaze_sdk.jit.plan import Plan
from dehaze_sdk.jit.target import Target

Function = Callable[[int, int], int]  # it runs without the interpreter's lock
_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
_loaded: dict[str, Function] = {}
_lock = threading.Lock()


def compiled(plan: Plan) -> Function:
    name = "kernel_" + hashlib.sha256(_version() + plan.signature().encode()).hexdigest()[:32]
    with _lock:
        if name not in _loaded:
            engine = binding.create_mcjit_compiler(
                binding.parse_assembly(""), _machine(plan.target)
            )
            engine.add_object_file(binding.ObjectFileRef.from_data(_machine_code(plan, name)))
            engine.finalize_object()
            function: Any = _PROTOTYPE(engine.get_function_address(name))
            function.engine = engine  # it owns the code, which must last while a thread can call it
            _loaded[name] = function
        return _loaded[name]


@functools.cache
def _version() -> bytes:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join([llvmlite.__version__.encode(), *sources])).digest()


def _machine(target: Target) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = ",".join(f"+{name}" for name in target.features)
    # The CPU is not named, since a virtual machine can hide features that its name implies.
    return binding.Target.from_default_triple().create_target_machine(
        cpu="x86-64", features=features, opt=2, jit=True
    )


def _machine_code(plan: Plan, name: str) -> bytes:
    """An entry ends with its own hash, since running a damaged one would kill the process."""
    with suppress(DehazeError):
        entry = read_bytes(cache_folder() / "kernels" / name)
        if hashlib.sha256(entry[:-32]).digest() == entry[-32:]:
            return entry[:-32]
    module = binding.parse_assembly(kernel.write(plan, name))
    module.verify()
    code: bytes = _machine(plan.target).emit_object(module)
    with suppress(DehazeError):  # with nowhere to cache, each process compiles for itself
        write_atomic(cache_folder() / "kernels" / name, code + hashlib.sha256(code).digest())
    return code
