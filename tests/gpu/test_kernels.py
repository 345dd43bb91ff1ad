"""The kernels' arithmetic under Triton's interpreter, and their compilation for real GPUs."""

import pytest

from support import environment, python, randomised

triton = pytest.importorskip("triton")


def check_against_the_fused_module(name, device):
    import torch

    from dehaze_export import kernels

    network = randomised(name)
    dtype = torch.float32 if device == "cpu" else torch.float16
    fused, ours = network.fuse().to(device), kernels.install(network.fuse().to(device, dtype))
    # The least frame, a batch, and frames that end partway through a second strip and band.
    cases = [("", (1, 3, 4, 4)), ("", (2, 3, 10, 134)), ("", (1, 3, 66, 10))]
    if name != "rranet":
        cases = [("stages.0", (2, 24, 14, 23)), ("stages.1", (1, 48, 10, 11))]
        cases.append(("stages.2.0", (1, 96, 10, 10)))
    for part, shape in cases:
        x = torch.randn(shape, device=device)
        expected, result = fused.get_submodule(part)(x), ours.get_submodule(part)(x.to(dtype))
        tolerance = 1e-4 if device == "cpu" else 1e-2
        torch.testing.assert_close(result.float(), expected, atol=tolerance, rtol=tolerance)
    print(len(cases))


@pytest.mark.parametrize("name", ["rranet", "mixdehazenet-t"])
def test_interpreted(name):
    script = (
        f"import sys; sys.path += {[__file__.rsplit('/', n)[0] for n in (1, 2)]}\n"
        f"import test_kernels; test_kernels.check_against_the_fused_module({name!r}, 'cpu')"
    )
    assert int(python("-c", script, env=environment(TRITON_INTERPRET="1"))) == 3


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["rranet", "mixdehazenet-t"])
def test_on_a_gpu(name):
    check_against_the_fused_module(name, "cuda")


@pytest.mark.parametrize("name", ["rranet", "mixdehazenet-t"])
def test_modules_with_kernels_trace_for_export(name):
    from dehaze_export import kernels
    from dehaze_export.formats import aoti
    from dehaze_export.framing import Framed

    framed = Framed(randomised(name))
    framed.fused = kernels.install(framed.fused)
    targets = {str(node.target) for node in aoti.capture(framed, (160, 120)).graph.nodes}
    assert any(target.startswith("dehaze.") for target in targets)


def launches(name, monkeypatch):
    """Each kernel of a network in FP16, with its arguments as a launch passes them."""
    import torch

    from dehaze_export import kernels

    found = {}

    def record(kernel, *arguments, grid, warmup, **options):
        constants = {p.name: arguments[p.num] for p in kernel.params if p.is_constexpr}
        signature = {
            p.name: "constexpr" if p.is_constexpr else mangle_type(argument)
            for p, argument in zip(kernel.params, arguments, strict=True)
        }
        aligned = {
            (i,): [["tt.divisibility", 16]] for i, a in enumerate(arguments) if torch.is_tensor(a)
        }
        source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
        found[kernel.__name__] = max(
            found.get(kernel.__name__, (0,)),
            (sum(constants.values()), source, options),
            key=lambda launch: launch[0],
        )

    mangle_type = triton.runtime.jit.mangle_type
    monkeypatch.setattr(triton.JITFunction, "run", record)
    kernels.install(randomised(name).fuse().half())(torch.zeros(1, 3, 40, 40).half())
    return {name: launch[1:] for name, launch in found.items()}


@pytest.mark.parametrize("architecture", [80, 86, 87, 90])
@pytest.mark.parametrize("name", ["rranet", "mixdehazenet-t"])
def test_the_largest_form_of_each_kernel_compiles(name, architecture, monkeypatch):
    from triton.backends.compiler import GPUTarget

    found = launches(name, monkeypatch)
    assert len(found) == 3
    for kernel, (source, options) in found.items():
        compiled = triton.compile(source, GPUTarget("cuda", architecture, 32), options)
        assert compiled.asm["cubin"]
        assert ("mma" in compiled.asm["ptx"]) == (kernel != "dilated_kernel")  # tensor cores
        assert compiled.metadata.shared <= 99 * 1024, kernel  # the least that an Ampere GPU has
