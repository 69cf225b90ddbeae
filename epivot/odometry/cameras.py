"""What the odometry keeps for each of a robot's cameras."""

import numpy as np
from numpy.typing import NDArray

from epivot.camera import Camera
from epivot.geometry import Pose
from epivot.odometry.estimator.estimator import Estimator
from epivot.odometry.frontend.calibration import Calibration
from epivot.odometry.frontend.direct.distortion import UNCALIBRATED
from epivot.odometry.frontend.edges import Edges
from epivot.odometry.frontend.front_end import FrontEnd
from epivot.odometry.frontend.network import Network
from epivot.odometry.frontend.pyramid import layout
from epivot.odometry.propose import Vot
from epivot.odometry.settings import OdometrySettings
from epivot.sensors.rig import fitted_mask


class TrackedCamera:
    def __init__(self, settings: OdometrySettings, model: Vot | None, mask: NDArray[np.bool_] | None) -> None:
        self._settings, self._model, self._mask = settings, model, mask
        self._camera: Camera | None = None
        self._calibration: Calibration | None = None

    def reset(self, estimator: Estimator) -> None:
        """Only what has been learnt about its depth stays."""
        distortion = self._calibration.checked if self._calibration else UNCALIBRATED
        self._estimator, self._calibration = estimator, Calibration(estimator.smoother, distortion)
        self.edges = Edges()
        self.front_end: FrontEnd | None = None
        self.tracking_until_ns = 0  # its last frame was tracking, and its next is not overdue before then

    def front_end_for(self, camera: Camera, base_T_camera: Pose | None) -> FrontEnd:
        """Another calibration starts without keyframes."""
        assert self._calibration
        if camera != self._camera:
            layout(camera)  # a frame that is refused must not cost the keyframes
            if self.front_end:
                self.front_end.stop_features()
            self._camera, self.front_end = camera, None
            self._calibration.distortion = self._calibration.checked = UNCALIBRATED
        if not self.front_end:
            self._network, settings = Network(self._model) if self._model else None, self._settings
            excluded = None if self._mask is None else fitted_mask(self._mask, camera)
            aligns = settings.method != "network"
            self.front_end = FrontEnd(
                self._estimator, self._calibration, settings.rig, excluded, self._network, aligns
            )
        if self._network and base_T_camera is not None:
            self._network.mount(base_T_camera)
        return self.front_end
