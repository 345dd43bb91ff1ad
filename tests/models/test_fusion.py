import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from dehaze_export import fusion
from dehaze_export.framing import run_padded
from dehaze_export.models import NAMES, build
from support import randomised

seeds = st.integers(0, 2**16)
odd = st.sampled_from([1, 3, 5])
FAMILIES = ("rranet", "rranet-lite", "mixdehazenet-t")


def random_kernel(outputs, inputs, size):
    return fusion.Kernel(
        torch.randn(outputs, inputs, size, size).double(), torch.randn(outputs).double()
    )


@given(seeds, odd, odd, st.integers(1, 2))
def test_compose(seed, first_size, second_size, stride):
    torch.manual_seed(seed)
    first, second = random_kernel(4, 3, first_size), random_kernel(2, 4, second_size)
    x = torch.randn(1, 3, 13, 12).double()
    expected = F.conv2d(F.conv2d(x, *first), *second, stride)
    torch.testing.assert_close(F.conv2d(x, *fusion.compose(first, second), stride), expected)


@given(seeds, st.lists(odd, min_size=1, max_size=3))
def test_add(seed, sizes):
    torch.manual_seed(seed)
    branches = [random_kernel(3, 3, size) for size in sizes]
    x = torch.randn(1, 3, 5, 4).double()
    expected = x + sum(F.conv2d(x, *branch, padding="same") for branch in branches)
    merged = fusion.add(*branches, fusion.identity(branches[0]))
    torch.testing.assert_close(F.conv2d(x, *merged, padding="same"), expected)


@given(seeds, odd)
def test_polyphase(seed, size):
    torch.manual_seed(seed)
    full, x = random_kernel(3, 2, size), torch.randn(1, 2, 5 + size, 7 + size).double()
    shuffled = F.pixel_shuffle(F.conv2d(x, *fusion.polyphase(full), 2), 2)
    torch.testing.assert_close(shuffled, F.conv2d(x, *full))


@pytest.mark.parametrize("name", FAMILIES)
@settings(max_examples=6)
@given(seed=seeds, height=st.integers(0, 21), width=st.integers(0, 21))
def test_fused_equals_unfused_up_to_the_border(name, seed, height, width):
    network = randomised(name, seed)
    image = torch.rand(2, 3, network.min_side + height, network.min_side + width)
    with torch.no_grad():
        before, after = (run_padded(m, image, network.multiple) for m in (network, network.fuse()))
    assert after.shape == image.shape
    assert (after - before).abs().max() < 1e-4
    assert (before - image).abs().max() > 0.01


@pytest.mark.parametrize("name", FAMILIES)
def test_fusing_leaves_a_training_model_alone(name):
    network = randomised(name).train()
    state = copy.deepcopy(network.state_dict())
    fused = network.fuse()
    image = torch.rand(1, 3, 40, 44)
    result = fused(image)
    for tensor in fused.state_dict().values():
        tensor.zero_()
    assert all(layer.training for layer in network.modules())
    assert all(p.requires_grad for p in network.parameters())
    torch.testing.assert_close(network.state_dict(), state, rtol=0, atol=0)
    torch.testing.assert_close(result, network.eval()(image), rtol=0, atol=1e-4)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in fused.modules())


@pytest.mark.parametrize("name", FAMILIES)
def test_folded_view_has_the_training_forms_gradients(name):
    network, image = randomised(name), torch.rand(1, 3, 40, 44)
    gradients = [
        torch.autograd.grad(form(image).square().mean(), list(network.parameters()))
        for form in (network, network.fold())
    ]
    torch.testing.assert_close(*gradients, rtol=1e-2, atol=1e-4)


def test_parameter_counts():
    counts = {name: sum(p.numel() for p in build(name).parameters()) for name in NAMES}
    assert counts == {
        "rranet": 302_726,
        "rranet-lite": 320_648,
        "mixdehazenet-t": 1_622_950,
        "mixdehazenet-s": 3_164_944,
        "mixdehazenet-b": 6_248_932,
        "mixdehazenet-l": 12_416_908,
    }
