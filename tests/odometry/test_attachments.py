"""Whatever moves with the camera, or across its view, is ignored with no set-up."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from epivot.camera import Camera
from epivot.errors import InputError
from epivot.frame import Frame, Sensors
from epivot.odometry import Odometry, OdometrySettings, Rig, State
from epivot.sim.noise import noisy_depth

DOWN, ACROSS = np.mgrid[0:1:180j, -1:1:320j]
PATTERN = cv2.resize(np.random.default_rng(0).integers(20, 235, (18, 32, 3), np.uint8), (320, 180))
BUMPER = DOWN > 0.85 + 0.05 * ACROSS**2
FINGERS = (DOWN > 0.6) & (np.abs(np.abs(ACROSS) - 0.4) < 0.12)


def covering(frame, number, where, depth_m, look=PATTERN):
    rng = np.random.default_rng(number)
    rgb = np.where(where[..., None], (look + rng.normal(0, 4, frame.rgb.shape)).clip(0, 255), frame.rgb)
    depth_m = np.where(where, depth_m * rng.normal(1, 0.002, where.shape), frame.depth_m)
    return replace(frame, rgb=rgb.astype(np.uint8), depth_m=depth_m.astype(np.float32))


def dotted(frame, _):
    dots = cv2.GaussianBlur(np.float32(np.random.default_rng(1).random((180, 320)) < 0.03), (0, 0), 0.7)
    grey = (0.7 * frame.rgb.mean(2) + 250 * dots).clip(0, 255).astype(np.uint8)
    return replace(frame, rgb=np.dstack([grey] * 3))


def passer(frame, number, start):
    """It crosses a metre ahead of the camera."""
    shift = start + 0.05 * number
    look = np.roll(PATTERN, round(160 * shift), axis=1)
    return covering(frame, number, np.abs(ACROSS - shift) < 0.3, 0.9 + (ACROSS - shift) ** 2, look)


ATTACHMENTS = {
    "bumper": lambda frame, number: covering(frame, number, BUMPER, 0.9 - 0.5 * DOWN),
    "plain bumper": lambda frame, number: covering(frame, number, BUMPER, 0.9 - 0.5 * DOWN, 110),
    "gripper": lambda frame, number: covering(frame, number, FINGERS, 0.55 - 0.3 * DOWN),
    "leader": lambda frame, number: covering(frame, number, np.abs(ACROSS) < 0.25, 0.8 + ACROSS**2),
    "projector dots": dotted,
}


def worst_m(drive, estimates, sensors):
    """Colour alone is given the best scale."""
    found, true = (np.array(poses)[:, :3, 3] for poses in ([e.odom_T_camera for e in estimates], drive.truth))
    scale = np.sum(found * true) / np.sum(found**2) if sensors is Sensors.RGB else 1
    assert 0.25 < scale < 4
    return np.linalg.norm(scale * found - true, axis=1).max()


@pytest.fixture(scope="module", params=list(Sensors))
def clean(request, outing, follow):
    return request.param, worst_m(outing, follow(outing.only(request.param)), request.param)


@pytest.mark.slow
@pytest.mark.parametrize("name", ATTACHMENTS)
def test_it_is_ignored_from_the_first_frame_and_from_rest(outing, follow, clean, name):
    sensors, clean_m = clean
    estimates = follow(outing.changed(ATTACHMENTS[name]).only(sensors))
    assert not outing.confident_and_wrong(estimates)
    assert worst_m(outing, estimates, sensors) < 2 * clean_m + 0.05


@pytest.mark.parametrize("start", [-1.4, 0])
def test_a_passer_by_is_ignored(outing, follow, start):
    estimates = follow(outing.changed(lambda frame, number: passer(frame, number, start)))
    assert not outing.confident_and_wrong(estimates)
    assert outing.errors(estimates)[0].max() < 2 * outing.errors(follow(outing))[0].max() + 0.05


@pytest.mark.parametrize("depth_m", [0.9, 1.3])
def test_a_wide_thing_that_leaves_slowly_from_the_first_frame_is_ignored(outing, follow, depth_m):
    def leaving(frame, number):
        aside = ACROSS - 0.025 * number
        look = np.roll(cv2.blur(PATTERN, (1, 9)), 4 * number, axis=1)
        return covering(frame, number, np.abs(aside) < 0.45, depth_m + aside**2 / 2, look)

    part = outing.part(0, 30).changed(leaving)
    estimates = follow(part)
    assert not part.confident_and_wrong(estimates) and part.errors(estimates)[0][-1] < 0.05
    # Depth alone is dragged for a few frames, and what is left of it may not fix the motion.
    assert not part._replace(truth=part.truth[5:]).confident_and_wrong(follow(part.only(Sensors.DEPTH))[5:])


@pytest.mark.parametrize("fault", ["leader", "colour stops"])
def test_depth_alone_keeps_its_hold_on_a_wide_floor(fault):
    camera, rng, odometry = Camera.from_fov(320, 180, 80), np.random.default_rng(0), Odometry()
    x, y, _ = camera.rays(np.indices((180, 320))[::-1].reshape(2, -1).T).T.reshape(3, 180, 320)
    room_m, rgb = 1 / np.maximum.reduce([(y + 0.2) / 0.8, x / 1.2, np.full(x.shape, 0.01)]), PATTERN
    for number in range(30):
        ahead_m = 4.5 - 0.04 * number
        pillar = (np.abs(x * ahead_m + 1.1) < 0.15) & (room_m > ahead_m)
        depth_m = np.where(pillar, ahead_m, room_m * (room_m < 5)).astype(np.float32)
        frame = Frame(number * 66_000_000, camera, rgb, noisy_depth(depth_m, rng))
        if fault == "leader":
            frame = ATTACHMENTS["leader"](frame, number)
        estimate = odometry.track(frame.only(Sensors.DEPTH) if number or fault == "leader" else frame)
    assert estimate.odom_T_camera[2, 3] == pytest.approx(0.04 * 29, abs=0.1)


def test_the_estimate_says_how_much_is_masked(outing, follow):
    clean, with_bumper = (follow(each)[10:] for each in (outing, outing.changed(ATTACHMENTS["bumper"])))
    assert np.median([each.masked for each in clean]) < 0.03
    assert BUMPER.mean() - 0.02 < np.median([each.masked for each in with_bumper]) < BUMPER.mean() + 0.08


def test_a_clean_run_is_tracking(outing, follow):
    for sensors in Sensors.RGBD, Sensors.RGB:
        assert np.mean([each.state is State.TRACKING for each in follow(outing.only(sensors))]) >= 0.98


@pytest.mark.parametrize("white", [1, 255])
def test_a_mask_image_hides_what_would_win_by_its_size(outing, follow, tmp_path, white):
    load = (DOWN > 0.45) | (np.abs(ACROSS) > 0.8)
    cv2.imwrite(str(tmp_path / "mask.png"), np.uint8(~load * white).repeat(2, 0).repeat(2, 1))
    part = outing.changed(lambda frame, number: covering(frame, number, load, 3.0))
    estimates = follow(part, rig=Rig(mask=str(tmp_path / "mask.png")))
    assert part.errors(estimates)[0].max() < 0.15
    assert estimates[0].masked >= load.mean() - 0.02


def test_a_depth_range_hides_what_is_nearer_in_colour_too(outing, follow):
    load = DOWN > 0.45
    part = outing.changed(lambda frame, number: covering(frame, number, load, 0.3))
    assert part.errors(follow(part, rig=Rig(min_depth_m=0.35)))[0].max() < 0.15


def test_a_bad_mask_or_range_is_named(outing, tmp_path):
    def with_mask(name):
        return Odometry(OdometrySettings(method="geometry", rig=Rig(mask=str(tmp_path / name))))

    (tmp_path / "text.png").write_text("not a picture")
    cv2.imwrite(str(tmp_path / "black.png"), np.zeros((18, 32), np.uint8))
    cv2.imwrite(str(tmp_path / "square.png"), np.ones((32, 32), np.uint8))
    for name, cause in ("none.png", "cannot read"), ("text.png", "not an image"), ("black.png", "all black"):
        with pytest.raises(InputError, match=cause):
            with_mask(name)
    with pytest.raises(InputError, match="32×32 px does not fit"):
        with_mask("square.png").track(outing.frames[0])
    with pytest.raises(ValueError, match="min_depth_m"):
        Rig(min_depth_m=4, max_depth_m=3)
