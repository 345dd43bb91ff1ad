from pathlib import Path

import cv2
import pytest
import torch

from dehaze_export import checkpoints
from dehaze_export.training.loop import TrainOptions, train
from dehaze_export.training.sources import hold_out
from dehaze_sdk import DehazeError, probes
from dehaze_sdk.pairs import find_pairs
from support import write_pairs


def test_validation_photos_inside_the_data_do_not_change_the_weights(tmp_path, capsys):
    write_pairs(tmp_path / "set" / "train")
    held = write_pairs(tmp_path / "set" / "held", 5, (96, 64))
    options = TrainOptions(steps=3, batch=2, validation=[held])
    whole, apart = (
        checkpoints.load(train("rranet", [tmp_path / data], tmp_path / run, options))
        for data, run in (("set", "a"), ("set/train", "b"))
    )
    torch.testing.assert_close(whole.state_dict(), apart.state_dict(), rtol=0, atol=0)
    assert "3 pairs, 0 clear photos (5 held out)" in capsys.readouterr().out


@pytest.mark.parametrize("form", [str, Path, lambda path: iter([path])])
def test_folders_may_be_one_path_or_any_iterable(form, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_pairs(tmp_path / "set")
    write_pairs(tmp_path / "set" / "held", 2)
    train("rranet", form("set"), "run", TrainOptions(steps=1, batch=1, validation=form("set/held")))
    assert "3 pairs, 0 clear photos (2 held out)" in capsys.readouterr().out


def test_a_linked_truth_is_held_out_too(tmp_path):
    data, held = write_pairs(tmp_path / "data"), write_pairs(tmp_path / "held", 1)
    (held / "clear" / "0.png").unlink()
    (held / "clear" / "0.png").symlink_to(data / "clear" / "1.png")
    kept = hold_out(find_pairs([data]), [data], [held])
    assert [pair.hazy.name for pair in kept] == ["0.png", "2.png"]


def test_only_a_folder_named_for_both_is_used_for_both(tmp_path):
    data = write_pairs(tmp_path / "data")
    pairs = find_pairs([data])
    assert hold_out(pairs, [data], [data / ".." / "data"]) == pairs
    with pytest.raises(DehazeError, match="Every training photo is held out"):
        hold_out(pairs, [data], [tmp_path])


@pytest.mark.parametrize("folder", ["data", "held"])
@pytest.mark.parametrize("fault", ["truncated", "resized"])
def test_a_broken_pair_is_named_before_any_work_could_be_lost(folder, fault, tmp_path):
    data, held = (write_pairs(tmp_path / name, 20) for name in ("data", "held"))
    broken = tmp_path / folder / "hazy" / "13.png"
    if fault == "truncated":
        broken.write_bytes(broken.read_bytes()[:2000])
    else:
        cv2.imwrite(str(broken), probes.sample((80, 60)))
    options = TrainOptions(steps=1, batch=1, validation=[held])
    with pytest.raises(DehazeError, match=r"13\.png"):
        train("rranet", [data], tmp_path / "run", options)
    assert not (tmp_path / "run" / "state.pt").exists()
    for role in ("hazy", "clear"):
        (tmp_path / folder / role / "13.png").unlink()
    assert train("rranet", [data], tmp_path / "run", options).exists()
