import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dehaze_export import checkpoints
from dehaze_export.cli import train_main
from dehaze_export.models import build
from dehaze_export.training import recipes
from dehaze_export.training.cpu_gradients import FastCpuGradients
from dehaze_export.training.loop import TrainOptions, train
from dehaze_export.training.losses import Objective
from dehaze_export.training.optimizers import Optimizer
from dehaze_sdk import DehazeError, bundled
from dehaze_sdk.pairs import Pair, find_sets
from support import TORCHRUN, environment, python, randomised, write_pairs

MAIN = "import sys; from dehaze_export.cli import train_main; sys.exit(train_main())"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"))


def curve(folder, name):
    return [event.value for event in EventAccumulator(str(folder)).Reload().Scalars(name)]


def test_training_learns_and_draws_curves(data, tmp_path):
    options = TrainOptions(steps=30, batch=2, validation=[data], save_seconds=0.5)
    assert checkpoints.load(train("rranet", [data], tmp_path, options)).name == "rranet"
    assert len(curve(tmp_path, "train/loss")) == 30
    untouched = np.mean(
        [
            10 * np.log10(255**2 / np.mean((h - c.astype(float)) ** 2))
            for h, c in map(Pair.read, find_sets(data)[data])
        ]
    )
    assert curve(tmp_path, "validation/psnr")[-1] > untouched + 1


@pytest.mark.parametrize(
    ("model", "recipe"),
    [("rranet", "rranet-paper"), ("rranet-lite", "default"), ("mixdehazenet", "default")],
)
def test_fine_tuning_starts_from_the_bundled_weights(model, recipe, data, tmp_path):
    command = f"--model {model} --recipe {recipe} --weights bundled --steps 2 --batch 1".split()
    assert train_main([*command, "--data", str(data / "clear"), "--output-dir", str(tmp_path)]) == 0
    tuned, start = (
        checkpoints.load(path).output_layer.weight
        for path in (next(tmp_path.glob("*.safetensors")), bundled.checkpoint(model))
    )
    assert 0 < (tuned - start).abs().max() < 0.01


def test_the_model_is_the_one_that_the_weights_hold(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = bundled.checkpoint("rranet-lite")
    assert train_main([f"--data={data}", f"--weights={start}", "--steps=1", "--batch=1"]) == 0
    assert checkpoints.load("runs/rranet-lite/rranet-lite.safetensors").name == "rranet-lite"


@pytest.mark.parametrize("model", ["rranet", "rranet-lite"])  # killed under Muon, and under SOAP
def test_a_killed_run_resumes_to_the_same_weights(model, data, tmp_path):
    command = ["-c", MAIN, "--data", data, "--steps=16", "--batch=1", "--save-seconds=0"]
    command.append(f"--model={model}")
    process = subprocess.Popen(
        [sys.executable, *command, "--output-dir", tmp_path / "a"], env=environment()
    )
    while not (tmp_path / "a" / "state.pt").exists() and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    process.wait()
    assert checkpoints.read_pickle(tmp_path / "a" / "state.pt")["step"] < 16
    for run in "ab":
        python(*command, "--output-dir", tmp_path / run)
    resumed, straight = (checkpoints.load(tmp_path / run / "state.pt") for run in "ab")
    torch.testing.assert_close(resumed.state_dict(), straight.state_dict())
    with pytest.raises(DehazeError, match="other data"):
        train(model, [data / "clear"], tmp_path / "a")


def test_a_finished_run_is_not_passed_off_as_one_with_other_settings(data, tmp_path):
    options = TrainOptions(steps=2, batch=1)
    weights = train("rranet", [data], tmp_path, options).read_bytes()
    for name, value in {"steps": 1, "minutes": 9, "batch": 2, "rate": 0.01, "seed": 1}.items():
        with pytest.raises(DehazeError, match=f"finished run with other --{name}"):
            train("rranet", [data], tmp_path, replace(options, **{name: value}))
    assert (tmp_path / "rranet.safetensors").read_bytes() == weights
    train("rranet", [data], tmp_path, options)
    assert checkpoints.read_pickle(tmp_path / "state.pt")["step"] == 2
    train("rranet", [data], tmp_path, replace(options, steps=3, rate=1e-4))
    assert checkpoints.read_pickle(tmp_path / "state.pt")["step"] == 3


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--seed=-1", "--seed is -1"),
        (f"--seed={2**64}", "--seed is 1844"),
        ("--rate=inf", "--rate is inf"),
        ("--output-dir=notes", "Cannot write to notes"),
        ("--output-dir=notes/run", "Cannot write to notes"),
    ],
)
def test_a_bad_argument_gets_one_line(argument, message, data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").write_text("mine")
    assert train_main(["--data", str(data), "--steps=1", argument]) == 1
    assert capsys.readouterr().err.startswith(f"error: {message}")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_run_that_diverges_says_how_to_start_again(data, tmp_path):
    with pytest.raises(DehazeError, match=r"diverged.*lower --rate, in another --output-dir"):
        train("rranet", [data], tmp_path, TrainOptions(steps=9, batch=1, rate=1e30))
    assert not (tmp_path / "rranet.safetensors").exists()


def test_a_batch_too_large_for_memory_is_explained(data, tmp_path, monkeypatch):
    monkeypatch.setattr(Objective, "forward", lambda *_: torch.empty(2**60))
    with pytest.raises(DehazeError, match=r"A batch of 3 does not fit.*lower --batch"):
        train("rranet", [data], tmp_path, TrainOptions(steps=1, batch=3))


def test_two_processes_share_their_gradients_and_a_time_budget(data, tmp_path):
    script = tmp_path / "run.py"
    script.write_text(f"""
import os
from dehaze_export import checkpoints, cli
from dehaze_export.training import loop
fit = loop._Run.fit
def fit_and_keep(run, validation):
    fit(run, validation)
    checkpoints.save(run.network, run.folder / os.environ["RANK"])
loop._Run.fit = fit_and_keep
assert not cli.train_main(["--data={data}", "--output-dir=out", "--batch=1", "--minutes=0.04"])
""")
    said = python(*TORCHRUN, script, cwd=tmp_path, env=environment(GLOO_SOCKET_IFNAME="lo"))
    assert said.count("Wrote") == 1
    first, second = (checkpoints.load(tmp_path / "out" / rank) for rank in "01")
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert first.tail.weight.abs().max() > 0
    assert 2.4 <= checkpoints.read_pickle(tmp_path / "out" / "state.pt")["seconds"] < 30


@pytest.mark.parametrize("name", bundled.MODELS)
def test_fast_gradients_are_the_same_gradients(name):
    network, image = randomised(name), torch.rand(2, 3, 40, 44)
    expected = torch.autograd.grad(network(image).square().mean(), list(network.parameters()))
    with FastCpuGradients():
        loss = network(image).square().mean()
    torch.testing.assert_close(
        torch.autograd.grad(loss, list(network.parameters())), expected, rtol=1e-2, atol=1e-4
    )


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: x.amax(1, keepdim=True),
        *(
            partial(torch.nn.functional.pad, pad=margins, mode="reflect")
            for margins in ([0] * 4, [1] * 4, [4] * 4, [1, 2, 3, 0])
        ),
    ],
)
def test_fast_gradients_are_exact_at_ties_and_corners(operation):
    torch.manual_seed(0)
    x = torch.randint(3, (2, 4, 5, 7)).double().requires_grad_()
    expected = operation(x)
    with FastCpuGradients():
        result = operation(x)
    assert torch.equal(result, expected)
    slope = torch.rand_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, slope) for y in (result, expected)))


def test_stages_share_the_steps_and_follow_the_rate():
    stages = recipes.get("default", "rranet")[:2]
    first, second = recipes.resized(stages, 100, 3, 0.01)
    assert (first.steps + second.steps, first.batch, second.batch, first.rate) == (100, 3, 3, 0.01)
    assert first.steps / second.steps == pytest.approx(stages[0].steps / stages[1].steps, rel=0.05)
    assert second.rate / first.rate == pytest.approx(stages[1].rate / stages[0].rate)
    assert [stage.steps for stage in recipes.resized(stages, 1, None, None)] == [1]


@pytest.mark.parametrize("model", ["rranet", "rranet-lite"])
def test_a_run_saved_by_0_1_0_resumes(model, data, tmp_path):
    train(model, [data], tmp_path, TrainOptions(steps=1, batch=1))
    state = checkpoints.read_pickle(tmp_path / "state.pt")
    del state["optimizer kind"], state["settings"], state["data folders"]
    state["state_dict"] = {k: v for k, v in state["state_dict"].items() if "contrast" not in k}
    network = build(model)
    if model == "rranet-lite":
        del network.maps.contrast
    state["optimizer"] = Optimizer(network, "muon").state_dict()
    torch.save(state, tmp_path / "state.pt")
    train(model, [data], tmp_path, TrainOptions(steps=6, batch=1))
    assert checkpoints.read_pickle(tmp_path / "state.pt")["step"] == 6
