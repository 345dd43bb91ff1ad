"""Dehazing photo files: one, or a folder mirrored into another."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dehaze_sdk.concurrency import ordered_map, photo_workers
from dehaze_sdk.engine import DehazeEngine, check_strength
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import SCRATCH_PREFIX, read_bytes, write_atomic
from dehaze_sdk.media import photos
from dehaze_sdk.progress import progress_bar


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    strength: float = 1.0
    compare: bool = False  # write before and after side by side
    overwrite: bool = False
    steady: bool = True  # suppress flicker in video

    def __post_init__(self) -> None:
        check_strength(self.strength)


@dataclass
class Report:
    written: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)  # outputs that were there already
    failed: dict[Path, str] = field(default_factory=dict)  # by input, the reason
    left_out: list[str] = field(default_factory=list)  # what one file had, and its output lacks


class Job(NamedTuple):
    source: Path
    target: Path


Outcome = tuple[Job, str]  # with the reason for a failure, or ""


def check_target(source: Path | None, target: Path, options: JobOptions) -> None:
    if not target.exists():
        return
    if source is not None and target.samefile(source):
        raise DehazeError(f"{target} is the input. Choose another output.")
    if not options.overwrite:
        raise DehazeError(f"{target} exists. Choose another output, or add --overwrite.")


def dehaze_photo(engine: DehazeEngine, job: Job, options: JobOptions) -> list[str]:
    """Return the names of what the output could not hold."""
    kind = photos.format_of(job.target)
    photo = photos.read(job.source)
    same_format = photos.FORMATS.get(job.source.suffix.lower()) == kind
    if options.strength == 0 and same_format and not options.compare:
        write_atomic(job.target, read_bytes(job.source))  # encoding a JPEG again would change it
        return []
    clear = engine.run(photo.pixels, strength=options.strength, color="rgb")
    photo.pixels = np.hstack([photo.pixels, clear]) if options.compare else clear
    if options.compare and photo.bands is not None:
        photo.bands = np.hstack([photo.bands] * 2)
    photos.write(photo, job.target)
    return ["the bands after RGB"] if photo.bands is not None and kind != "TIFF" else []


def attempt(engine: DehazeEngine, job: Job, options: JobOptions) -> Outcome:
    try:
        dehaze_photo(engine, job, options)
    except DehazeError as error:
        return job, str(error)
    return job, ""


def on_threads(
    engine: DehazeEngine, options: JobOptions
) -> Callable[[list[Job]], Iterable[Outcome]]:
    workers = photo_workers()
    return lambda jobs: ordered_map(
        lambda job: attempt(engine, job, options), jobs, workers, workers
    )


def dehaze_folder(
    source: Path,
    target: Path,
    options: JobOptions,
    execute: Callable[[list[Job]], Iterable[Outcome]],
) -> Report:
    """Plan the jobs, and collect what `execute` makes of them, here or on a cluster."""
    report = Report()
    jobs = _plan(source, target, options, report)
    with progress_bar() as bar:
        for job, failure in bar.track(
            execute(jobs) if jobs else [], len(jobs), description="Photos"
        ):
            if failure:
                report.failed[job.source] = failure
            else:
                report.written.append(job.target)
    for folder in {job.target.parent for job in jobs}:
        for leftover in folder.glob(f"{SCRATCH_PREFIX}*"):  # from a run or worker that was killed
            leftover.unlink(missing_ok=True)
    return report


def _plan(source: Path, target: Path, options: JobOptions, report: Report) -> list[Job]:
    if target.exists() and (not target.is_dir() or target.samefile(source)):
        raise DehazeError(f"{target} is a file or the input itself. Choose another output folder.")
    sources = photos.find_photos(source, skip=target)
    if not sources:
        raise DehazeError(f"{source} holds no photos. Check the path; name a video on its own.")
    inputs = {path.resolve() for path in sources}
    claims = defaultdict(list)
    for path in sources:
        output = target / path.relative_to(source)
        claims[str(output.parent.resolve() / output.name).casefold()].append(Job(path, output))
    folds_case = any(len(rivals) > 1 for rivals in claims.values()) and _folds_case(target)
    jobs = []
    for rivals in claims.values():
        for job in rivals:
            twins = [r for r in rivals if folds_case or r.target.resolve() == job.target.resolve()]
            if job.target.resolve() in inputs:
                report.failed[job.source] = (
                    f"{job.target} is an input. Choose another output folder."
                )
            elif job != twins[0]:
                report.failed[job.source] = f"{twins[0].source} has the same output. Rename one."
            elif job.target.exists() and not options.overwrite:
                report.skipped.append(job.target)
            else:
                jobs.append(job)
    return jobs


def _folds_case(folder: Path) -> bool:
    """A memory card or a network share may see a.jpg and A.JPG as one file."""
    probe = folder / f"{SCRATCH_PREFIX}case"
    write_atomic(probe, b"")
    try:
        return probe.with_name(probe.name.upper()).exists()
    finally:
        probe.unlink()
