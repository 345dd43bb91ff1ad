"""Each kind of kernel against PyTorch, on small networks written directly as fields."""

import functools
from contextlib import nullcontext
from dataclasses import replace

import emulation
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from dehaze_sdk.jit import activations, tiles
from dehaze_sdk.jit.fields import Field, Kernel
from dehaze_sdk.jit.program import Program
from dehaze_sdk.jit.schedule import schedule
from dehaze_sdk.jit.target import Target
from support import worst

FRAME = Field("frame", (), 3, 0)


def affine(x, scale, shift):
    return x.then("affine", (np.full(x.channels, scale), np.full(x.channels, shift)))


def conv(x, outputs, side, stride=1, dilation=1, reflect=False, depthwise=False, weight=None):
    rng = np.random.default_rng([outputs, side])
    shape = (outputs, 1 if depthwise else x.channels, side, side)
    if weight is None:
        weight = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
    margin, bias = (side - 1) * dilation // 2, rng.normal(0, 0.1, outputs)
    kernel = Kernel(weight, bias, None, stride, dilation, margin, reflect, depthwise)
    return Field("conv", (x,), outputs, x.level + stride - 1, kernel)


def by_torch(field, frame):
    if field.op == "frame":
        return torch.tensor(frame).permute(2, 0, 1)[None].double()
    x, *others = (by_torch(source, frame) for source in field.inputs)
    if field.op == "conv":
        k = field.detail
        x = F.pad(
            torch.cat([x, *others], 1), [k.margin] * 4, "reflect" if k.reflect else "constant"
        )
        weight, bias = torch.tensor(k.weight), torch.tensor(k.bias)
        return F.conv2d(x, weight, bias, k.stride, 0, k.dilation, len(bias) if k.depthwise else 1)
    return {
        "affine": lambda: x * field.detail[0][0] + field.detail[1][0],
        "mul": lambda: x * others[0],
        "gelu": lambda: F.gelu(x),
        "sigmoid": x.sigmoid,
        "max": lambda: x.amax(1, keepdim=True),
        "shuffle": lambda: F.pixel_shuffle(x, 2),
        "byte": lambda: x.clamp(0, 255),
    }[field.op]()


def shuffle(x):
    return Field("shuffle", (x,), x.channels // 4, x.level - 1)


def joined(x):
    """A 1x1 of 33 inputs in three parts, of which one comes twice, and 19 outputs."""
    parts = (x, conv(x, 1, 1).then("sigmoid"), x)
    return replace(conv(replace(x, channels=33), 19, 1), inputs=parts)


def side_by_side(x):
    """Depthwise convolutions that share a window, though not all have one dilation."""
    shapes = ((5, 3), (7, 3), (3, 2), (3, 1))
    parts = tuple(conv(x, x.channels, side, dilation=d, depthwise=True) for side, d in shapes)
    return replace(conv(replace(x, channels=4 * x.channels), 8, 1), inputs=parts)


def around(middle, channels=16):
    inner = middle(conv(affine(FRAME, 1 / 128, -1), channels, 1))
    return affine(conv(inner, 3, 1), 60, 128).then("byte")


NETWORKS = {
    "winograd 3x3": around(lambda x: conv(x, 24, 3)),
    "winograd 5x5": around(lambda x: conv(x, 16, 5, reflect=True), 24),
    "wide winograd 5x5": around(lambda x: conv(x, 24, 5), 32),
    "dilations side by side": around(side_by_side, 7),
    "odd widths": around(lambda x: conv(x, 6, 3).then("gelu"), 9),
    "joined 1x1s": around(lambda x: conv(joined(x).then("gelu"), 17, 1)),
    "dilated": around(lambda x: conv(x, 10, 7, dilation=3, reflect=True, depthwise=True), 10),
    "down and up": around(lambda x: shuffle(conv(x, 36, 8, stride=2, reflect=True)), 8),
    "gate": around(lambda x: Field("mul", (x, x.then("max", None, 1).then("sigmoid")), 16, 0)),
}


@pytest.fixture(scope="module", params=["fp32", "bf16", "avx2 fp32", "avx2 int16"])
def programs(request, cpu):
    *capped, precision = request.param.split()
    features = ("avx2", "fma") if capped else cpu.features
    emulated = not (capped or (cpu.has_short_products if precision == "bf16" else cpu.wide))

    @functools.cache
    def program(output, threads=2):
        with emulation.avx512() if emulated else nullcontext():
            target = Target(emulation.FEATURES if emulated else features, precision)
            return Program(output, target, threads)

    return program


def run(program, frame):
    program.resize(*frame.shape[1::-1])
    program.source[..., :3] = frame
    program.run()
    return program.result[..., :3].copy()


def expected(output, frame):
    return by_torch(output, frame)[0].permute(1, 2, 0).numpy()


def noise(width, height):
    return np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize("name", NETWORKS)
@given(st.integers(5, 80), st.integers(5, 24))
def test_any_size_matches_pytorch(name, programs, width, height):
    output, frame = NETWORKS[name], noise(2 * width, 2 * height)
    program = programs(output)
    tolerance = {"fp32": 0.51, "int16": 1, "bf16": 1.5}[program.target.precision]
    assert worst(run(program, frame), expected(output, frame)) < tolerance


@pytest.mark.parametrize("name", ["winograd 3x3", "wide winograd 5x5", "dilated"])
def test_the_thread_count_changes_nothing(name, programs):
    output, frame = NETWORKS[name], noise(300, 700)
    assert np.array_equal(run(programs(output, 1), frame), run(programs(output, 5), frame))


@pytest.mark.parametrize("tile", [[[1]], [[1, -1], [-1, 1]], [[1, 1, -1, -1]], [[-1], [1]]])
@pytest.mark.parametrize("side", [3, 5])
def test_the_largest_inputs_and_weights_do_not_overflow(side, tile, programs):
    signs = np.tile(tile, (32, 64))[:32, :64]
    frame = np.repeat(255 * (signs[..., None] > 0), 3, 2).astype(np.uint8)
    same = conv(affine(FRAME, 8, -1020), 64, 1, weight=np.ones((64, 3, 1, 1)))
    summed = conv(same, 16, side, weight=np.ones((16, 64, 1, 1)) * signs[:side, :side])
    mean = conv(summed, 3, 1, weight=np.ones((3, 16, 1, 1)) / 16)
    output = affine(mean, 120 / (3060 * 64 * side**2), 128).then("byte")
    assert np.abs(expected(output, frame) - 128).max() > 70
    assert worst(run(programs(output), frame), expected(output, frame)) < 1.5


@pytest.mark.parametrize(("inputs", "used"), [(16, 16), (385, 385), (385, 4), (385, 1)])
def test_inputs_in_line_with_a_1x1s_weights_do_not_overflow(inputs, used, programs):
    """The sum is then as large as the two lengths allow. Mid-grey gives a length of zero."""
    line = (np.arange(inputs) < used).reshape(-1, 1, 1, 1)
    spread = conv(affine(FRAME, 1, -128), inputs, 1, weight=line * np.ones((1, 3, 1, 1)))
    spread.detail = replace(spread.detail, bias=np.zeros(inputs))
    summed = conv(spread, 16, 1, weight=np.tile(line.transpose(1, 0, 2, 3), (16, 1, 1, 1)) / used)
    mean = conv(summed, 3, 1, weight=np.ones((3, 16, 1, 1)) / 16)
    output, frame = affine(mean, 0.3, 128).then("byte"), noise(40, 6)
    frame[:3] = np.array([0, 128, 255])[:, None, None]
    assert worst(run(programs(output), frame), expected(output, frame)) < 1.5


@pytest.mark.parametrize("side", [1, 3])
def test_channels_of_very_different_sizes_all_count(side, programs):
    sizes = np.logspace(-4, 4, 16)
    first = conv(affine(FRAME, 1 / 128, -1), 16, 1)
    second = conv(first, 16, side)
    first.detail = replace(
        first.detail, weight=(first.detail.weight.T * sizes).T, bias=first.detail.bias * sizes
    )
    second.detail = replace(second.detail, weight=second.detail.weight / sizes[:, None, None])
    output, frame = affine(conv(second, 3, 1), 60, 128).then("byte"), noise(70, 20)
    assert worst(run(programs(output), frame), expected(output, frame)) < 1.5


@pytest.mark.parametrize("points", [tiles.SMALL, tiles.LARGE], ids=["6x6", "8x8"])
@given(st.sampled_from([3, 5]), st.integers(0, 999))
def test_winograd_is_an_identity(points, side, seed):
    rng, n = np.random.default_rng(seed), points.side
    tile, weight = rng.normal(size=(n, n)), rng.normal(size=(1, 1, side, side))
    inward = np.array(points.evaluate(np.eye(n)))
    outward = np.array(points.interpolate(np.eye(n), n + 1 - side))
    products = inward @ tile @ inward.T * points.kernel_at_points(weight).reshape(n, n).T
    result = outward @ products @ outward.T
    assert worst(result, F.conv2d(torch.tensor(tile)[None], torch.tensor(weight))[0]) < 1e-12


def test_only_what_a_later_pass_reads_is_stored():
    first, second = schedule(NETWORKS["odd widths"])
    assert [field.channels for field in first.stored + second.stored] == [9, 3]
    assert len(schedule(NETWORKS["gate"])) == 1


@pytest.mark.parametrize(("exact", "bound"), [(True, 2e-5), (False, 1.5e-3)])
def test_gelu_is_as_close_as_stated(exact, bound):
    reach, degree = activations._REACH_AND_DEGREE[exact]
    x = np.linspace(-50, 50, 100_001)
    near = x.clip(-reach, reach)
    ratio = np.polyval(activations._normal_cdf(reach, degree), near**2 - reach**2 / 2)
    assert worst(x.clip(-reach) * (near * ratio + 0.5), F.gelu(torch.tensor(x))) < bound
