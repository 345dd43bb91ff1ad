from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from dehaze_export.training import camera, clouds, haze, recipes, scenes
from dehaze_export.training.batches import Batches
from dehaze_sdk import probes
from dehaze_sdk.pairs import find_pairs
from support import write_pairs

_, HARD, VARIED, SMOOTH = recipes.get("default", "rranet")
CLOUDY = replace(SMOOTH, clouds=True)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"))


@pytest.fixture(scope="module")
def scene():
    plain = scenes.estimate(probes.sample((320, 240))[..., ::-1].copy())
    return scenes.with_painted_sky(plain, np.random.default_rng(0))


def test_batches_are_aligned_and_repeatable(data):
    pairs, (paper,) = find_pairs([data]), recipes.get("rranet-paper", "")
    hazy, clear = Batches(pairs, replace(paper, patch=(64, 64)), [0])[3]
    assert ((hazy.clamp_min(90) * 1.6 - 144).clamp_max(255) - clear).abs().max() <= 0.51
    first, again = (Batches(pairs, replace(VARIED, batch=100), [0])[5] for _ in range(2))
    assert torch.equal(first[0], again[0])
    assert sum(map(torch.equal, *first)) == 9  # clear frames are their own truth


@pytest.mark.parametrize("kind", sorted(VARIED.shares.keys() - {"clear"}))
@pytest.mark.parametrize("with_pairs", [True, False])
@pytest.mark.parametrize("stage", [HARD, VARIED, CLOUDY], ids=["hard", "varied", "cloudy"])
def test_every_kind_of_haze_lowers_contrast(stage, kind, with_pairs, data, tmp_path):
    cv2.imwrite(str(tmp_path / "photo.png"), find_pairs([data])[0].read()[1])
    pairs = find_pairs([tmp_path, data] if with_pairs else [tmp_path])
    hazy, clear = Batches(pairs, replace(stage, shares={kind: 1}), [0])[0]
    assert hazy.float().diff().abs().mean() < 0.85 * clear.float().diff().abs().mean()


@pytest.mark.parametrize("invent", [haze.veil, haze.mist, haze.fog])
def test_haze_thickens_with_depth_and_the_sky_keeps_it(invent, scene):
    draws = [invent(scene, np.random.default_rng(seed)) for seed in range(30)]
    transmission, sky = np.mean([draw.transmission for draw in draws], 0), scene.sky > 0.99
    assert transmission[scene.depth < 0.3].mean() > 1.3 * transmission[sky].mean()
    assert all((draw.kept - draw.transmission)[sky].max() < 0.41 for draw in draws)


def test_a_pair_gives_back_the_haze_that_made_it():
    rng = np.random.default_rng(0)
    clear = cv2.resize(rng.integers(0, 170, (72, 96, 3), np.uint8), (192, 144))
    density = np.tile(np.linspace(0.4, 2, 192, dtype=np.float32), (144, 1))
    airlight = np.full_like(clear, (190, 200, 220))
    plume = haze.measure(haze.apply(clear, np.exp(-density), airlight, linear=True), clear)
    assert np.abs(plume.density - density).mean() < 0.1
    assert np.abs(255 * plume.airlight - airlight).mean() < 6


@pytest.mark.parametrize("seed", range(8))
def test_a_restaged_pair_keeps_its_transmission(seed):
    rng = np.random.default_rng(seed)
    clear = rng.integers(0, 170, (40, 40, 3), np.uint8)
    plume = haze.Plume(np.full((40, 40), np.log(4), "f4"), np.full((40, 40, 3), 0.6, "f4"))
    hazy = haze.apply(clear, np.exp(-plume.density), np.full_like(clear, 153), linear=True)
    seen, true = (image.astype(float) ** 2 for image in haze.restage(hazy, clear, plume, rng))
    assert np.abs(true**0.5 - clear).mean() > 2
    for channel in range(3):
        slope, _ = np.polyfit(true[..., channel].ravel(), seen[..., channel].ravel(), 1)
        assert slope == pytest.approx(0.25, abs=0.003)


def test_burnt_out_areas_are_white_in_input_and_truth_alike():
    images = [np.full((48, 64, 3), level, np.uint8) for level in (120, 20)]
    draws = [camera.blow_out(images, np.random.default_rng(seed)) for seed in range(40)]
    hazy, clear = np.array(draws, int).swapaxes(0, 1)
    assert 0.5 < (hazy == clear).mean() < 0.85
    assert hazy[hazy == clear].min() > 215


def test_wear_is_faint_and_leaves_the_tone():
    flat = np.full((64, 80, 3), 150, np.uint8)
    errors = np.array([camera.wear(flat, np.random.default_rng(n)) - 150.0 for n in range(60)])
    assert abs(errors.mean()) < 0.3
    assert 0.4 < errors.std() < 2


@pytest.mark.parametrize("kind", ["real", "restaged"])
def test_only_the_input_of_an_enlarged_patch_is_resaved(kind, tmp_path):
    for role, level in (("hazy", 150), ("clear", 60)):
        (tmp_path / role).mkdir()
        cv2.imwrite(str(tmp_path / role / "0.png"), np.full((80, 80), level, np.uint8))

    def grainy_shares(zoom):
        stage = replace(SMOOTH, batch=200, patch=(32, 32), shares={kind: 1}, zoom=(zoom, zoom))
        stage = replace(stage, regrade=False, any_camera=False)
        images = Batches(find_pairs([tmp_path]), stage, [0])[0]
        return [float((x.float().std((2, 3)).amax(1) > 0).float().mean()) for x in images]

    assert grainy_shares(0.7) == [0, 0]
    hazy, clear = grainy_shares(2)
    assert 0.15 < hazy < 0.5  # 60% are zoomed and 70% of those resaved; JPEG erases faint grain
    assert clear == 0


def test_clouds_stay_in_the_sky():
    sky = np.zeros((40, 60), np.float32)
    sky[:20] = 1
    gains = np.array([clouds.paint(sky, np.random.default_rng(seed)) for seed in range(40)])
    assert (gains[:, 41:] == 1).all()
    depths = gains[:, :39].std((1, 2, 3))
    assert 0.003 < depths.min() < 0.015
    assert 0.08 < depths.max() < 0.3


@pytest.mark.parametrize("kind", ["clear", "sky", "veil", "mist", "fog"])
def test_the_truth_keeps_the_clouds_of_its_input(kind, tmp_path, monkeypatch):
    cv2.imwrite(str(tmp_path / "sky.png"), np.full((96, 128), 180, np.uint8))
    stage = replace(CLOUDY, batch=40, patch=(32, 32), shares={kind: 1}, any_camera=False)

    def levels(gain):
        monkeypatch.setattr(clouds, "paint", lambda *_: np.full((8, 8, 3), gain, np.float32))
        return torch.stack(Batches(find_pairs([tmp_path]), stage, [0])[0]).float().mean((2, 3, 4))

    hazy, clear = levels(0.5) / levels(1)
    assert 0.4 < (hazy < 0.7).float().mean() < 0.9
    assert (hazy - clear).abs().max() < 0.02


def test_a_photo_without_a_sky_is_given_a_large_one(tmp_path):
    noise = np.random.default_rng(0).integers(0, 60, (96, 128, 3), np.uint8)
    cv2.imwrite(str(tmp_path / "wall.png"), noise)
    plain = {"tiles": 1, "whole_frame": True, "any_camera": False, "regrade": False}
    stage = replace(CLOUDY, batch=40, patch=(32, 32), shares={"sky": 1}, **plain)
    _, clear = Batches(find_pairs([tmp_path]), stage, [0])[0]
    assert 0.55 < (clear.amax(1) > 100).float().mean() < 0.9


def test_a_sparse_batch_samples_its_thumbnails(data):
    stage = replace(recipes.get("default", "rranet-lite")[-1], shares={"clear": 1})
    hazy, clear, thumbnails = Batches(find_pairs([data]), stage, [0])[0]
    assert thumbnails.shape == (8, 3, 288, 384)
    assert torch.equal(hazy, clear)
    for image, thumbnail in zip(hazy, thumbnails, strict=True):
        assert any(torch.equal(image, thumbnail[:, y::2, x::2]) for y in (0, 1) for x in (0, 1))


def test_thick_haze_is_drawn_more_often(tmp_path):
    for role, levels in (("hazy", (10, 200)), ("clear", (0, 100))):
        (tmp_path / role).mkdir()
        for number, level in enumerate(levels):
            cv2.imwrite(str(tmp_path / role / f"{number}.png"), np.full((40, 40), level, np.uint8))
    stage = replace(HARD, batch=300, patch=(8, 8), shares={"real": 1}, regrade=False)
    hazy, _ = Batches(find_pairs([tmp_path]), stage, [0])[0]
    assert 0.75 < (hazy == 200).float().mean() < 0.92  # five in six


def test_large_pairs_are_drawn_more_often(tmp_path):
    for role, offset in (("hazy", 100), ("clear", 0)):
        (tmp_path / role).mkdir()
        for width, level in ((800, 10), (1600, 100)):
            image = np.full((16, width), level + offset, np.uint8)
            cv2.imwrite(str(tmp_path / role / f"{width}.png"), image)
    stage = replace(HARD, batch=600, patch=(8, 8), shares={"real": 1}, regrade=False)
    hazy, _ = Batches(find_pairs([tmp_path]), stage, [0])[0]
    assert (hazy == 200).float().mean() == pytest.approx(2 / 3, abs=0.05)


@pytest.mark.parametrize("size", [(1, 1), (4000, 1), (1, 900)])
def test_a_photo_of_any_shape_makes_batches_from_small_maps(size, tmp_path):
    photo = cv2.resize(probes.sample((160, 120)), size)
    assert scenes.estimate(photo).depth.size <= 3 * scenes.DEPTH_SIDE**2
    cv2.imwrite(str(tmp_path / "0.png"), photo)
    stage = replace(recipes.get("default", "rranet-lite")[-1], patch=(32, 32), sparse=False)
    hazy, clear = Batches(find_pairs([tmp_path]), stage, [0])[0]
    assert hazy.shape == clear.shape == (8, 3, 32, 32)
