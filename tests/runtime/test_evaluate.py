import csv
import json

import cv2
import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from dehaze_sdk import metrics, probes
from dehaze_sdk.cli import main
from dehaze_sdk.evaluate import evaluate
from support import write_pairs


@pytest.mark.parametrize("size", [(11, 11), (67, 41), (90, 200)])
def test_metrics_agree_with_scikit_image(size):
    truth = probes.sample(size)
    noisy = np.clip(truth + np.random.default_rng(0).normal(3, 9, truth.shape), 0, 255).astype(
        np.uint8
    )
    expected = structural_similarity(
        noisy, truth, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    assert metrics.ssim(noisy, truth) == pytest.approx(expected, abs=2e-5)
    assert metrics.psnr(noisy, truth) == pytest.approx(peak_signal_noise_ratio(truth, noisy))


def test_the_command_scores_and_saves(tmp_path, capsys, lite):
    data = write_pairs(tmp_path / "data" / "=cmd()")
    saves = [
        f"--{kind}={tmp_path}/out.{suffix}"
        for kind, suffix in (("json", "json"), ("csv", "csv"), ("sheet", "jpg"))
    ]
    assert main(["evaluate", str(data.parent), "--model=rranet-lite", "--device=cpu", *saves]) == 0
    assert "Gaussian window" in capsys.readouterr().out
    first = json.loads((tmp_path / "out.json").read_text())["images"][0]
    hazy, truth = (cv2.imread(str(data / role / "0.png")) for role in ("hazy", "clear"))
    assert first["psnr"] == pytest.approx(peak_signal_noise_ratio(truth, lite.run(hazy)))
    assert first["input_psnr"] == pytest.approx(peak_signal_noise_ratio(truth, hazy))
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert [row["set"] for row in rows] == ["'=cmd()"] * 3
    assert cv2.imread(str(tmp_path / "out.jpg")).shape[1] == 1200


def test_scenes_are_scored_as_one_set_against_their_truths(tmp_path, lite):
    for scene, level in (("a", 90), ("b", 80)):
        for role, value in (("hazy", 100), ("gt", level)):
            (tmp_path / role / scene).mkdir(parents=True)
            cv2.imwrite(str(tmp_path / role / scene / "0.png"), np.full((32, 32), value, np.uint8))
    scores = evaluate(lite, tmp_path).scores
    assert [(s.set, s.image) for s in scores] == [(tmp_path.name, f"{x}/0.png") for x in "ab"]
    assert [s.input_psnr for s in scores] == pytest.approx(20 * np.log10([255 / 10, 255 / 20]))
