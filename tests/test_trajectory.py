import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epivot.errors import InputError
from epivot.geometry import exp, planar_pose
from epivot.trajectory import Trajectory, compare

MS = 1_000_000


def wander(seed=0, count=20):
    twists = np.random.default_rng(seed).normal(size=(count, 6))
    return Trajectory.from_poses((index * 100 * MS, exp(twist)) for index, twist in enumerate(twists))


def test_a_file_keeps_stamps_to_the_nanosecond(tmp_path):
    written = Trajectory(np.array([1305031102175304000, 1305031102175304001]), wander(count=2).poses)
    written.write(tmp_path / "path.txt")
    read = Trajectory.read(tmp_path / "path.txt")
    assert (tmp_path / "path.txt").read_text().splitlines()[1].startswith("1305031102.175304 ")
    assert read.stamps_ns.tolist() == written.stamps_ns.tolist()
    np.testing.assert_allclose(read.poses, written.poses, atol=1e-6)


def test_a_spreadsheets_file_with_a_gap(tmp_path):
    rows = (
        "\ufefft,x,y,z,qx,qy,qz,qw\r\n2,4,5,6,0,0,0,1\r\n\r\n1.5"
        + 7 * ",nan"
        + "\r\n1e0, 1, 2, 3, 0, 0, 0, 1"
    )
    (tmp_path / "path.csv").write_bytes(rows.encode())
    assert Trajectory.read(tmp_path / "path.csv").positions.tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2 0 0 0 0 0 1", "line 2: expected `tx"),
        ("2,5 0,1 0 0 0 0 0 1", "line 2: expected `tx"),
        ("2 0 0 0 1 2 3 4", "line 2: .* unit quaternion"),
        ("1305031102175304000 0 0 0 0 0 0 1", "line 2: time stamps must be in seconds"),
        ("oops 0 0 0 0 0 0 1", "line 2: expected a time"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (tmp_path / "path.txt").write_text(f"1 0 0 0 0 0 0 1\n{line}\n")
    with pytest.raises(InputError, match=cause):
        Trajectory.read(tmp_path / "path.txt")


def test_interpolation_does_not_bridge_gaps_or_ends():
    path = Trajectory.from_poses([(t * MS, planar_pose(x, 0, 0)) for t, x in [(0, 0), (100, 1), (1100, 5)]])
    assert path.at(25 * MS)[0, 3] == pytest.approx(0.25)
    assert [path.at(t * MS)[0, 3] for t in (0, 110, 1100)] == pytest.approx([0, 1, 5])
    assert [path.at(t * MS) for t in (-50, 600, 1200)] == [None] * 3
    assert path.length_m == 5


@given(st.integers(0, 1000), st.floats(0.2, 5))
def test_alignment_undoes_any_motion_and_scale(seed, scale):
    truth = wander(seed)
    moved = Trajectory(truth.stamps_ns, wander(seed + 1).poses[0] @ truth.poses)
    np.testing.assert_allclose(compare(moved, truth).estimate.poses, truth.poses, atol=1e-9)
    moved.poses[:, :3, 3] /= scale
    fitted = compare(moved, truth, fit_scale=True)
    assert (fitted.scale, fitted.ate_m) == pytest.approx((scale, 0), abs=1e-9)


def test_a_mirror_image_is_not_a_match():
    truth, mirrored = wander(), wander()
    mirrored.poses[:, 0, 3] *= -1
    assert compare(mirrored, truth).ate_m > 0.5


@pytest.mark.parametrize("fit_scale", [False, True])
def test_the_error_of_standing_still_is_the_spread_of_the_truth(fit_scale):
    truth = Trajectory.from_poses(
        [(index * 100 * MS, planar_pose(x, 0, 0)) for index, x in enumerate([0, 3, 6])]
    )
    still = Trajectory.from_poses([(t * MS, np.eye(4)) for t in (0, 100, 200, 900)])
    assert compare(still, truth, fit_scale=fit_scale).ate_m == pytest.approx(6**0.5)


def test_truth_from_another_time_is_refused():
    with pytest.raises(InputError, match="does not cover"):
        compare(Trajectory.from_poses([(10**15, np.eye(4))]), wander())
