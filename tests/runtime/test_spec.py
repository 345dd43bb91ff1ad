from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dehaze_sdk import DehazeError
from dehaze_sdk.artefact import Artefact
from dehaze_sdk.spec import Spec, parse_size

FORMAT_1 = (
    b'{"dehaze_format": 1, "model": "rranet", "weights": "bundled", "precision": "fp16", '
    b'"parameters": 302726, "macs": [6272, 76000.5], "multiple": 2, "min_side": 4, "widest": 16, '
    b'"max_pixels": 3686400, "max_size": [1920, 1920], "batch": 8, "thumbnail": null, '
    b'"bf16": true, "built_with": "tensorrt 10.3.0", "reference": "AAEC"}'
)
SPEC = Spec.find(FORMAT_1, Path("stored"))
sides = st.integers(1, 20_000)


def test_format_1_opens_whole():
    assert (SPEC.max_size, SPEC.macs, SPEC.batch) == ((1920, 1920), (6272, 76000.5), 8)
    assert SPEC.to_json().encode() == FORMAT_1[:-1] + b', "thick_reference": ""}'  # optional


@given(st.text(max_size=255), st.binary(), st.binary())
def test_a_spec_is_found_among_any_bytes(name, before, after):
    spec = replace(SPEC, weights=name + FORMAT_1.decode()[:40])
    assert Spec.find(before + spec.to_json().encode() + after, Path("x")) == spec


@given(sides, sides)
def test_working_size_fits_and_leaves_small_frames_alone(width, height):
    size = SPEC.working_size(width, height)
    assert 1 <= min(size) <= max(size) <= 1920
    assert (size == (width, height)) == (max(width, height) <= 1920)


@given(sides, sides, st.sampled_from(["x", "X", " x ", "\u00d7"]))
def test_sizes_parse(width, height, cross):
    assert parse_size(f"{width}{cross}{height}") == parse_size((width, height)) == (width, height)


@pytest.mark.parametrize("text", ["", "1600", "0x5", "-3x4", "1.5x2", "1x2x3", "99999x99999"])
def test_bad_sizes(text):
    with pytest.raises(DehazeError):
        parse_size(text)


def test_a_thread_of_a_frame_is_shortened():
    assert Artefact.open("rranet").spec.working_size(4, 2**21) == (1, 2**15)
