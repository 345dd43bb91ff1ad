"""The training loop: one process or several under torchrun, resumable after a kill."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import torch
import torch.distributed as dist
from rich.console import Console
from rich.progress import Progress, TextColumn
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from dehaze_export import checkpoints
from dehaze_export.models import Network, build
from dehaze_export.training import heap, processes, recipes, sources, state
from dehaze_export.training.batches import Batches
from dehaze_export.training.cpu_gradients import FastCpuGradients
from dehaze_export.training.decoded import Decoded
from dehaze_export.training.losses import Objective
from dehaze_export.training.optimizers import Optimizer, rate_at
from dehaze_export.training.options import Folders, TrainOptions, check_numbers, listed
from dehaze_export.training.record import Record
from dehaze_export.training.validation import mean_psnr
from dehaze_sdk import bundled
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import PathLike
from dehaze_sdk.pairs import Pair, find_pairs
from dehaze_sdk.signals import uninterrupted

__all__ = ["TrainOptions", "train"]

FINE_TUNING_RATE = 3e-4


def train(
    model: str | None,
    data: Folders,
    output_dir: PathLike | None = None,
    options: TrainOptions | None = None,
) -> Path:
    """Train, or resume the run in `output_dir`. Return the path of the weights.

    With no `model`, it is the one that `options.weights` holds, else rranet.
    """
    options = options or TrainOptions()
    check_numbers(options)
    data, held = listed(data), listed(options.validation)
    found, validation = find_pairs(data), find_pairs(held)
    if not found:
        raise DehazeError("There is no training data. Name a folder with --data.")
    pairs = sources.hold_out(found, data, held)
    with ExitStack() as stack:
        device = torch.device("cpu")
        if torch.cuda.is_available():
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
            torch.cuda.set_device(device)
        if dist.is_torchelastic_launched():
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
            stack.callback(dist.destroy_process_group)
        start = _starting_file(model, options.weights)
        network = _starting_network(model, start, options)
        folder = Path(output_dir or Path("runs") / (model or network.name))
        stages = _fit_recipe(network.name, options)
        if processes.rank() == 0:
            stack.enter_context(state.claim(folder))
        record = Record(network.name, data, found, pairs, start, options)
        run = _Run(network, stages, pairs, record, folder, options, device)
        stack.enter_context(run.decoded)
        stack.enter_context(heap.reused())
        sources.read_through(processes.share(validation))
        if not run.step:
            sources.read_through(processes.share(pairs), run.decoded.read)
        run.fit(validation)
        return run.weights_path


def _starting_file(model: str | None, weights: PathLike | None) -> Path | None:
    if weights is None:
        return None
    return bundled.checkpoint(model or bundled.DEFAULT) if weights == "bundled" else Path(weights)


def _starting_network(model: str | None, start: Path | None, options: TrainOptions) -> Network:
    if start is not None:
        return checkpoints.load(start, model)
    torch.manual_seed(options.seed)
    network = build(model or bundled.DEFAULT)
    if options.recipe == "default":
        network.start_as_identity()
    return network


def _fit_recipe(model: str, options: TrainOptions) -> list[recipes.Stage]:
    stages = recipes.get(options.recipe, model)
    if options.weights is not None and options.recipe == "default":
        stages = (replace(stages[-1], rate=FINE_TUNING_RATE),)
    return recipes.resized(stages, options.steps, options.batch, options.rate)


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


class _Run:
    def __init__(
        self,
        network: Network,
        stages: list[recipes.Stage],
        pairs: list[Pair],
        record: Record,
        folder: Path,
        options: TrainOptions,
        device: torch.device,
    ) -> None:
        self.network = network.to(device).train()
        self.stages, self.record = stages, record
        self.steps = sum(stage.steps for stage in self.stages)
        self.pairs, self.folder, self.options, self.device = pairs, folder, options, device
        self.decoded = Decoded(folder)
        self.weights_path = folder / f"{self.network.name}.safetensors"
        self.optimizer = Optimizer(self.network, self.stages[0].optimizer)
        self.bf16 = options.mixed_precision and _has_bf16(device)
        self.step, self.seconds = 0, 0.0
        self._resume()

    @property
    def progress(self) -> float:
        by_time = self.seconds / (60 * self.options.minutes) if self.options.minutes else 0
        return max(self.step / self.steps, by_time)

    def fit(self, validation: list[Pair]) -> None:
        columns = (*Progress.get_default_columns(), TextColumn("{task.fields[note]}"))
        leads = processes.rank() == 0
        with (
            Progress(*columns, disable=not leads, refresh_per_second=1) as bar,
            SummaryWriter(self.folder, purge_step=self.step + 1) if leads else nullcontext() as log,
            self._saving_when_stopped(bar.console) if leads else nullcontext(),
        ):
            if leads:
                bar.console.print(self._opening(), highlight=False)
            task = bar.add_task(self.network.name, total=1, note="")
            bar.update(task, completed=self.progress)
            saved_at, clock = self.seconds, time.monotonic()
            for loss in self._losses():
                now = time.monotonic()
                self.seconds, clock = processes.agreed(self.seconds + now - clock), now
                if log is None:
                    continue
                log.add_scalar("train/loss", loss, self.step)
                bar.update(task, completed=self.progress, note=f"step {self.step} loss {loss:.4f}")
                if self.seconds - saved_at >= self.options.save_seconds or self.progress >= 1:
                    self._save()
                    if validation:
                        score = mean_psnr(self.network, validation, self.device)
                        log.add_scalar("validation/psnr", score, self.step)
                    log.flush()
                    saved_at = self.seconds
        if leads:  # a kill may have come between the last state and its weights
            checkpoints.save(self.network, self.weights_path)

    @contextmanager
    def _saving_when_stopped(self, console: Console) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            if self.step:
                self._save()
                console.print(f"Saved step {self.step}. Run the same command to resume.")
            raise

    def _opening(self) -> str:
        if self.progress >= 1:
            return f"This run finished at step {self.step}. Raise --steps or --minutes to go on."
        photos = sum(pair.hazy == pair.clear for pair in self.pairs)
        line = f"Training on {len(self.pairs) - photos} pairs, {photos} clear photos"
        line += f" ({self.record.held_out} held out)" if self.record.held_out else ""
        return line + (f", from step {self.step}" if self.step else "")

    def _losses(self) -> Iterator[float]:
        """Take each step that is left, through every stage."""
        ends = [steps / self.steps for steps in accumulate(stage.steps for stage in self.stages)]
        for stage, (start, end) in zip(self.stages, pairwise([0, *ends]), strict=True):
            if self.progress >= end:
                continue
            if self.optimizer.kind != stage.optimizer:
                self.optimizer = Optimizer(self.network, stage.optimizer)
            objective = Objective(stage.losses, self.options.features).to(self.device)
            seed = (self.options.seed, processes.rank())
            batches = Batches(self.pairs, stage, seed, self.decoded.read)
            for batch in processes.load(batches, range(self.step, self.steps), self.device):
                with _explaining_memory(stage):
                    loss = self._differentiate(stage, objective, batch)
                done = (self.progress - start) / (end - start)
                with uninterrupted():  # half an update must not be saved
                    self.optimizer.step(rate_at(stage, self.step, done))
                    self.step += 1
                yield loss
                if self.progress >= end:
                    break

    def _differentiate(
        self, stage: recipes.Stage, objective: Objective, batch: Sequence[Tensor]
    ) -> float:
        hazy, clear, *thumbnail = (images.to(self.device) / 255 for images in batch)
        # With its statistics frozen the network equals its fused form, which is cheaper to run.
        forward = self.network.fold() if stage.frozen_norm else self.network
        with (
            torch.autocast(self.device.type, torch.bfloat16, self.bf16),
            FastCpuGradients() if self.device.type == "cpu" else nullcontext(),
        ):
            result = forward(hazy, *thumbnail)
        loss = objective(result.float(), clear, hazy)
        self.network.zero_grad()
        loss.backward()
        processes.average([p.grad for p in self.network.parameters() if p.grad is not None])
        if not nn.utils.clip_grad_norm_(self.network.parameters(), 0.5).isfinite():
            raise DehazeError(  # the saved state may already be past help
                f"Training diverged at step {self.step}. "
                "Run it with a lower --rate, in another --output-dir if it diverges again."
            )
        return float(loss.detach())

    def _save(self) -> None:
        saved = {
            "state_dict": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "optimizer kind": self.optimizer.kind,
            "step": self.step,
            "seconds": self.seconds,
        }
        with uninterrupted():
            state.save(self.folder, saved | self.record.entries())
            checkpoints.save(self.network, self.weights_path)

    def _resume(self) -> None:
        if (saved := state.load(self.folder)) is None:
            if self.weights_path.exists():
                raise DehazeError(f"{self.weights_path} exists. Choose another --output-dir.")
            return
        self.step, self.seconds = saved["step"], saved["seconds"]
        self.record.check(saved, self.folder, finished=self.progress >= 1)
        self.network.load_state_dict(checkpoints.migrate(saved["state_dict"]))
        # A state from 0.1.0 names no optimiser. Its default recipe had only Muon.
        unnamed = "muon" if self.options.recipe == "default" else self.optimizer.kind
        kind = saved.get("optimizer kind", unnamed)
        if kind in {stage.optimizer for stage in self.stages}:
            self.optimizer = Optimizer(self.network, kind)
            self.optimizer.load_state_dict(saved["optimizer"])


@contextmanager
def _explaining_memory(stage: recipes.Stage) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # the CPU's allocator has no exception type of its own
        if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise DehazeError(
                f"A batch of {stage.batch} does not fit in memory. Run it with a lower --batch."
            ) from error
        raise
