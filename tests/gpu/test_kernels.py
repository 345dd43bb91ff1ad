"""The kernels' arithmetic under Triton's interpreter, and their compilation for real GPUs."""

import pytest

from support import environment, python, randomised

triton = pytest.importorskip("triton")


def check_against_the_fused_module(name, device):
    import torch

    from dehaze_export import kernels

    network = randomised(name)
    fused = network.fuse().to(device)
    # Odd, narrower than a tile and not a whole number of tiles, in a batch.
    parts = {"rranet": {"blocks": (2, 64, 7, 19)}}.get(
        name, {"stages.0": (2, 24, 11, 13), "stages.1": (1, 48, 10, 11)}
    )
    for variant, install in kernels.variants(fused).items():
        changed = network.fuse().to(device)
        install(changed)
        for part, shape in parts.items():
            x = torch.randn(shape, device=device)
            expected, result = (module.get_submodule(part)(x) for module in (fused, changed))
            tolerance = 1e-4 if device == "cpu" else 2e-2  # a GPU multiplies in TF32
            torch.testing.assert_close(result, expected, atol=tolerance, rtol=tolerance)
        print(variant)


@pytest.mark.parametrize("name", ["rranet", "mixdehazenet-t"])
def test_interpreted(name):
    script = (
        f"import sys; sys.path += {[__file__.rsplit('/', n)[0] for n in (1, 2)]}\n"
        f"import test_kernels; test_kernels.check_against_the_fused_module({name!r}, 'cpu')"
    )
    assert len(python("-c", script, env=environment(TRITON_INTERPRET="1")).split()) == 2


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
    [*kernels.variants(framed.fused).values()][-1](framed.fused)
    targets = {str(node.target) for node in aoti.capture(framed, (160, 120)).graph.nodes}
    assert any(target.startswith("dehaze.") for target in targets)


@pytest.mark.parametrize("architecture", [80, 87, 90])
@pytest.mark.parametrize("name", ["gated_conv", "dilated", "mlp"])
def test_compiles(name, architecture):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from dehaze_export.kernels import mix, rep

    sizes = {"BLOCK": mix.BLOCK, "CHUNK": mix.CHUNK}
    kernel, in_fp32, constants = {
        "gated_conv": (
            rep.gated_conv_kernel,
            ("spatial_ptr", "sums_ptr"),
            {"C": 64, "FOLD": True, "SLOPE": 0.01, "BLOCK": rep.BLOCK},
        ),
        "dilated": (mix.dilated_kernel, ("weight_ptr", "bias_ptr"), {"C": 24, "STEP": 3, **sizes}),
        "mlp": (mix.mlp_kernel, ("b1_ptr", "b2_ptr"), {"K": 296, "C": 96, "LANES": 128, **sizes}),
    }[name]
    signature = {arg: "*fp16" if arg.endswith("_ptr") else "i32" for arg in kernel.arg_names}
    signature |= dict.fromkeys(in_fp32, "*fp32") | dict.fromkeys(constants, "constexpr")
    aligned = {
        (i,): [["tt.divisibility", 16]] for i, kind in enumerate(signature.values()) if "*" in kind
    }
    source = ASTSource(kernel, signature, constants, aligned)
    options = {"num_stages": mix.STAGES} if name == "mlp" else {}
    compiled = triton.compile(source, GPUTarget("cuda", architecture, 32), options)
    assert compiled.asm["cubin"]
    assert ("mma" in compiled.asm["ptx"]) == (name != "dilated")  # tensor cores
    assert compiled.metadata.shared <= 99 * 1024  # the least that an Ampere GPU has
