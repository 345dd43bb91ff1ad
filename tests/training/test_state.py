import shutil
from dataclasses import replace

import pytest
import torch

from dehaze_export import checkpoints
from dehaze_export.training import loop
from dehaze_export.training.loop import TrainOptions, train
from dehaze_sdk import DehazeError, bundled
from support import randomised, write_pairs

SHORT = TrainOptions(steps=2, batch=1)
LONGER = replace(SHORT, steps=3)


def step(folder):
    return checkpoints.read_pickle(folder / "state.pt")["step"]


def test_a_second_run_cannot_enter_a_folder_in_use(tmp_path, monkeypatch):
    data, fit = write_pairs(tmp_path / "data"), loop._Run.fit

    def start_another_and_fit(run, validation):
        monkeypatch.undo()
        with pytest.raises(DehazeError, match="Another run is training in"):
            train("rranet", [data], tmp_path / "run", SHORT)
        fit(run, validation)

    monkeypatch.setattr(loop._Run, "fit", start_another_and_fit)
    train("rranet", [data], tmp_path / "run", SHORT)
    assert step(tmp_path / "run") == 2
    train("rranet", [data], tmp_path / "run", LONGER)
    assert step(tmp_path / "run") == 3


@pytest.mark.parametrize("options", [SHORT, LONGER], ids=["finished", "unfinished"])
def test_other_photos_of_the_same_names_are_other_data(options, tmp_path):
    first = write_pairs(tmp_path / "a" / "train")
    second = write_pairs(tmp_path / "b" / "train", size=(128, 96))
    weights = train("rranet", [first], tmp_path / "run", SHORT)
    before = weights.read_bytes()
    with pytest.raises(DehazeError, match="run with other data"):
        train("rranet", [second], tmp_path / "run", options)
    assert weights.read_bytes() == before


def test_moved_photos_resume(tmp_path, capsys):
    train("rranet", [write_pairs(tmp_path / "a" / "train")], tmp_path / "run", SHORT)
    moved = (tmp_path / "a" / "train").rename(tmp_path / "b")
    train("rranet", [moved], tmp_path / "run", SHORT)
    assert "This run finished at step 2" in capsys.readouterr().out
    train("rranet", [moved], tmp_path / "run", LONGER)
    assert "from step 2" in capsys.readouterr().out
    assert step(tmp_path / "run") == 3


@pytest.mark.parametrize("role", ["hazy", "clear"])
def test_a_photo_replaced_in_place_needs_steps_left(role, tmp_path):
    data = write_pairs(tmp_path / "data")
    train("rranet", [data], tmp_path / "run", SHORT)
    shutil.copy(data / role / "0.png", data / role / "1.png")
    with pytest.raises(DehazeError, match="finished run with other photos"):
        train("rranet", [data], tmp_path / "run", SHORT)
    train("rranet", [data], tmp_path / "run", LONGER)
    assert step(tmp_path / "run") == 3


def test_a_finished_run_is_refused_for_other_held_out_photos(tmp_path):
    a, b = write_pairs(tmp_path / "data" / "a"), write_pairs(tmp_path / "data" / "b", 3, (96, 64))
    train("rranet", [a.parent], tmp_path / "run", replace(SHORT, validation=[a]))
    with pytest.raises(DehazeError, match="finished run with other photos"):
        train("rranet", [a.parent], tmp_path / "run", replace(SHORT, validation=[b]))


def test_a_finished_run_is_refused_for_other_weights_of_the_same_name(tmp_path):
    data, start = write_pairs(tmp_path / "data"), tmp_path / "best.safetensors"
    shutil.copy(bundled.checkpoint("rranet"), start)
    train("rranet", [data], tmp_path / "run", replace(SHORT, weights=start))
    checkpoints.save(randomised("rranet"), start)
    with pytest.raises(DehazeError, match="finished run with other starting weights"):
        train("rranet", [data], tmp_path / "run", replace(SHORT, weights=start))


def test_a_run_saved_by_0_8_0_resumes(tmp_path):
    data = write_pairs(tmp_path / "data")
    train("rranet", [data], tmp_path / "run", SHORT)
    state = checkpoints.read_pickle(tmp_path / "run" / "state.pt")
    del state["data folders"], state["settings"]["photos"], state["settings"]["starting weights"]
    torch.save(state, tmp_path / "run" / "state.pt")
    for options in (SHORT, LONGER):
        train("rranet", [data], tmp_path / "run", options)
        assert step(tmp_path / "run") == options.steps
