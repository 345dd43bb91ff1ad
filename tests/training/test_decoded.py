import cv2
import numpy as np
import pytest
import torch

from dehaze_export import checkpoints
from dehaze_export.training import decoded, recipes
from dehaze_export.training.batches import Batches
from dehaze_export.training.loop import TrainOptions, train
from dehaze_sdk.pairs import Pair, find_pairs
from support import write_pairs

SIZE = (1200, 900)
PAIR_BYTES = 2 * 3 * SIZE[0] * SIZE[1]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("large"), 3, SIZE)


@pytest.mark.parametrize("model", ["rranet", "rranet-lite"])
@pytest.mark.parametrize("folder", [".", "clear"])
def test_mapped_photos_make_the_same_batches_and_are_decoded_once(
    model, folder, data, tmp_path, monkeypatch
):
    pairs, stage = find_pairs([data / folder]), recipes.get("default", model)[-1]
    plain = Batches(pairs, stage, [0])
    expected = [plain[step] for step in range(4)]
    reads, read = [], Pair.read
    monkeypatch.setattr(Pair, "read", lambda pair: reads.append(pair) or read(pair))
    with decoded.Decoded(tmp_path) as photos:
        for step in range(4):  # each as a new worker would
            batch = Batches(pairs, stage, [0], photos.read)[step]
            assert all(map(torch.equal, batch, expected[step]))
    assert sorted(reads) == pairs
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("limit", "mapped"), [("size", 1), ("free space", 2), ("writing", 0)])
def test_pairs_past_a_limit_are_read_all_the_same(limit, mapped, data, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    def usage(folder):
        used = sum(path.stat().st_size for path in folder.iterdir())
        return type("Usage", (), {"free": 5 * PAIR_BYTES - used})

    if limit == "size":
        monkeypatch.setattr(decoded, "MAX_BYTES", 1.5 * PAIR_BYTES)
    elif limit == "free space":
        monkeypatch.setattr(decoded.shutil, "disk_usage", usage)
    else:
        monkeypatch.setattr(np, "save", fail)
    with decoded.Decoded(tmp_path) as photos:
        for pair in find_pairs([data]) * 2:
            assert np.array_equal(photos.read(pair), pair.read())
        assert len(list(photos.folder.iterdir())) == mapped


def test_what_a_killed_run_left_is_not_trusted(tmp_path):
    (pair,) = find_pairs([write_pairs(tmp_path / "data", 1, SIZE)])
    with decoded.Decoded(tmp_path) as killed:
        killed.read(pair)
        cv2.imwrite(str(pair.hazy), np.full((*SIZE[::-1], 3), 7, np.uint8))
        with decoded.Decoded(tmp_path) as resumed:
            assert (resumed.read(pair)[0] == 7).all()


def test_a_run_leaves_no_copy_of_the_photos(data, tmp_path):
    weights = train("rranet", [data], tmp_path, TrainOptions(steps=1, batch=1))
    assert checkpoints.load(weights).name == "rranet"
    left = {path.name for path in tmp_path.iterdir() if "tfevents" not in path.name}
    assert left - {".lock"} == {"rranet.safetensors", "state.pt"}
