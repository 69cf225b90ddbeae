import base64
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest

from epivot import report
from epivot.camera import Camera
from epivot.frame import Frame, Sensors
from epivot.geometry import camera_mount, exp, invert, planar_pose
from epivot.odometry import OdometrySettings
from epivot.report.attention import attention_sections
from epivot.report.paths import compared_paths, lone_path
from epivot.trajectory import Trajectory, compare

RED = np.full((600, 800, 3), (255, 0, 0), np.uint8)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def decoded(picture):
    return cv2.imdecode(np.frombuffer(base64.b64decode(picture.uri.partition(",")[2]), np.uint8), 1)[
        ..., ::-1
    ]


def drive(count):
    log = report.TrackLog()
    for index in range(count):
        sensors, state = (Sensors.RGBD, "tracking") if index < 5 else (Sensors.RGB, "lost")
        log.add(index * 10**8, planar_pose(0.1 * index, 0.01 * index**2, 0), sensors, state, 2.0 + index)
    return log


def test_the_page_stands_alone_and_text_stays_text(tmp_path):
    name = '<script>"mug" & $\\cup_$</script>'
    picture, floor = report.Picture(RED, name), report.Floor(np.eye(4, dtype=bool), (0, 1, 0, 1))
    sections = [
        report.Headline({name: name}),
        report.Facts(name, {name: name}),
        report.Table(name, [name], [[name]]),
        report.Views(name, [picture]),
        report.Objects(
            name, [report.Match(picture, name, 0.5, [picture], name), report.Match(picture, None, 0)]
        ),
        report.Charts(name, [report.plan_chart({name: [[0, 0], [1, 1]]}, floor, {name: (1, 0)}, name)], name),
    ]
    report.write_report(tmp_path / "new/page.html", name, sections, name)
    page = Page(tmp_path / "new/page.html")
    assert "script" not in page.tags
    assert page.text.count(name) == 22
    assert "Unknown" in page.text
    assert [link[:11] for link in page.links] == 5 * ["data:image/"]


def test_pictures_are_small_and_keep_their_colours():
    assert decoded(report.Picture(RED)).shape == (315, 420, 3)
    assert decoded(report.Picture(RED))[0, 0] == pytest.approx([255, 0, 0], abs=3)
    depth_m = np.kron([[0, 1, 5]], np.ones((32, 32))).astype(np.float32)
    hole, near, far = decoded(report.Picture(depth_m))[16, 16::32].astype(int)
    assert hole.max() < 10
    assert near[0] > near[2]
    assert far[0] < far[2]


def test_odometry_sections_show_what_happened():
    log = drive(9)
    path, timeline, timing = report.odometry_sections(log, log.trajectory)
    assert b"ground truth" in path.charts[0].svg
    assert all(word in timeline.charts[0].svg for word in (b"position error", b"colour only", b"lost"))
    assert b"depth only" not in timeline.charts[0].svg
    assert timing.charts[0].title.startswith("Median 6.0 ms")


def test_attention_follows_a_shifted_image():
    wall = cv2.resize(np.random.default_rng(0).integers(0, 256, (15, 24, 3), np.uint8), (384, 240))
    frames = tuple(Frame(0, Camera.from_fov(320, 240, 70), wall[:, x : x + 320].copy()) for x in (0, 32))
    [section] = attention_sections(OdometrySettings(), [frames])
    rings, found = (np.ptp(decoded(picture), axis=2) > 100 for picture in section.pictures[:2])
    shift_px = np.nonzero(found)[1].mean() - np.nonzero(rings)[1].mean()
    assert shift_px == pytest.approx(-32 * rings.shape[1] / 320, abs=20)
    assert attention_sections(OdometrySettings(method="geometry"), [frames]) == []


def test_one_frame_without_ground_truth_is_enough():
    assert [section.title for section in report.odometry_sections(drive(1), None)] == [
        "Path",
        "Sensors",
        "Timing",
    ]


def test_with_a_mount_a_straight_drive_is_drawn_along_the_robots_x():
    mount, world_T_start = camera_mount(1.0, 0.5), exp([3, 2, 1, 1, 2, 3])
    cameras = [planar_pose(x, 0, 0.1 * x) @ mount for x in range(3)]
    truth, run = (
        Trajectory.from_poses(enumerate(start @ cameras)) for start in (world_T_start, invert(mount))
    )
    drawn = compared_paths(("truth", truth), {"run": compare(run, truth)}, lambda _: mount)
    for positions in (*drawn.positions.values(), lone_path(run, lambda _: mount).positions["estimate"]):
        assert positions == pytest.approx(np.array([[0, 0, 0], [1, 0, 0], [2, 0, 0]]), abs=1e-9)
    assert drawn.level and not lone_path(run, lambda _: None).level
