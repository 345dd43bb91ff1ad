import cv2
import pytest
import torch

from dehaze_export import checkpoints
from dehaze_export.training.validation import mean_psnr
from dehaze_sdk import DehazeEngine, bundled, probes
from dehaze_sdk.evaluate import evaluate
from dehaze_sdk.pairs import find_pairs


def write(folder, name, hazy, clear):
    cv2.imwrite(str(folder / f"{name}_hazy.png"), hazy)
    cv2.imwrite(str(folder / f"{name}_GT.png"), clear)


def score(model, folder):
    network = checkpoints.load(bundled.checkpoint(model))
    return mean_psnr(network, find_pairs([folder]), torch.device("cpu"))


@pytest.mark.parametrize("model", ["rranet", "rranet-lite", "mixdehazenet-t"])
def test_the_curve_agrees_with_evaluate_at_any_small_size(model, tmp_path):
    for width, height in ((131, 97), (32, 32), (60, 1)):
        clear = probes.sample((160, 120))[:height, :width]
        write(tmp_path, width, clear // 2 + 110, clear)
    with DehazeEngine(model, precision="fp32") as engine:
        (means,) = evaluate(engine, tmp_path).means().values()
    assert score(model, tmp_path) == pytest.approx(means["psnr"], abs=0.05)


def test_a_large_photo_is_scored_on_its_centre(tmp_path):
    clear = probes.sample((900, 40))
    for name, columns in (("whole", slice(None)), ("centre", slice(50, 850))):
        (tmp_path / name).mkdir()
        write(tmp_path / name, 0, clear[:, columns] // 2 + 110, clear[:, columns])
    assert score("rranet", tmp_path / "whole") == score("rranet", tmp_path / "centre")
