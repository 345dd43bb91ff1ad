"""One entry point for a photo, a folder or a video on disk."""

from pathlib import Path
from typing import Any

from dehaze_sdk.engine import DehazeEngine
from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import PathLike
from dehaze_sdk.media import jobs, photos
from dehaze_sdk.media.jobs import Job, JobOptions, Report


def dehaze_path(engine: DehazeEngine, source: PathLike, target: PathLike, **options: Any) -> Report:
    """Dehaze a photo, a video or a folder of photos. `options` are those of `JobOptions`.

    A single file that fails raises. In a folder, failures are listed in the report.
    """
    chosen = JobOptions(**options)
    into_folder = str(target).endswith(("/", "\\"))
    source, target = Path(source), Path(target)
    if source.is_dir():
        return jobs.dehaze_folder(source, target, chosen, jobs.on_threads(engine, chosen))
    if not source.exists():
        raise DehazeError(f"{source} does not exist. Check the path.")
    if into_folder or target.is_dir():
        target /= source.name
    jobs.check_target(source, target, chosen)
    if {source.suffix.lower(), target.suffix.lower()} & photos.FORMATS.keys():
        left_out = jobs.dehaze_photo(engine, Job(source, target), chosen)
    else:
        from dehaze_sdk.media.video import dehaze_video

        left_out = dehaze_video(engine, Job(source, target), chosen)
    return Report(written=[target], left_out=left_out)
