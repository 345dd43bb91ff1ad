"""The README's commands and snippets, the examples, and the benchmark scripts at a small size."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from fractions import Fraction

import cv2
import pytest

from benchmarks import plain
from dehaze_export import checkpoints
from dehaze_export.cli import export_main
from dehaze_sdk import bundled, probes
from dehaze_sdk.backends import cuda
from dehaze_sdk.cli import main
from dehaze_sdk.media.video_writer import VideoWriter, open_output
from dehaze_sdk.metrics import psnr
from support import ROOT, environment, python, write_pairs

EXAMPLES = ROOT / "examples"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A folder with the files that the docs speak of."""
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("photo.jpg", probes.sample((160, 120)))
    write_pairs(tmp_path / "pairs")
    shutil.copytree("pairs/hazy", "photos")
    with open_output(tmp_path / "drive.mp4") as output:
        writer = VideoWriter.plain(output, probes.sample((64, 48)), Fraction(1, 30))
        for number in range(5):
            writer.write(probes.sample((64, 48)), number)
    return tmp_path


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def test_the_readme(home):
    commands = [shlex.split(line, comments=True) for line in "".join(blocks("sh")).splitlines()]
    programs = {"dehaze": main, "dehaze-export": export_main}
    ours = [command for command in commands if command and command[0] in programs]
    assert len(ours) >= 4
    for program, *arguments in ours:
        assert programs[program](arguments) == 0
    for snippet in blocks("python"):
        exec(snippet if cuda.gpu_count() else snippet.replace(".plan", ".onnx"), {})
    assert cv2.imread("clear.png").shape == (120, 160, 3)


def test_links_in_the_docs_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_demo(home):
    assert "166.11" in python(EXAMPLES / "demo.py")
    assert cv2.imread("demo-output/before-after.jpg").shape == (1200, 3200, 3)


def test_camera_loop(home):
    python(EXAMPLES / "camera_loop.py", "drive.mp4", "last.png")
    assert cv2.imread("last.png").std() > 1.2 * probes.sample((64, 48)).std()


def test_fine_tuning_through_to_a_plan(home):
    pytest.importorskip("tensorrt_rtx")
    python(EXAMPLES / "fine_tune.py", "pairs", "pairs", 0.02)
    assert b'"weights": "file rranet-lite' in (home / "runs/mine/rranet-lite.plan").read_bytes()


def benchmark(name, folder, *arguments):
    python("-m", f"benchmarks.{name}", "--json", folder / "out.json", *arguments, cwd=ROOT)
    return json.loads((folder / "out.json").read_text())["rows"]


def test_cpu_benchmark_compares_like_with_like(tmp_path):
    rows = benchmark("cpu", tmp_path, "rranet:64x48", "--seconds=0")
    distances = [row["db_from_fp32"] for row in rows if "db_from_fp32" in row]
    assert len(distances) >= 3 and min(distances) > 40


@pytest.mark.parametrize("name", bundled.MODELS)
def test_each_training_form_exports_as_a_baseline(name):
    network, frame = checkpoints.load(bundled.checkpoint(name)), probes.sample((64, 48))
    assert psnr(plain.on_onnxruntime(network)(frame), plain.eager(network)(frame)) > 60


def test_breadth_and_quality_benchmarks(home):
    model = ("--models", bundled.MODELS[1])
    rows = benchmark("breadth", home, *model, "--sizes=65x49", "--seconds=0", "--frames=1")
    assert all(rows[1][interface] > 0 for interface in ("run", "map", "folder", "video"))
    scores = {row["row"]: row["psnr"] for row in benchmark("quality", home, home / "pairs", *model)}
    assert scores["rranet-lite"] > scores["untouched input"]


def test_gpu_benchmark_rehearsal_survives_a_failing_row(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu", "--rehearse", "--minutes=15"]
    cases = ["rranet:64x48", "--json", tmp_path / "out.json"]
    # ONNX Runtime is made to fail, by a module of its name that comes first on the path.
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('broken on purpose')")
    env = environment(PYTHONPATH=str(tmp_path))
    assert subprocess.run([*command, *cases], cwd=ROOT, env=env, check=False).returncode == 1
    rows = {row["row"]: row for row in json.loads((tmp_path / "out.json").read_text())["rows"]}
    assert [name for name, row in rows.items() if "error" in row] == ["onnxruntime"]
    for name in ("aoti", "torch.compile", "eager fp16", "eager fp32"):
        assert rows[name]["db_from_fp32"] > 50 and rows[name]["times_floor"] > 0
    assert rows["aoti"]["faster_than_compile"] > 0 and (tmp_path / "out.rranet-64x48.txt").exists()
