from pathlib import Path

import cv2
import numpy as np
import pytest

from dehaze_sdk import DehazeError, probes
from dehaze_sdk.pairs import find_pairs, find_sets


def touch(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    "pairs",
    [
        [("hazy/a.jpg", "clear/a.png")],
        [("input/a.jpg", "target/a.jpg")],
        [("set/Hazy/01_hazy.png", "set/GT/01_GT.png")],
        [("01_hazy.png", "01_GT.png"), ("02_hazy.png", "02_GT.png")],
        [("hazy/01_outdoor_hazy.JPG", "gt/01_outdoor_GT.jpg")],
        [("hazy/0001_0.8_0.2.jpg", "gt/0001.png"), ("hazy/0001_1_0.04.jpg", "gt/0001.png")],
        [("hazy/1400_10.png", "clear/1400.png")],
        [("hazy/a_1.png", "clear/a_1.png"), ("hazy/a_2.png", "clear/a_2.png")],
        [("hazy/a/0.jpg", "gt/a/0.jpg"), ("hazy/b/0.jpg", "gt/b/0.jpg")],
        [("haze/part1/1_0.8_0.2.jpg", "clear/1.jpg"), ("haze/part2/1_1_0.1.jpg", "clear/1.jpg")],
        [("hazy/cafe\u0301/E\u0301.jpg", "gt/Caf\xe9/\xe9.jpg")],
        [("photos/x.jpg", "photos/x.jpg")],
        [("input/photos/x.jpg", "input/photos/x.jpg")],
        [("non-hazy/x.jpg", "non-hazy/x.jpg")],
        [("depth/x.jpg", "depth/x.jpg")],
    ],
)
def test_layouts(pairs, tmp_path):
    touch(tmp_path, [name for pair in pairs for name in pair] + ["hazy/._a.jpg", "notes.txt"])
    assert list(find_sets(tmp_path).values()) == [[(tmp_path / a, tmp_path / b) for a, b in pairs]]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["hazy/a.png", "hazy/b.png", "clear/a.png"], r"b\.png has no truth"),
        (["hazy/a.png", "clear/a.png", "clear/b.png"], r"b\.png has no hazy"),
        (["hazy/a.png", "clear/a.png", "clear/a.jpg"], r"a\.png matches both"),
        (["hazy/a/0.png", "gt/b/0.png"], r"a.0\.png has no truth"),
        (["hazy/a/0.png", "truth/a/0.png"], r"hazy.a.0\.png has no truth"),
        (["1_hazy.png", "1_GT.png", "2_hazy (1).png"], r"\(1\)\.png lies among pairs"),
        (["hazy_images/a.png", "clear_images/a.png"], "hazy_images is named as hazy"),
        (["Foggy/a.png", "gt/a.png"], "Foggy is named as hazy"),
        (["notes.txt"], "no photos"),
    ],
)
def test_unmatched_and_ambiguous_files_are_named(names, message, tmp_path):
    touch(tmp_path, names)
    with pytest.raises(DehazeError, match=message):
        find_sets(tmp_path)


def test_maps_and_previews_beside_pairs_are_not_clear_photos(tmp_path):
    passed_over = ["trans/1_1.png", "Depth/a/1.png", "preview.jpg"]
    touch(tmp_path, ["hazy/1_1_0.9.png", "clear/1.png", "more/2.png", *passed_over])
    assert [pair.clear.name for pair in find_pairs([tmp_path])] == ["1.png", "2.png"]


@pytest.mark.parametrize("seed", range(20))
def test_any_tree_of_sets_and_scenes_is_matched(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    expected = set()
    for home in rng.choice(["", "a", "b/c", "d/input"], 2, replace=False):
        sides = rng.choice(["hazy", "Haze", "input"]), rng.choice(["clear", "GT", "target"])
        for scene in rng.choice(["", "x", "y", "x/z"], 3, replace=False):
            expected.add(tuple(Path(home, side, scene, "0.png") for side in sides))
    touch(tmp_path, [path for pair in expected for path in pair])
    monkeypatch.chdir(tmp_path)
    assert sorted(find_pairs(["."])) == sorted(expected)


def test_a_part_of_a_hazy_folder_is_not_a_folder_of_clear_photos(tmp_path):
    touch(tmp_path, ["hazy/test/1.png"])
    assert len(find_pairs([tmp_path / "hazy" / "test"])) == 1  # a project may be called that
    touch(tmp_path, ["GT/test/1.png"])
    with pytest.raises(DehazeError, match=r"test lies in .*hazy, but its photos would count"):
        find_pairs([tmp_path / "hazy" / "test"])


def write_twice(root, first, second, change):
    """Write four scenes under the names `second`, and changed under the names `first`."""
    for number in range(4):
        clear = cv2.equalizeHist(cv2.cvtColor(probes.sample((160, 120)), cv2.COLOR_BGR2GRAY))
        clear = np.rot90(clear, number).copy()
        for name, image in ((first, change(clear)), (second, clear)):
            path = root / name.format(number, letter="abcd"[number])
            touch(root, [path])
            cv2.imwrite(str(path), image)


def veil(clear):
    return clear // 2 + 110


@pytest.mark.parametrize(
    ("hazy", "clear"),
    [
        ("trainA/{}.png", "trainB/{}.png"),
        ("synthetic/{letter}.jpg", "original/{letter}.jpg"),
        ("fog/{}.png", "clear/{}.png"),
        ("haze_images/{}_0.8_0.2.jpg", "clear_images/{}.png"),
        ("b_foggy/city/0_{}_beta_0.01.png", "b/city/0_{}.png"),
        ("hazy_{}.png", "gt_{}.png"),
        ("{}_foggy.png", "{}_clean.png"),
    ],
)
def test_pairs_under_any_other_names_do_not_count_as_clear(hazy, clear, tmp_path):
    write_twice(tmp_path, hazy, clear, veil)
    with pytest.raises(DehazeError) as refusal:
        find_sets(tmp_path)
    named = [tmp_path / name.format(0, letter="a") for name in (hazy, clear)]
    assert str(refusal.value).startswith("{} looks like {} under haze".format(*named))


def test_such_pairs_are_found_across_the_folders_given(tmp_path):
    write_twice(tmp_path, "fog/{}.png", "clear/{}.png", veil)
    with pytest.raises(DehazeError, match="under haze"):
        find_pairs([tmp_path / "clear", tmp_path / "fog"])


@pytest.mark.parametrize(
    ("folder", "change"),
    [
        ("copies", np.copy),
        ("small", lambda clear: cv2.resize(clear, None, fx=0.5, fy=0.5)),
        ("night", lambda clear: clear // 3),
        ("bright", lambda clear: cv2.convertScaleAbs(clear, alpha=1.4)),
        ("elsewhere", lambda clear: veil(clear[::-1])),
        ("clear/faded", veil),
    ],
)
def test_clear_photos_may_share_their_names(folder, change, tmp_path):
    write_twice(tmp_path, folder + "/{}.png", "photos/{}.png", change)
    assert [pair.hazy == pair.clear for pair in find_pairs([tmp_path])] == [True] * 8


def test_a_larger_truth_is_cropped_never_resized(tmp_path):
    truth = probes.sample((640, 480))
    cv2.imwrite(str(tmp_path / "1_GT.png"), truth)
    cv2.imwrite(str(tmp_path / "1_hazy.png"), truth[10:-10, 10:-10])
    (pair,) = find_sets(tmp_path)[tmp_path]
    assert np.array_equal(*pair.read())
    cv2.imwrite(str(pair.hazy), truth[::2, ::2])
    with pytest.raises(DehazeError, match="320x240 but its truth"):
        pair.read()
