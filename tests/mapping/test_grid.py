"""The grid, the scan and the cloud against the true home."""

import cv2
import numpy as np
import pytest
import trimesh
import yaml

from epivot.camera import Camera
from epivot.frame import Frame
from epivot.geometry import camera_mount, invert, make_pose, planar_pose, transform
from epivot.mapping import GridSettings, Map, OccupancyMapper, occupancy_grid
from epivot.mapping.cloud import write_cloud
from epivot.mapping.grid import FREE, OCCUPIED, UNKNOWN
from epivot.mapping.obstacles import Scanner
from epivot.sim import FloorMap


@pytest.fixture(scope="module")
def clearance_m(home):
    floor = FloorMap(home.simulator.scene, height_m=GridSettings().max_height_m)

    def at(points):
        x, y = np.rint(floor.to_grid(transform(invert(home.map_T_world), points))).astype(int).T
        return floor.clearance_m[x.clip(0, floor.free.shape[0] - 1), y.clip(0, floor.free.shape[1] - 1)]

    return at


def test_the_grid_has_the_obstacles_where_they_are_and_the_path_free(home, home_map, clearance_m):
    grid = occupancy_grid(home_map)
    assert np.count_nonzero(grid.cells == OCCUPIED) > 1000
    assert np.mean(clearance_m(grid.centres(OCCUPIED)) <= 0.1) > 0.97
    assert np.mean(clearance_m(grid.centres(FREE)) > 0) > 0.96
    assert np.mean(grid.at(transform(home.map_T_world, home.truth.positions)) == FREE) > 0.99


def test_a_shelf_that_the_camera_sees_under_and_over_is_not_free(tmp_path):
    """A board at 0.4 m, from 3 to 4.5 m ahead, in front of a wall."""
    camera, mount = Camera.from_fov(320, 240, 70), camera_mount(0.88, 0)
    drop = np.maximum((np.mgrid[:240, :320][0] - camera.cy) / camera.fy, 1e-6)
    to_board_m = (0.88 - 0.4) / drop
    depth_m = np.where((to_board_m > 3) & (to_board_m < 4.5), to_board_m, np.minimum(0.88 / drop, 8))
    with Map(tmp_path / "map", growing=True) as map_:
        map_.add_keyframe(map_.view(Frame(0, camera, None, depth_m.astype(np.float32))), mount, [])
        grid = occupancy_grid(map_)
    ahead = np.array([1.0, 0])
    assert (grid.at(np.arange(2, 2.8, 0.05)[:, None] * ahead) == FREE).all()
    on_board = grid.at(np.arange(3.15, 4.4, 0.05)[:, None] * ahead)
    assert FREE not in on_board and OCCUPIED in on_board


def test_a_grid_follows_the_keyframes_when_they_move(own_copy):
    with Map(own_copy, growing=True) as map_:
        mapper = OccupancyMapper(map_)
        mapper.update()
        before = mapper.grid()
        map_.move(map_.joined, planar_pose(-12, 3, 1))
        assert mapper.update(5) == len(map_) - 5
        mapper.update()
        moved, afresh = mapper.grid(), occupancy_grid(map_)
    assert moved.origin_m == afresh.origin_m != before.origin_m
    assert np.array_equal(moved.cells, afresh.cells)


def test_nav2_reads_the_same_cells_from_the_files(home_map, tmp_path):
    grid = occupancy_grid(home_map)
    grid.write(tmp_path / "floor: 1.yaml")
    fields = yaml.safe_load((tmp_path / "floor: 1.yaml").read_text())
    darkness = 1 - cv2.imread(str(tmp_path / fields["image"]), cv2.IMREAD_UNCHANGED)[::-1] / 255
    cells = np.select(
        [darkness > fields["occupied_thresh"], darkness < fields["free_thresh"]], [OCCUPIED, FREE], UNKNOWN
    )
    assert np.array_equal(cells, grid.cells) and len(np.unique(cells)) == 3
    assert (fields["origin"], fields["resolution"]) == (pytest.approx([*grid.origin_m, 0]), 0.05)


def test_the_cloud_has_the_floor_at_zero_and_colours(home_map, tmp_path):
    count = write_cloud(home_map, tmp_path / "home.ply")
    cloud = trimesh.load(tmp_path / "home.ply")
    assert len(cloud.vertices) == count > 50_000
    assert np.percentile(cloud.vertices[:, 2], 10) == pytest.approx(0, abs=0.04)
    assert cloud.colors[:, :3].std(1).mean() > 5


@pytest.mark.parametrize("base_height_m", [0, 0.2])
def test_a_scan_ends_at_obstacles_wherever_the_base_frame_is_above_the_floor(
    home, clearance_m, base_height_m
):
    scanner, ends = Scanner(GridSettings()), []
    base_T_camera = make_pose(np.eye(3), [0, 0, -base_height_m]) @ home.simulator.base_T_camera
    for frame, pose in list(zip(home.frames, home.poses, strict=True))[::10]:
        scan = scanner.scan(frame, base_T_camera)
        turns = np.exp(1j * (scan.first_rad + scan.step_rad * np.arange(len(scan.ranges_m))))
        hits = turns[np.isfinite(scan.ranges_m)] * scan.ranges_m[np.isfinite(scan.ranges_m)]
        ends.append(
            transform(
                home.map_T_world @ pose @ invert(base_T_camera), np.c_[hits.real, hits.imag, 0 * hits.real]
            )
        )
    assert min(map(len, ends)) > 50
    assert np.mean(clearance_m(np.vstack(ends)) <= 0.15) > 0.95


def test_a_scan_tells_a_clear_way_from_a_blind_one(home):
    camera, scanner = home.simulator.camera, Scanner(GridSettings())
    rays = camera.rays(np.mgrid[: camera.height, : camera.width][::-1].reshape(2, -1).T)
    drops = -(rays @ home.simulator.base_T_camera[2, :3])
    floor_m = np.where(drops > 0.1, 0.88 / drops, 0).reshape(camera.height, -1).astype(np.float32)
    assert (
        np.isposinf(
            scanner.scan(Frame(0, camera, None, floor_m), home.simulator.base_T_camera).ranges_m
        ).mean()
        > 0.95
    )
    assert np.isnan(
        scanner.scan(Frame(0, camera, None, 0 * floor_m), home.simulator.base_T_camera).ranges_m
    ).all()
