import json
import os
import sys

import cv2
import pytest

from dehaze_export.cli import export_main
from dehaze_sdk import bundled, installs, machine
from dehaze_sdk.cli import main
from support import environment, python


def test_run_a_photo(tmp_path):
    assert main(["run", str(bundled.SAMPLE), "-o", str(tmp_path / "clear.jpg")]) == 0
    assert (
        cv2.imread(str(tmp_path / "clear.jpg")).std() > 1.3 * cv2.imread(str(bundled.SAMPLE)).std()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run missing.jpg -o out.jpg", "does not exist"),
        ("run missing.jpg", "Add -o"),
        ("run missing.jpg -o out.jpg --strength 7", "from 0 to 1"),
        ("run 0", "--preview"),
        ("benchmark --size wide", "not a size"),
        ("benchmark --model mixdehazenet-l", "--random-weights"),
        ("evaluate missing", "not a folder"),
    ],
)
def test_mistakes_get_one_line(arguments, message, capsys):
    assert main(arguments.split()) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("error: ") and message in last


def test_a_missing_extra_names_its_command(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert export_main(["--format", "onnx"]) == 1
    assert "pip install '.[export]'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "published", "parameters"),
    [("rranet", "166.11", 302_726), ("mixdehazenet-s --random-weights", "14.56", 3_164_944)],
)
def test_benchmark(model, published, parameters, tmp_path, capsys):
    command = f"benchmark --model {model} --device cpu --size 64x48 --seconds 0 --json {tmp_path}/b"
    assert main(command.split()) == 0
    assert published in capsys.readouterr().out
    result = json.loads((tmp_path / "b").read_text())
    whole = result["whole_call"]
    assert (
        0
        < result["device_only"]["median_ms"]
        < whole["median_ms"]
        <= whole["p95_ms"]
        <= whole["p99_ms"]
    )
    assert whole["fps"] == pytest.approx(1000 / whole["median_ms"])
    assert result["parameters"] == parameters and "openvino" in result["machine"]["versions"]


def test_doctor(capsys, monkeypatch):
    assert main(["doctor"]) == 0
    assert "ok      default choice: rranet" in capsys.readouterr().out
    wheels = {"opencv-python", "opencv-python-headless", "onnxruntime", "onnxruntime-gpu"}
    monkeypatch.setattr(installs, "installed", wheels.__contains__)
    assert main(["doctor"]) == 1
    printed = capsys.readouterr().out
    assert "pip uninstall -y onnxruntime-gpu onnxruntime && pip install onnxruntime-gpu" in printed
    assert "opencv-python-headless and opencv-python are installed over each other" in printed


def test_doctor_answers_when_opencv_does_not_import():
    script = """
import sys
from dehaze_sdk import cli, installs
sys.modules["cv2"], sys.stderr = None, sys.stdout
installs.installed = lambda name: name.startswith("opencv-python")
assert cli.main(["doctor"]) == 1
"""
    assert "pip install opencv-python-headless" in python("-c", script)


def test_an_output_that_is_not_a_file_is_left_alone(tmp_path, capsys):
    os.mkfifo(pipe := tmp_path / "pipe.jpg")
    assert main(["run", str(bundled.SAMPLE), "-o", str(pipe), "--overwrite"]) == 1
    assert pipe.is_fifo() and "not a plain file" in capsys.readouterr().err


def test_a_boards_power_mode_and_clocks(tmp_path, monkeypatch):
    clock = tmp_path / "sys/class/devfreq/17000000.gpu/cur_freq"
    clock.parent.mkdir(parents=True)
    clock.write_text("918000000\n")
    (tmp_path / "nvpmodel").write_text("#!/bin/sh\necho 'NV Power Mode: MAXN'\necho 0")
    (tmp_path / "nvpmodel").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert machine.jetson_state(tmp_path) == {"power_mode": "MAXN", "gpu_mhz": 918}


def test_importing_is_quiet():
    script = """
import os, sys
before = dict(os.environ)
import dehaze_sdk.cli
print("numpy" in sys.modules, before == os.environ)
from dehaze_sdk import DehazeEngine
DehazeEngine(device="cpu")
print({"torch", "onnx", "dehaze_export", "tensorrt", "tensorrt_rtx", "av"} & sys.modules.keys())
"""
    assert python("-c", script).split() == ["False", "True", "set()"]


def test_nothing_opens_a_connection_or_starts_telemetry(tmp_path):
    """ONNX Runtime's uploader is native, so it shows only by the identifier that it stores."""
    script = f"""
import os, sys
def refuse(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request"):
        print(event, flush=True)
        os._exit(1)
sys.addaudithook(refuse)
from dehaze_export import export
from dehaze_sdk.cli import main
export("rranet-lite", formats=["onnx"])
for backend in ("openvino", "onnxruntime"):
    assert not main(["run", {str(bundled.SAMPLE)!r}, "-o", backend + ".png", "--backend", backend])
assert not [name for name in sys.modules if name.startswith("openvino_telemetry")]
"""
    (home := tmp_path / "home").mkdir()
    ignored = ("CI", "ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME")
    env = {k: v for k, v in environment(HOME=str(home)).items() if k not in ignored}
    python("-c", script, cwd=tmp_path, env=env)
    assert not list(home.rglob("*"))
