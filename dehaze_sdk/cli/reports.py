"""Where `benchmark` and `evaluate` may save, checked before their work starts."""

from pathlib import Path

from dehaze_sdk.errors import DehazeError
from dehaze_sdk.files import check_writable
from dehaze_sdk.media.photos import FORMATS


def check(*paths: Path | None, model: str, photos: Path | None = None) -> None:
    """Refuse a path that cannot be written, or would replace an input or another report."""
    taken = {Path(model).resolve(): "the model"} if Path(model).is_file() else {}
    for path in filter(None, paths):
        check_writable(path)
        if path.resolve() in taken:
            raise DehazeError(f"{path} would replace {taken[path.resolve()]}. Choose another name.")
        if photos and path.suffix.lower() in FORMATS and _lies_in(path, photos):
            raise DehazeError(f"{path} would join the photos being scored. Save it elsewhere.")
        taken[path.resolve()] = "another report"


def _lies_in(path: Path, folder: Path) -> bool:
    """Photos are found through links too, so a path that leads through one counts."""
    steps = (path, *(step for step in path.absolute().parents if step.is_symlink()))
    places = (path.resolve(), *(step.parent.resolve() for step in steps))
    return any(place.is_relative_to(folder.resolve()) for place in places)
