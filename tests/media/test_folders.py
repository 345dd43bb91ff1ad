import os
import resource
import signal
import sys
import threading
import time
from pathlib import Path

import cv2
import psutil
import pytest

from dehaze_sdk import DehazeError, probes
from dehaze_sdk.cli import main
from dehaze_sdk.media import dehaze_path, jobs
from dehaze_sdk.media.cluster import dehaze_on_ray

NAMES = ["a.jpg", "a.png", "day 2/é/b.png"]


def fill(folder, names=NAMES, size=(48, 32)):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(cv2.imencode(Path(name).suffix, probes.sample(size))[1])
    return folder


def listing(folder):
    return sorted(
        path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()
    )


def test_a_corrupt_file_is_listed_and_the_rest_finish(tmp_path, capsys):
    source = fill(tmp_path / "in")
    for name in ("broken.jpg", "notes.txt", "._a.jpg"):
        (source / name).write_bytes(b"not a photo")
    (source / "loop").symlink_to(source)
    assert main(["run", str(source), "-o", str(tmp_path / "out"), "--model=rranet-lite"]) == 1
    assert capsys.readouterr().err.count("failed: ") == 1
    assert listing(tmp_path / "out") == NAMES


def test_an_output_inside_the_input_is_not_read_back(lite, tmp_path):
    fill(tmp_path)
    assert len(dehaze_path(lite, tmp_path, tmp_path / "out").written) == 3
    (tmp_path / "out" / "a.jpg").write_bytes(b"mine")
    again = dehaze_path(lite, tmp_path, tmp_path / "out")
    assert (len(again.written), len(again.skipped)) == (0, 3)
    assert (tmp_path / "out" / "a.jpg").read_bytes() == b"mine"
    assert len(dehaze_path(lite, tmp_path, tmp_path / "out", overwrite=True).written) == 3
    assert listing(tmp_path / "out") == NAMES


def test_inputs_are_never_overwritten(lite, tmp_path):
    source = fill(tmp_path / "in", ["a.png", "in/a.png"])
    original = (source / "a.png").read_bytes()
    with pytest.raises(DehazeError, match="input itself"):
        dehaze_path(lite, source, source, overwrite=True)
    assert list(dehaze_path(lite, source, tmp_path, overwrite=True).failed) == [source / "in/a.png"]
    assert (source / "a.png").read_bytes() == original


@pytest.mark.parametrize("folds", [False, True])
def test_names_that_differ_by_case_never_collide(folds, lite, tmp_path, monkeypatch):
    if folds:
        monkeypatch.setattr(jobs, "_folds_case", lambda _: True)
    report = dehaze_path(lite, fill(tmp_path / "in", ["a.png", "A.png"]), tmp_path / "out")
    assert (len(report.written), len(report.failed)) == (2 - folds, folds)


def test_a_rerun_finishes_after_a_full_disk_or_a_kill(lite, tmp_path):
    source, target = fill(tmp_path / "in"), tmp_path / "out"
    whole = dehaze_path(lite, source, tmp_path / "whole").written[0].stat().st_size
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        for room, failures in ((whole - 5, 3), (whole + 5, 2)):  # the JPEG is the smallest
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            assert len(dehaze_path(lite, source, target).failed) == failures
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert listing(target) == ["a.jpg"]
    (target / ".dehaze-0123.png").write_bytes(b"what a kill leaves")
    assert len(dehaze_path(lite, source, target).written) == 2
    assert listing(target) == NAMES


def test_on_ray_every_photo_comes_out_once_though_a_worker_dies(engines, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    names = [f"{number:02}.png" for number in range(64)]
    source, target, killed = fill(tmp_path / "in", names, (320, 240)), tmp_path / "out", []
    (source / "broken.png").write_bytes(b"?")

    def kill_a_worker():
        deadline = time.monotonic() + 180
        while not list(target.glob("[0-9]*")) and time.monotonic() < deadline:
            time.sleep(0.01)
        ours = psutil.Process().children(recursive=True)
        worker = next(p for p in ours if "MapWorker" in " ".join(p.cmdline()))
        os.kill(worker.pid, signal.SIGKILL)
        killed.append(len(list(target.glob("[0-9]*"))))

    killer = threading.Thread(target=kill_a_worker, daemon=True)
    killer.start()
    try:
        report = dehaze_on_ray(source, target, "rranet", workers=2, device="cpu")
        started = [" ".join(p.cmdline()) for p in psutil.Process().children()]
        assert not any("UsageStatsHead" in command for command in started)
        assert sys.modules["ray"].util.get_node_ip_address() == "127.0.0.1"
    finally:
        sys.modules["ray"].shutdown()
    assert 0 < killed[0] < len(names)
    assert sorted(path.name for path in report.written) == listing(target) == names
    assert list(report.failed) == [source / "broken.png"]
    expected = engines("rranet").run(cv2.imread(str(source / names[0])))
    assert all(cv2.PSNR(cv2.imread(str(target / name)), expected) > 45 for name in names)
