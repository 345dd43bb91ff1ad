import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch

from dehaze_export import checkpoints
from dehaze_export.training import processes
from dehaze_export.training.loop import TrainOptions, train
from dehaze_export.training.losses import Objective
from support import TORCHRUN, environment, write_pairs

SCRIPT = """
import pathlib, sys
from dehaze_export import cli
from dehaze_export.training import processes
def note_a_step(seconds, agreed=processes.agreed):
    pathlib.Path("stepped").touch()
    return agreed(seconds)
processes.agreed, processes._loaders = note_a_step, lambda _: int(sys.argv[1])
sys.exit(cli.train_main(["--data=data", "--output-dir=run", "--batch=1"]))
"""


@pytest.mark.parametrize(
    ("owner", "method", "call", "saved"),
    [(Objective, "forward", 3, 2), (torch.optim.AdamW, "step", 3, 3), (Objective, "forward", 5, 4)],
    ids=["within a step", "within an update", "between stages"],
)
def test_ctrl_c_loses_no_step(owner, method, call, saved, tmp_path, monkeypatch, ctrl_c):
    data, options = write_pairs(tmp_path / "data"), TrainOptions(steps=6, batch=1)
    original, calls = getattr(owner, method), iter(range(1, 99))

    def interrupted(*arguments):
        if next(calls) == call:
            ctrl_c()
        return original(*arguments)

    monkeypatch.setattr(owner, method, interrupted)
    with pytest.raises(KeyboardInterrupt):
        train("rranet", data, tmp_path / "a", options)
    assert checkpoints.read_pickle(tmp_path / "a" / "state.pt")["step"] == saved
    resumed, straight = (
        checkpoints.load(train("rranet", data, tmp_path / run, options)) for run in "ab"
    )
    torch.testing.assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)


def test_ctrl_c_before_any_step_leaves_the_folder_free(tmp_path, monkeypatch, ctrl_c):
    data, options = write_pairs(tmp_path / "data"), TrainOptions(steps=1, batch=1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Objective, "forward", lambda *_: ctrl_c())
        train("rranet", data, tmp_path / "run", options)
    assert train("rranet", data, tmp_path / "run", replace(options, weights="bundled")).exists()


@pytest.mark.parametrize(
    ("launcher", "loaders"), [([], 2), (TORCHRUN, 0)], ids=["with loaders", "under torchrun"]
)
def test_a_terminated_command_saves(launcher, loaders, tmp_path):
    write_pairs(tmp_path / "data")
    (tmp_path / "run.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, *launcher, "run.py", str(loaders)],
        cwd=tmp_path,
        env=environment(GLOO_SOCKET_IFNAME="lo"),
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        while not (tmp_path / "stepped").exists() and process.poll() is None:
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGTERM)
        said = process.stdout.read()
    step = checkpoints.read_pickle(tmp_path / "run" / "state.pt")["step"]
    assert step >= 1 and said.count(f"Saved step {step}.") == 1
    assert launcher or process.returncode == 143


class Hangups(torch.utils.data.Dataset):
    def __getitem__(self, step):
        signal.raise_signal(signal.SIGHUP)
        return step


def test_loaders_outlive_their_terminal_under_nohup(monkeypatch):
    monkeypatch.setattr(processes, "_loaders", lambda _: 1)
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert list(processes.load(Hangups(), range(3), torch.device("cpu"))) == [0, 1, 2]
    finally:
        signal.signal(signal.SIGHUP, before)
