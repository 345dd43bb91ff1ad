"""The files that `evaluate` and `benchmark` save, and commands whose output nobody reads."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from dehaze_sdk import bundled
from dehaze_sdk.cli import main
from support import environment, write_pairs

LITE = ["--model=rranet-lite", "--device=cpu"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pairs(tmp_path / "pairs")
    (tmp_path / "pairs" / "linked").symlink_to(write_pairs(tmp_path / "elsewhere"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate pairs --json pairs/hazy/0.png", "photos being scored"),
        ("evaluate pairs --csv pairs/clear/new.JPG", "photos being scored"),
        ("evaluate pairs --sheet pairs/sheet.jpg", "photos being scored"),
        ("evaluate pairs --sheet pairs/linked/hazy/0.png", "photos being scored"),
        ("evaluate pairs --json new/out --csv pairs/../new/out", "replace another report"),
        ("evaluate pairs --csv mine.onnx", "replace the model"),
        ("benchmark --json ./mine.onnx", "replace the model"),
        ("evaluate pairs --json pairs", "not a plain file"),
        ("evaluate pairs --json /", "not a plain file"),
        ("evaluate pairs --csv mine.onnx/scores/out.csv", "Cannot write to"),
        ("benchmark --json mine.onnx/out.json", "Cannot write to"),
    ],
)
def test_a_bad_path_is_refused_before_any_work(arguments, message, tmp_path, capsys):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    shutil.copy(bundled.checkpoint("rranet-lite").with_suffix(".onnx"), "mine.onnx")
    before = contents()
    assert main([*arguments.split(), "--model=mine.onnx"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ") and message in line
    assert contents() == before


def test_scores_may_lie_beside_the_photos_and_replace_earlier_ones(tmp_path):
    (earlier := tmp_path / "pairs" / "scores.json").write_text("{}")
    assert main(["evaluate", "pairs", *LITE, f"--json={earlier}", "--sheet=pairs/../a/b.png"]) == 0
    assert len(json.loads(earlier.read_text())["images"]) == 6
    assert (tmp_path / "a" / "b.png").exists()


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(
    ("arguments", "saved"),
    [
        ("evaluate pairs --json out.json --csv out.csv", {"out.json", "out.csv"}),
        ("benchmark --size 64x48 --seconds 0 --json out.json", {"out.json"}),
        ("run pairs/hazy/0.png -o out.png", {"out.png"}),
    ],
)
def test_a_closed_pipe_loses_no_file_and_shows_no_traceback(arguments, saved, unbuffered, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed:
        done = subprocess.run(
            [sys.executable, "-m", "dehaze_sdk", *arguments.split(), *LITE],
            stdout=closed,
            stderr=subprocess.PIPE,
            env=environment(PYTHONUNBUFFERED=unbuffered),
            text=True,
        )
    assert done.returncode == 1 and "BrokenPipeError" not in done.stderr
    assert {path.name for path in tmp_path.glob("out.*")} == saved
