"""Where the images, calibration and true poses lie in the folders that people have."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from epivot import geometry
from epivot.calibration import Calibration
from epivot.camchain import rigid
from epivot.documents import read_calibration_fields
from epivot.errors import InputError
from epivot.geometry import Array, Pose
from epivot.recordings.hints import Hints
from epivot.recordings.pairing import AnyStream, Side, Stream
from epivot.sensors.imu import Imu
from epivot.sensors.stereo import why_no_pair
from epivot.tables import TIME_UNITS, Row, in_order, odd_period_s, parse_stamp, read_table, read_text
from epivot.trajectory import Trajectory

LISTS = {Stream.COLOUR: "rgb.txt", Stream.DEPTH: "depth.txt"}
USUAL_RATE_HZ = 30.0
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", ".webp")
_IMAGE_FOLDERS: dict[AnyStream, tuple[str, ...]] = {
    Stream.COLOUR: ("rgb", "color", "colour", "images", "left"),
    Stream.DEPTH: ("depth", "depths"),
    Side.RIGHT: ("right",),
}
_EUROC_POSE = [*(f"p_rs_r_{axis}" for axis in "xyz"), *(f"q_rs_{axis}" for axis in "wxyz")]
_EUROC_IMU = [f"{quantity}_rs_s_{axis}" for quantity in "wa" for axis in "xyz"]


@dataclass
class Layout:
    rows: dict[AnyStream, list[Row]]  # each names a file, relative to the folder
    remarks: dict[Stream, str] = field(default_factory=dict)
    calibration: Path | Calibration | None = None
    truth: Callable[[], Trajectory] | None = None
    imu: Callable[[], Imu] | None = None
    imu_calibration: Path | None = None
    right_calibration: Path | Calibration | None = None
    left_T_right: Pose | None = None  # where the calibrations' projection matrices do not give it
    others: dict[str, tuple["Layout", Pose]] = field(default_factory=dict)  # each with `first_T_camera`
    facts: dict[str, str] = field(default_factory=dict)
    unused: dict[str, str] = field(default_factory=dict)


def find_layout(path: Path) -> Callable[[Hints], Layout] | None:
    """The reader of the first layout that the folder fits."""
    lists = [(path / name).exists() for name in LISTS.values()]
    if not all(lists) and (associations := sorted(path.glob("*[aA]ssoc*.txt"))):
        return partial(_associations, associations[0])
    if any(lists):
        return partial(_tum, path)
    if (path / "cam0/data.csv").exists():
        return partial(_euroc, path)
    if (path / "times.txt").exists() and any(path.glob("image_[02]")):
        return partial(_kitti, path)
    return partial(_plain_images, path) if _image_folders(path) else None


def _tum(path: Path, hints: Hints) -> Layout:
    unit = hints.time_unit or "s"
    tables = {s: read_table(path / name, unit=unit) for s, name in LISTS.items() if (path / name).exists()}
    layout = Layout(
        {stream: table.rows for stream, table in tables.items() if table.rows},
        {stream: table.remarks for stream, table in tables.items()},
    )
    if not layout.rows:
        raise InputError(f"{path} lists no images: rgb.txt and depth.txt need `timestamp filename` lines")
    for stream in LISTS.keys() - layout.rows.keys():
        layout.facts[stream.value.capitalize()] = f"none, as there is no {LISTS[stream]} that lists any"
    return _completed(layout, path, hints, next(iter(tables.values())).unit)


def _associations(file: Path, hints: Hints) -> Layout:
    """`stamp file stamp file` a line, with colour and depth in either order."""
    table = read_table(file, unit=hints.time_unit or "s")
    first: list[Row] = []
    second: list[Row] = []
    for row in table.rows:
        if len(row.fields) != 3:
            raise InputError(f"{row.place}: expected `timestamp filename timestamp filename`")
        name, stamp, other = row.fields
        first.append(row._replace(rest=name))
        second.append(Row(row.place, parse_stamp(stamp, table.unit, row.place), other, row.lap))
    if not first:
        raise InputError(f"{file} lists no images")
    colour, depth = (second, first) if "depth" in first[0].rest.lower() else (first, second)
    layout = Layout({Stream.COLOUR: colour, Stream.DEPTH: depth}, {Stream.DEPTH: table.remarks})
    return _completed(layout, file.parent, hints, table.unit)


def _completed(layout: Layout, path: Path, hints: Hints, unit: str) -> Layout:
    """With the files that may lie beside the images, and stamps that a camera can have made."""
    rows, scale = next(iter(layout.rows.values())), 1.0
    numbered = len(rows) > 2 and all(
        row.stamp_ns == rows[0].stamp_ns + i * 10**9 for i, row in enumerate(rows)
    )
    if numbered and not hints.time_unit:
        scale = 1 / (hints.rate_hz or 1)
        layout.facts["Stamps"] = f"frame numbers, taken at {1 / scale:g} a second (--rate)"
        layout.rows = {
            stream: [row._replace(stamp_ns=round(row.stamp_ns * scale)) for row in listed]
            for stream, listed in layout.rows.items()
        }
    elif "Stamps" not in layout.facts:
        hints.refuse(f"{path} has time stamps", "rate_hz")
        if not hints.time_unit and (period_s := odd_period_s([row.stamp_ns for row in rows])):
            raise InputError(
                f"{rows[0].place}: the images are {period_s:g} s apart, so their stamps seem not to be in "
                f"seconds: pass --time-unit with one of {', '.join(TIME_UNITS)}"
            )

    def truth() -> Trajectory:
        poses = Trajectory.read(path / "groundtruth.txt", unit)
        return (
            Trajectory(np.rint(poses.stamps_ns * scale).astype(np.int64), poses.poses) if numbered else poses
        )

    layout.truth = truth if (path / "groundtruth.txt").exists() else None
    layout.calibration = _existing(path / "camera.yaml", path / "left.yaml")
    layout.right_calibration = _existing(path / "right.yaml")
    return layout


def _plain_images(path: Path, hints: Hints) -> Layout:
    """Stamped by their names where those are times, and otherwise counted."""
    folders = _image_folders(path)
    files = {stream: sorted(_images_in(folder), key=_natural) for stream, folder in folders.items()}
    unit, layout = hints.time_unit or "s", Layout({})
    stems = [file.stem for listed in files.values() for file in listed]
    if not hints.time_unit and all(re.fullmatch(r"1\d{18}", stem) for stem in stems):
        unit = "ns"
    timed = bool(hints.time_unit) or unit == "ns" or all(re.fullmatch(r"\d+\.\d+", stem) for stem in stems)
    if not timed and len(set(map(len, files.values()))) > 1:
        counts = " and ".join(f"{len(listed)} {stream.value}" for stream, listed in files.items())
        raise InputError(f"{path} has {counts} images without stamps: list them in rgb.txt and depth.txt")
    rate_hz = hints.rate_hz or USUAL_RATE_HZ
    for stream, listed in files.items():
        stamps_ns = [
            parse_stamp(file.stem, unit, str(file)) if timed else round(index * 1e9 / rate_hz)
            for index, file in enumerate(listed)
        ]
        layout.rows[stream] = sorted(
            (
                Row(str(path), at, str(file.relative_to(path)))
                for at, file in zip(stamps_ns, listed, strict=True)
            ),
            key=lambda row: row.stamp_ns,
        )
    if not timed:
        layout.facts["Stamps"] = f"none, so the images are taken by name at {rate_hz:g} a second (--rate)"
    return _completed(layout, path, hints, unit)


def _euroc(path: Path, hints: Hints) -> Layout:
    hints.refuse(f"{path} is stamped in nanoseconds", "time_unit", "rate_hz")
    chain, states, imu = (
        {one.name: one for one in hints.camchain},
        path / "state_groundtruth_estimate0",
        path / "imu0",
    )
    chained_T_imu = chain["cam0"].camera_T_imu if chain else None

    def camera(name: str) -> Layout:
        listed = read_table(path / name / "data.csv", unit="ns").rows
        if not listed:
            raise InputError(f"{path / name / 'data.csv'} lists no images")
        rows = [row._replace(rest=f"{name}/data/{row.rest}") for row in listed]
        calibration = chain[name].calibration if name in chain else _existing(path / name / "sensor.yaml")
        return Layout({Stream.COLOUR: rows}, calibration=calibration)

    def first_T_sensor(name: str) -> Pose:
        if name in chain:
            return chain[name].first_T_camera
        return geometry.invert(_body_T_sensor(path / "cam0")) @ _body_T_sensor(path / name)

    def truth() -> Trajectory:
        stamps_ns, values = _numeric_table(states / "data.csv", _EUROC_POSE)
        poses = [geometry.from_quaternion(row[:3], np.roll(row[3:], -1)) for row in values]
        # EuRoC's body is its IMU.
        body_T_camera = (
            _body_T_sensor(path / "cam0") if chained_T_imu is None else geometry.invert(chained_T_imu)
        )
        return Trajectory(stamps_ns, np.reshape(poses, (-1, 4, 4)) @ body_T_camera)

    def samples() -> Imu:
        stamps_ns, values = _numeric_table(imu / "data.csv", _EUROC_IMU)
        if chained_T_imu is None:
            return Imu(stamps_ns, values[:, :3], values[:, 3:], first_T_sensor("imu0"))
        ahead_ns = round(1e9 * chain["cam0"].imu_ahead_s)
        return Imu(stamps_ns - ahead_ns, values[:, :3], values[:, 3:], chained_T_imu)

    layout = last = camera("cam0")
    first_T_last = np.eye(4)
    for name in sorted(folder.name for folder in path.glob("cam[1-9]")):
        try:
            other, pose = camera(name), first_T_sensor(name)
        except InputError as error:
            layout.unused[name] = str(error)
            continue
        last_T_other = geometry.invert(first_T_last) @ pose
        if Side.RIGHT not in last.rows and not why_no_pair(last_T_other):
            last.rows[Side.RIGHT], last.right_calibration = other.rows[Stream.COLOUR], other.calibration
            last.left_T_right = last_T_other
        else:
            last, first_T_last = layout.others[name] = other, pose
    layout.truth = truth if (states / "data.csv").exists() else None
    if (imu / "data.csv").exists():
        layout.imu, layout.imu_calibration = samples, _existing(imu / "sensor.yaml")
    return layout


def _kitti(path: Path, hints: Hints) -> Layout:
    """The grey pair, whose left camera's poses the benchmark gives, or else the colour pair beside it."""
    hints.refuse(f"{path} is stamped in seconds", "time_unit", "rate_hz")
    left, times, calibration = 0 if (path / "image_0").is_dir() else 2, path / "times.txt", path / "calib.txt"
    stamps_ns = [parse_stamp(text, "s", str(times)) for text in read_text(times).split()]

    def rows(number: int) -> list[Row]:
        files = sorted(_images_in(path / f"image_{number}"))
        if not files or not all(file.stem.isdecimal() and int(file.stem) < len(stamps_ns) for file in files):
            raise InputError(f"{times} must have a line for each numbered image in image_{number}")
        return in_order(
            [Row(str(times), stamps_ns[int(file.stem)], str(file.relative_to(path))) for file in files]
        )

    def camera(number: int) -> tuple[Calibration, Pose]:
        line = re.search(rf"^P{number}:(.*)", read_text(calibration), re.MULTILINE)
        (projection,) = _matrices(line[1] if line else "", f"P{number} in {calibration}")
        position = -np.linalg.lstsq(projection[:, :3], projection[:, 3], rcond=None)[0]
        return Calibration(0, 0, tuple(projection[:, :3].ravel().tolist())), geometry.make_pose(
            np.eye(3), position
        )

    layout, first_T_camera = Layout({Stream.COLOUR: rows(left)}), np.eye(4)
    others = (other.name for other in sorted(path.glob("image_[0-3]")) if other.name != f"image_{left}")
    layout.unused = dict.fromkeys(others, "the other pair shows the same")
    if calibration.exists():
        layout.calibration, first_T_camera = camera(left)
    if layout.unused.pop(f"image_{left + 1}", None):
        try:
            layout.right_calibration, first_T_right = camera(left + 1)
            layout.rows[Side.RIGHT] = rows(left + 1)
            layout.left_T_right = geometry.invert(first_T_camera) @ first_T_right
        except InputError as error:
            layout.unused[f"image_{left + 1}"] = str(error)
    places = (path / "poses.txt", path.resolve().parent.parent / "poses" / f"{path.resolve().name}.txt")

    def truth(file: Path) -> Trajectory:
        poses = [
            np.vstack([pose, [0, 0, 0, 1]]) @ first_T_camera for pose in _matrices(read_text(file), str(file))
        ]
        if len(poses) != len(stamps_ns):
            raise InputError(f"{file} has {len(poses)} poses for the {len(stamps_ns)} lines of times.txt")
        return Trajectory.from_poses(zip(stamps_ns, poses, strict=True))

    layout.truth = next((partial(truth, file) for file in places if file.exists()), None)
    return layout


def _matrices(text: str, place: str) -> Array:
    try:
        matrices = np.array(text.split() or ["nan"], float).reshape(-1, 3, 4)
    except ValueError as error:
        raise InputError(f"{place}: expected 3×4 matrices, of 12 numbers a line") from error
    return matrices


def _numeric_table(path: Path, columns: list[str]) -> tuple[np.ndarray, Array]:
    if not (rows := read_table(path, columns, "ns").rows):
        raise InputError(f"{path} has no rows")
    values = np.full((len(rows), len(columns)), np.nan)
    for row, numbers in zip(rows, values, strict=True):
        with suppress(ValueError):
            numbers[:] = np.array(row.fields[: len(columns)], float).reshape(len(columns))
        if not np.isfinite(numbers).all():
            raise InputError(
                f"{row.place}: expected a stamp and {len(columns)} numbers, found {row.rest:.60}"
            )
    return np.array([row.stamp_ns for row in rows], np.int64), values


def _body_T_sensor(folder: Path) -> Pose:
    file = folder / "sensor.yaml"
    return rigid(read_calibration_fields(file).get("T_BS"), f"{file}: T_BS")


def _existing(*paths: Path) -> Path | None:
    return next(filter(Path.exists, paths), None)


def _image_folders(path: Path) -> dict[AnyStream, Path]:
    inside = {child.name.lower(): child for child in path.iterdir() if child.is_dir()}
    named = {
        stream: folder
        for stream, names in _IMAGE_FOLDERS.items()
        if (folder := next((inside[n] for n in names if n in inside and any(_images_in(inside[n]))), None))
    }
    if Stream.COLOUR not in named and len(list(_images_in(path))) > 1:
        return {
            Stream.DEPTH if path.name.lower() in _IMAGE_FOLDERS[Stream.DEPTH] else Stream.COLOUR: path,
            **named,
        }
    return named if Stream.COLOUR in named else {s: one for s, one in named.items() if s is not Side.RIGHT}


def _images_in(folder: Path) -> Iterator[Path]:
    return (f for f in folder.iterdir() if f.suffix.lower() in _IMAGE_SUFFIXES and not f.name.startswith("."))


def _natural(file: Path) -> list[str | int]:
    """So that frame2 comes before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", file.name))]
