import pytest

from dehaze_export import checkpoints
from dehaze_export.training import loop
from dehaze_export.training.loop import TrainOptions, train
from dehaze_sdk import DehazeError
from support import write_pairs

SHORT = TrainOptions(steps=2, batch=1)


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
    train("rranet", [data], tmp_path / "run", TrainOptions(steps=3, batch=1))
    assert step(tmp_path / "run") == 3
