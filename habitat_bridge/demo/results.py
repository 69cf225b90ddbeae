"""The drive against the ground truth: figures for the terminal, and the report."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from vision_msgs.msg import Detection2D

from epivot import report
from epivot.frame import Sensors
from epivot.geometry import Pose, distance_m, invert, transform
from epivot.mapping import Map, occupancy_grid
from epivot.odometry import OdometrySettings, Reason
from epivot.recordings.decoding import stamp_ns
from epivot.report.attention import attention_sections
from epivot.report.mapping import map_sections
from epivot.report.objects import best_matches
from epivot.retrieval import Gallery, Identifier
from epivot.retrieval.boxes import crop
from epivot.sim import Observation
from epivot.trajectory import Trajectory, compare
from epivot_ros.detections import read_box
from epivot_ros.messages import read_pose, read_vector
from habitat_bridge.demo.drive import Drive
from habitat_bridge.remote import Reading

_FOUND_WITHIN_M = 0.5
_WIDE_STEP_NS = 200_000_000  # between the two frames of an attention map


@dataclass
class Results:
    drive: Drive
    restart: Drive  # its nodes knew nothing of the tour but the map file

    def __post_init__(self) -> None:
        readings = self.drive.readings
        self.truth = Trajectory.from_poses((one.stamp_ns, one.world_T_base) for one in readings)
        self.world_T_odom = readings[0].world_T_base
        self.track = report.TrackLog()
        self.blind = [one for one in readings if one.info["reason"] == Reason.NO_IMAGES.value]
        self._stamps_ns: dict[Sensors, list[int]] = {sensors: [] for sensors in Sensors}
        for one in readings:
            assert one.odom_T_base is not None
            sensors, facts = (
                Sensors(one.info["sensors"]),
                (one.info["state"], float(one.info["milliseconds"])),
            )
            self.track.add(one.stamp_ns, self.world_T_odom @ one.odom_T_base, sensors, *facts)
            self._stamps_ns[sensors] += [one.stamp_ns] * (one not in self.blind)

        # The map's frame, like the odometry's, is the base at the tour's start.
        located = [one for one in self.restart.readings if one.stamp_ns in self.restart.locations]
        self.restart_path = Trajectory.from_poses((one.stamp_ns, self._located(one)) for one in located)
        self.located = located[0] if located else None

        # How far from each object the robot believes it to be, and the memories that fit no object.
        self.errors_m: dict[str, float] = {}
        self.mistakes: list[str] = []
        places = {placed.name: placed.position_m for placed in self.drive.simulator.objects}
        for remembered in self.restart.objects.detections:
            name = remembered.results[0].hypothesis.class_id
            believed = transform(self.world_T_odom, read_vector(remembered.bbox.center.position))
            error_m = math.dist(believed, places[name]) if name in places else math.inf
            if error_m < _FOUND_WITHIN_M and name not in self.errors_m:
                self.errors_m[name] = error_m
            else:
                self.mistakes.append(name)

    def figures(self) -> dict[str, object]:
        return {
            "frames": len(self.track.states),
            "without_depth": len(self._stamps_ns[Sensors.RGB]),
            "without_colour": len(self._stamps_ns[Sensors.DEPTH]),
            "without_images": len(self.blind),
            "blind": self._blind_figures(),
            "lost": sum(one.info["state"] == "lost" for one in self.drive.readings if one not in self.blind),
            "length_m": self.truth.length_m,
            "ate_m": compare(self.track.trajectory, self.truth).ate_m,
            "end_error_m": distance_m(invert(self.truth.poses[-1]) @ self.track.poses[-1][1]),
            "objects": len(self.drive.simulator.objects),
            "found_error_m": dict(sorted(self.errors_m.items())),
            "mistakes": self.mistakes,
            "restart": self._restart_figures(),
        }

    def _blind_figures(self) -> dict[str, float]:
        """From the last frame before both images stopped to the last step without them."""
        readings = self.drive.readings
        first, last = readings[readings.index(self.blind[0]) - 1], self.blind[-1]
        assert first.odom_T_base is not None and last.odom_T_base is not None
        true = invert(first.world_T_base) @ last.world_T_base
        believed = invert(first.odom_T_base) @ last.odom_T_base
        return {
            "seconds": (last.stamp_ns - first.stamp_ns) / 1e9,
            "moved_m": distance_m(true),
            "error_m": distance_m(invert(true) @ believed),
        }

    def _located(self, reading: Reading) -> Pose:
        """`map_T_base`, by map_node after the restart."""
        pose = read_pose(self.restart.locations[reading.stamp_ns].pose.pose)
        assert pose is not None
        return pose

    def _restart_figures(self) -> dict[str, object] | None:
        """None if the robot did not find its place."""
        if self.located is None:
            return None
        readings, map_T_base = self.restart.readings, self._located(self.located)
        before = readings[: readings.index(self.located) + 1]
        away = {
            one.results[0].hypothesis.class_id: transform(
                invert(map_T_base), read_vector(one.bbox.center.position)
            )[:2].tolist()
            for one in self.restart.objects.detections
        }
        return {
            "from_start_m": distance_m(invert(self.world_T_odom) @ readings[0].world_T_base),
            "driven_m": Trajectory.from_poses((one.stamp_ns, one.world_T_base) for one in before).length_m,
            "error_m": distance_m(invert(self.world_T_odom @ map_T_base) @ self.located.world_T_base),
            "objects_ahead_left_m": dict(sorted(away.items())),
        }

    def write_report(self, path: Path, headline: dict[str, str], odometry: OdometrySettings) -> None:
        simulator, settings = self.drive.simulator, self.drive.settings
        marks = {placed.name: placed.position_m.tolist() for placed in simulator.objects}
        floor = report.Floor(*simulator.floor.top_down(self.world_T_odom[2, 3]))
        sightings, samples = self._best_sightings(), self._sample_stamps()
        later = [at_ns + _WIDE_STEP_NS for at_ns in samples]
        seen = dict(self._observe_again({*samples, *later, *map(stamp_ns, sightings.values())}))
        views = [
            report.Picture(image, f"{name} at {(at_ns - self.truth.stamps_ns[0]) / 1e9:.1f} s")
            for at_ns in samples
            if (frame := seen[at_ns].frame)
            for name, image in (("Colour", frame.rgb), ("Depth", frame.depth_m))
            if image is not None
        ]
        with Gallery(self.drive.gallery) as gallery:
            identifier = Identifier(gallery)
            matches = [self._match(one, seen[stamp_ns(one)], identifier) for one in sightings.values()]
        frames = {at_ns: replace(one.frame, stamp_ns=at_ns) for at_ns, one in seen.items() if one.frame}
        pairs = [(frames[a], frames[b]) for a, b in zip(samples, later, strict=True) if {a, b} <= set(frames)]
        run = {
            "Camera": f"{simulator.camera.width}×{simulator.camera.height} at {settings.rate:g} Hz",
            "Other sensors": f"wheels, and an IMU at {settings.imu.rate:g} Hz",
            "No depth": f"{settings.depth.cut_during_s} s",
            "No colour": f"{settings.colour.cut_during_s} s",
            **self.drive.engines,
        }
        paths = {
            "The tour, by odometry": transform(invert(self.world_T_odom), self.track.trajectory.positions)
        }
        with Map(self.drive.map) as map_:
            mapped = map_sections(
                map_, occupancy_grid(map_), {**paths, "After the restart": self.restart_path.positions}
            )
        sections: list[report.Section] = [
            report.Headline(headline),
            *mapped,
            *report.odometry_sections(self.track, self.truth, floor, marks),
            report.Objects("Objects", matches),
            report.Views("What the robot got", views),
            *attention_sections(odometry, pairs, self.truth.stamps_ns[0]),
            report.Facts("Run", run),
        ]
        subtitle = "vot_node, map_node and retrieval_node on a simulated robot"
        report.write_report(path, f"A tour of generated home {settings.home}", sections, subtitle)

    def _best_sightings(self) -> dict[str, Detection2D]:
        named = [one for frame in self.drive.detections for one in frame.detections if one.results]
        named.sort(key=lambda one: one.results[0].hypothesis.score)
        return dict(sorted({one.results[0].hypothesis.class_id: one for one in named}.items()))

    def _sample_stamps(self) -> list[int]:
        """One from the middle of the frames with each mix of sensors."""
        return [some[len(some) // 2] for some in self._stamps_ns.values() if some]

    def _observe_again(self, stamps_ns: set[int]) -> Iterator[tuple[int, Observation]]:
        """The same commands give the very images that the nodes saw, so none had to be kept."""
        simulator, settings = self.drive.simulator, self.drive.settings
        simulator.reset(settings.world_T_start)
        for reading, command in zip(self.drive.readings, [*self.drive.commands, (0, 0)], strict=True):
            if reading.stamp_ns in stamps_ns:
                yield reading.stamp_ns, simulator.observe()
            simulator.drive(*command, 1 / settings.rate)

    def _match(
        self, detection: Detection2D, observation: Observation, identifier: Identifier
    ) -> report.Match:
        """The node's message names objects but not their views, so the crop is identified again."""
        assert observation.uncut.rgb is not None
        rgb = crop(observation.uncut.rgb, read_box(detection))
        error_m = self.errors_m.get(detection.results[0].hypothesis.class_id)
        note = "not placed" if error_m is None else f"placed within {100 * error_m:.0f} cm"
        return best_matches(rgb, identifier.identify(rgb)[0], identifier.gallery, note)
