import csv
import json

import cv2
import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from dehaze_sdk import DehazeError, metrics, probes
from dehaze_sdk.cli import main
from dehaze_sdk.pairs import find_sets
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


def touch(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    "pairs",
    [
        [("hazy/a.jpg", "clear/a.png")],
        [("input/a.jpg", "target/a.jpg")],
        [("set/Hazy/01_hazy.png", "set/GT/01_GT.png")],
        [("01_hazy.png", "01_GT.png"), ("02_hazy.png", "02_GT.png")],
        [("hazy/01_outdoor_hazy.JPG", "gt/01_outdoor_GT.jpg")],
        [("hazy/0001_0.8_0.2.jpg", "gt/0001.png"), ("hazy/0001_1_0.04.jpg", "gt/0001.png")],
        [("hazy/1400_10.png", "clear/1400.png")],
        [("hazy/a_1.png", "clear/a_1.png"), ("hazy/a_2.png", "clear/a_2.png")],
        [("photos/x.jpg", "photos/x.jpg")],
    ],
)
def test_layouts(pairs, tmp_path):
    touch(tmp_path, [name for pair in pairs for name in pair] + ["hazy/._a.jpg", "notes.txt"])
    assert list(find_sets(tmp_path).values()) == [[(tmp_path / a, tmp_path / b) for a, b in pairs]]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["hazy/a.png", "hazy/b.png", "clear/a.png"], r"b\.png has no truth"),
        (["hazy/a.png", "clear/a.png", "clear/b.png"], r"b\.png has no hazy"),
        (["hazy/a.png", "clear/a.png", "clear/a.jpg"], r"a\.png matches both"),
        (["notes.txt"], "no photos"),
    ],
)
def test_unmatched_and_ambiguous_files_are_named(names, message, tmp_path):
    touch(tmp_path, names)
    with pytest.raises(DehazeError, match=message):
        find_sets(tmp_path)


def test_a_larger_truth_is_cropped_never_resized(tmp_path):
    truth = probes.sample((640, 480))
    cv2.imwrite(str(tmp_path / "1_GT.png"), truth)
    cv2.imwrite(str(tmp_path / "1_hazy.png"), truth[10:-10, 10:-10])
    (pair,) = find_sets(tmp_path)[tmp_path]
    assert np.array_equal(*pair.read())
    cv2.imwrite(str(pair.hazy), truth[::2, ::2])
    with pytest.raises(DehazeError, match="320x240 but its truth"):
        pair.read()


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
