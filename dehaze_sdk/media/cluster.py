"""A folder on Ray Data: the jobs of `dehaze run`, with one engine in each worker."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

from dehaze_sdk import bundled
from dehaze_sdk.artefact import Artefact
from dehaze_sdk.engine import DehazeEngine
from dehaze_sdk.errors import DehazeError, last_line, require
from dehaze_sdk.files import PathLike
from dehaze_sdk.media import jobs
from dehaze_sdk.media.jobs import Job, JobOptions, Outcome, Report

_BLOCK = 16  # photos in one task; a worker's death repeats no more than its tasks


class _Worker:
    def __init__(self, model: str, engine: dict[str, str], options: JobOptions) -> None:
        self._model, self._settings, self._options = model, engine, options
        self._engine: DehazeEngine | None = None

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        todo = [
            Job(Path(s), Path(t)) for s, t in zip(batch["source"], batch["target"], strict=True)
        ]
        try:
            self._engine = self._engine or DehazeEngine(self._model, **self._settings)
            failures = [
                failure for _, failure in jobs.on_threads(self._engine, self._options)(todo)
            ]
        except DehazeError as error:
            failures = [str(error)] * len(todo)
        return {**batch, "failure": failures}


def _start(ray: Any) -> None:
    # Ray 2.61's API server asks cloud metadata addresses where it is running, even with usage
    # statistics and the dashboard off. Nothing here needs that server, and no option omits it.
    node = require("ray._private.node", "ray").Node
    try:
        with patch.object(node, "start_api_server"):
            ray.init(os.environ.get("RAY_ADDRESS", "local"), include_dashboard=False)
    except ConnectionError as error:
        raise DehazeError(f"Cannot reach Ray ({last_line(error)}). Check RAY_ADDRESS.") from error


def dehaze_on_ray(
    source: PathLike,
    target: PathLike,
    model: PathLike = bundled.DEFAULT,
    *,
    options: JobOptions | None = None,
    workers: int | None = None,
    **engine: str,
) -> Report:
    """Dehaze a folder that every node sees at the same path. `engine` goes to `DehazeEngine`.

    It uses the Ray that the caller has started, else the cluster in RAY_ADDRESS, else a local one.
    By default there is a worker for each GPU, or else for every four cores.
    """
    chosen = options or JobOptions()
    if not Path(source).is_dir():
        raise DehazeError(f"{source} is not a folder. Ray is for folders of photos.")
    path = Artefact.open(model).path
    name = str(model if model in bundled.NAMES else path.absolute())
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if not os.environ.get("RAY_ADDRESS"):  # a local Ray listens on loopback only
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray, data = require("ray", "ray"), require("ray.data", "ray")

    def execute(todo: list[Job]) -> Iterator[Outcome]:
        if not ray.is_initialized():
            _start(ray)
        resources = ray.cluster_resources()
        gpus = 0 if engine.get("device") == "cpu" else int(resources.get("GPU", 0))
        count = min(workers or gpus or max(1, int(resources["CPU"]) // 4), len(todo))
        rows = [{"source": str(job.source), "target": str(job.target)} for job in todo]
        dataset = data.from_items(rows, override_num_blocks=max(count, len(rows) // _BLOCK))
        # Ray repeats a dead worker's tasks. Writes are atomic, so a repeat leaves one whole file.
        done = dataset.map_batches(
            _Worker,
            fn_constructor_args=(name, engine, chosen),
            batch_size=None,
            compute=data.ActorPoolStrategy(size=count),
            num_cpus=min(4, int(resources["CPU"]) // count) or 1,
            num_gpus=min(1, gpus / count),
        )
        for row in done.iter_rows():
            yield Job(Path(row["source"]), Path(row["target"])), row["failure"]

    return jobs.dehaze_folder(Path(source).absolute(), Path(target).absolute(), chosen, execute)
