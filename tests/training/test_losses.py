"""Each loss against a value worked out another way."""

import colorsys

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from dehaze_export.training import losses, recipes
from dehaze_export.training.optimizers import rate_at

A, B, HAZY = np.random.default_rng(0).random((3, 32, 48, 3), np.float32)


def batch(*images):
    return torch.tensor(np.stack(images)).permute(0, 3, 1, 2)


def test_rmse_averages_each_images_own():
    assert losses.rmse(batch(A + 0.3, A + 0.1), batch(A, A)) == pytest.approx(0.2, abs=1e-4)


@pytest.mark.parametrize(("name", "n"), [("ssim", 8), ("fine ssim", 4)])
def test_ssim(name, n):
    scores = []
    for y, x, channel in np.ndindex(32 // n, 48 // n, 3):
        a, b = (image[n * y : n * y + n, n * x : n * x + n, channel].ravel() for image in (A, B))
        luminance = (2 * a.mean() * b.mean() + 1e-4) / (a.mean() ** 2 + b.mean() ** 2 + 1e-4)
        scores.append(
            luminance * (2 * np.cov(a, b, ddof=0)[0, 1] + 9e-4) / (a.var() + b.var() + 9e-4)
        )
    loss = losses.Objective({name: 1}, "")(batch(A), batch(B), batch(A))
    assert loss == pytest.approx(1 - np.mean(scores), abs=1e-5)


def test_mottle():
    truth = (0.9 + B * np.linspace(0, 0.1, 48)[:, None]).astype(np.float32)
    result = truth + 0.05 * A
    scores = []
    for y, x in np.ndindex(2, 3):
        a, b = (255.0 * im[16 * y : 16 * y + 16, 16 * x : 16 * x + 16] for im in (result, truth))
        scores.append((a - b).var((0, 1)).mean() ** 0.5 / 255 * 9 / (9 + b.var((0, 1)).mean()))
    assert losses.mottle(batch(result), batch(truth)) == pytest.approx(np.mean(scores), rel=0.01)


def test_mottle_spares_a_change_of_tone_and_an_error_in_texture():
    sky = np.full_like(A, 0.7)
    blotched = losses.mottle(batch(sky + 0.1 * A), batch(sky))
    assert losses.mottle(batch(sky + 0.1), batch(sky)) < blotched / 20
    assert losses.mottle(batch(B + 0.1 * A), batch(B)) < blotched / 20


def test_laplace():
    def pyramid(image):
        for _ in range(3):
            coarse = cv2.pyrDown(image)
            yield image - cv2.resize(coarse, image.shape[1::-1])
            image = coarse

    expected = sum(np.mean((a - b) ** 2) for a, b in zip(pyramid(A), pyramid(B), strict=True))
    assert losses.laplace(batch(A), batch(B)) == pytest.approx(expected, rel=1e-4)


def test_attenuation():
    a, b = (np.array([colorsys.rgb_to_hsv(*p) for p in im.reshape(-1, 3)]) for im in (A, B))
    _, saturation, value = ((a - b) ** 2).mean(0)
    assert losses.attenuation(batch(A), batch(B)) == pytest.approx(saturation + value / 2, rel=1e-4)


def test_contrastive_is_a_weighted_ratio_of_distances():
    class Linear(torch.nn.Module):
        def forward(self, x):
            return [F.avg_pool2d(x, 2**n) for n in range(4)]

    # A quarter of the way from truth to input, every linear stage's ratio is 1/3.
    loss = losses.Contrastive(Linear())(batch(0.75 * A + 0.25 * HAZY), batch(A), batch(HAZY))
    assert loss == pytest.approx((1 / 16 + 1 / 8 + 1 / 4 + 1) / 3, rel=1e-4)


def test_contrastive_on_a_resnet(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16] * 4, depths=[1] * 4)
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path)
    objective = losses.Objective({"contrastive": 0.1}, str(tmp_path))
    near, far = (batch(A + share * (HAZY - A)).requires_grad_() for share in (0.1, 0.9))
    values = [objective(result, batch(A), batch(HAZY)) for result in (batch(A), near, far)]
    assert 0 == values[0] < values[1] < values[2]
    values[1].backward()
    assert near.grad.abs().sum() > 0


def test_the_papers_schedules():
    (rra,), (mix,) = recipes.get("rranet-paper", "rranet"), recipes.get("mixdehazenet-paper", "")
    assert [rate_at(rra, step, 0) for step in (0, 5, 10, 20)] == pytest.approx(
        [6e-4, 9e-4, 12e-4, 6e-4]
    )
    assert [rate_at(mix, 0, progress) for progress in (0, 1)] == pytest.approx([2e-4, 2e-6])
