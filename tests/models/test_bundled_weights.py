"""What the bundled weights must leave alone."""

import cv2
import numpy as np
import pytest

from dehaze_export.training import clouds
from dehaze_sdk import bundled, probes

pytestmark = pytest.mark.parametrize("name", bundled.MODELS)


def mottled_fog(level, grain):
    """The sample photo under grey fog that hides its top half, as a noisy camera's JPEG."""
    photo = probes.sample((480, 360))
    transmission = np.clip(np.linspace(-0.8, 0.8, 360), 0, 1)[:, None, None] ** 2
    noise = np.random.default_rng(0).normal(0, 1, (360 // grain, 480 // grain))
    mottle = cv2.resize(noise, (480, 360), interpolation=cv2.INTER_CUBIC)[..., None]
    frame = cv2.convertScaleAbs(level + transmission * (0.6 * photo - level) + mottle)
    return cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 90])[1], 1)


def sky_roughness(frame):
    sky = frame[10:140, 10:-10].astype(np.float32)
    return (sky - cv2.GaussianBlur(sky, (0, 0), 8)).std()


@pytest.mark.parametrize("level", [130, 190])
@pytest.mark.parametrize("grain", [2, 5])
def test_mottle_in_fog_is_not_brought_out(name, level, grain, engines):
    frame = mottled_fog(level, grain)
    assert sky_roughness(engines(name).run(frame)) < 2 * sky_roughness(frame)


@pytest.mark.parametrize("transmission", [1, 0.6, 0.3])
def test_clouds_are_not_taken_for_smoke(name, transmission, engines, request):
    if name != "rranet-lite" or transmission < 1:
        reason = "a known failure, in the model card"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    sky = np.zeros((144, 192), np.float32)
    sky[:80] = 1
    changes = []
    for rng in map(np.random.default_rng, range(6)):
        level = rng.uniform(140, 210)
        scene = level + transmission * (probes.sample((384, 288)) - level)
        scene[:160] = level
        frame = cv2.convertScaleAbs(scene * clouds.paint(sky, rng))
        changes.append(cv2.absdiff(engines(name).run(frame), frame)[:140].mean())
    assert np.mean(changes) < 15


def test_night_stays_night(name, engines):
    frame = probes.sample((480, 360)) // 5
    assert engines(name).run(frame).mean() < 1.1 * frame.mean()


@pytest.mark.parametrize("level", [240, 255])
@pytest.mark.parametrize("rows", [120, 240, 360])
def test_a_burnt_out_sky_stays_white(name, level, rows, engines):
    frame = probes.sample((480, 360)).copy()
    frame[:rows] = level
    sky = engines(name).run(frame)[: rows - 20]
    assert np.abs(sky - float(level)).mean() < 6
