"""Predict, align, keep."""

import numpy as np

from epivot.camera import Camera
from epivot.engines import Engine
from epivot.frame import Frame
from epivot.geometry import Pose, invert, transform
from epivot.odometry.estimate import Estimate, State
from epivot.odometry.keyframe import Keyframe
from epivot.odometry.motion import Motion
from epivot.odometry.prediction import Predictor
from epivot.odometry.search import search
from epivot.odometry.settings import OdometrySettings
from epivot.odometry.view import View

_DEFAULTS = OdometrySettings()
_NEAR = 0.7


class Odometry:
    def __init__(self, settings: OdometrySettings = _DEFAULTS, base_T_camera: Pose | None = None) -> None:
        self._settings, self._base_T_camera = settings, base_T_camera
        self.engines: tuple[Engine, ...] = ()
        self.reset()
        rgb = np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8)
        for stamp_ns in range(2):  # load the compiled loops now, so that no frame waits for them
            self.track(Frame(stamp_ns, Camera.from_fov(64, 48, 70), rgb, np.ones((48, 64), np.float32)))
        self.reset()

    def reset(self) -> None:
        self._predictor = Predictor(self._base_T_camera, self._settings.planar)
        self._keys: list[Keyframe] = []
        self._path = Motion(np.eye(4), np.zeros((6, 6)))
        self._stamp_ns = 0

    def track(self, frame: Frame) -> Estimate:
        view, state = View.of(frame, self._predictor.velocity), State.TRACKING
        elapsed_s, self._stamp_ns = (frame.stamp_ns - self._stamp_ns) * 1e-9, frame.stamp_ns
        kept = False
        if self._keys and elapsed_s > 0:
            step = self._predictor.predict(elapsed_s, frame.action)
            new_T_map = invert(self._path.pose @ step.pose)
            key = max(self._keys, key=lambda key: min(key.nearness(new_T_map @ key.map_T_key), _NEAR))
            key_T_last = invert(key.map_T_key) @ self._path.pose
            if found := search(key, view, step.after(key_T_last)):
                step = step.fused(invert(key_T_last) @ found.key_T_new, found.information)
                kept = key.nearness(invert(found.key_T_new)) > _NEAR and found.agreement > 0.35
            else:
                state = State.COASTING
            self._predictor.update(step, elapsed_s)
            self._path = self._path.then(step)
        if not kept:
            measured = bool(view.inverse_depth) or any(key.scale_measured for key in self._keys)
            readings = view.inverse_depth[0] if view.inverse_depth else self._remembered(view)
            self._keys = [*self._keys[-15:], Keyframe(self._path.pose, view, readings, measured)]
        path, predictor = self._path, self._predictor
        return Estimate(
            frame.stamp_ns,
            path.pose,
            path.covariance,
            predictor.velocity.twist,
            predictor.velocity.covariance,
            state,
            frame.sensors,
            self._keys[-1].scale_measured,
        )

    def _remembered(self, view: View) -> np.ndarray:
        sparse = np.full_like(view.contrast[0], np.nan)
        fx, fy, cx, cy = view.lenses[0]
        for key in self._keys[-2:]:
            points = (key.surfaces[1] if key.surfaces else key.shading[0])[:, :3]
            x, y, z = transform(invert(self._path.pose) @ key.map_T_key, points).T
            u, v = np.rint(fx * x / z + cx).astype(int), np.rint(fy * y / z + cy).astype(int)
            seen = (z > 0.1) & (u >= 0) & (v >= 0) & (u < sparse.shape[1]) & (v < sparse.shape[0])
            sparse[v[seen], u[seen]] = 1 / z[seen]
        return sparse
