"""What training, evaluation and export expect of any odometry network."""

import abc
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.functional import one_hot

from epivot.odometry.preprocess import ViewSettings
from epivot.odometry.propose import NO_ACTION

Tensors = dict[str, Tensor]
OUTPUTS = ("key_T_new", "covariance", "overlap", "key_depth_m", "key_static")


class Pairs(NamedTuple):
    """A batch of B pairs. The 2B views are all the keyframes, then all the new frames."""

    rgb: Tensor  # (2B, 3, H, W), from 0 to 1
    depth_m: Tensor  # (2B, 1, H, W)
    intrinsics: Tensor  # (2B, 4)
    sensors: Tensor  # (2B, 2)
    true_depth_m: Tensor  # as collected: before noise is added or a sensor is dropped
    key_T_new: Tensor  # (B, 4, 4), between optical frames
    action: Tensor  # (B,), an Action or NO_ACTION
    static: Tensor  # (2B, 1, cells), as in a shard


class Network(nn.Module, abc.ABC):
    view: ViewSettings

    @abc.abstractmethod
    def encode(self, rgb: Tensor, depth_m: Tensor, intrinsics: Tensor, sensors: Tensor) -> Tensors:
        """The layers that see one view."""

    @abc.abstractmethod
    def relate(self, key: Tensors, new: Tensors, action: Tensor) -> Tensors:
        """OUTPUTS (the last is optional) and what the losses need, from encodings and a one-hot action."""

    @abc.abstractmethod
    def losses(self, pairs: Pairs) -> Tensors:
        """Named scalars, already weighted: training minimises their sum."""

    @property
    @abc.abstractmethod
    def layers(self) -> list[nn.Module]:
        """The modules that an engine may run in FP16 or INT8. All else stays in FP32."""

    def encode_pairs(self, pairs: Pairs) -> tuple[Tensors, Tensors]:
        both = self.encode(pairs.rgb, pairs.depth_m, pairs.intrinsics, pairs.sensors)
        key, new = ({name: value.chunk(2)[half] for name, value in both.items()} for half in (0, 1))
        return key, new

    def predict(self, pairs: Pairs) -> Tensors:
        return self.relate(*self.encode_pairs(pairs), one_hot(pairs.action, NO_ACTION + 1).float())

    def forward(self, pairs: Pairs) -> Tensors:
        return self.losses(pairs)
