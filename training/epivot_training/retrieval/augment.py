"""Other framings of a photograph, and other light. The camera's projection follows the pixels."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from epivot.geometry import Array


class Framing(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    mirrored: bool

    @classmethod
    def draw(cls, rng: Generator, image: NDArray, mirrored: bool) -> "Framing":
        whole = np.array(image.shape[1::-1])
        size = np.ceil(whole * rng.uniform(0.7, 1) * rng.uniform(0.9, 1, 2)).astype(int)
        left, top = rng.integers(whole - size + 1)
        return cls(left, top, size[0], size[1], mirrored)

    def apply(self, image: NDArray) -> NDArray:
        cropped = image[self.top : self.top + self.height, self.left : self.left + self.width]
        return np.ascontiguousarray(cropped[:, ::-1] if self.mirrored else cropped)

    def matrix(self, image: NDArray) -> Array:
        """From coordinates that span the image from −1 to 1, to those that span the crop."""
        height, width = image.shape[:2]
        x = np.array([width, 0, width - 2 * self.left - self.width]) / self.width
        y = np.array([0, height, height - 2 * self.top - self.height]) / self.height
        return np.array([-x if self.mirrored else x, y, [0, 0, 1]])


def relight(rgb: NDArray, rng: Generator, strength: float = 1.0) -> NDArray[np.float32]:
    """Another exposure, white balance, tone curve and saturation, for colours from 0 to 1."""
    warmth = rng.normal(0, 0.08) * np.array([1, 0, -1])
    gains = np.exp(strength * (rng.normal(0, 0.22) + warmth + rng.normal(0, 0.025, 3))).astype(np.float32)
    gamma, saturation = np.exp(rng.normal(0, 0.12 * strength, 2)).tolist()
    rgb = np.minimum(rgb * gains, 1) ** gamma
    return np.clip(rgb @ (saturation * np.eye(3, dtype=np.float32) + (1 - saturation) / 3), 0, 1)


def relight_bytes(rgb: NDArray[np.uint8], rng: Generator) -> NDArray[np.uint8]:
    return np.rint(255 * relight(rgb / np.float32(255), rng)).astype(np.uint8)


def shaken(rgb: NDArray, rng: Generator, most_px: float) -> NDArray[np.float32]:
    """As a moving camera takes it: blurred along a line, at another exposure, and clipped. From 0 to 1."""
    reach_px, angle = rng.uniform(0, most_px / 2), rng.uniform(0, np.pi)
    kernel = np.zeros((2 * int(reach_px) + 3,) * 2, np.float32)
    steps = np.rint(np.outer(np.linspace(-reach_px, reach_px, 25), [np.sin(angle), np.cos(angle)])).astype(
        int
    )
    np.add.at(kernel, tuple(steps.T + len(kernel) // 2), 1 / 25)
    return np.minimum(cv2.filter2D(rgb, -1, kernel) * np.float32(np.exp(rng.normal(0.15, 0.3))), 1)


def with_sheen(rgb: NDArray, rng: Generator) -> NDArray[np.float32]:
    """A glossy surface mirrors lamps and windows: white is added in a few soft blobs or streaks."""
    height, width = rgb.shape[:2]
    x, y = np.meshgrid(*[np.linspace(0, 1, 48, dtype=np.float32)] * 2)
    sheen = np.full_like(x, rng.exponential(0.01))
    for _ in range(rng.integers(1, 4)):
        offsets = (x - rng.random() + 1j * (y - rng.random())) * np.exp(1j * rng.uniform(0, np.pi))
        length, breadth = np.exp(rng.uniform(np.log((0.1, 0.02)), np.log((0.6, 0.25))))
        distances = np.hypot(offsets.real / length, offsets.imag / breadth)
        sheen += np.exp(rng.uniform(np.log(0.02), np.log(0.4)) - distances ** rng.uniform(2, 4))
    light = cv2.resize(sheen, (width, height))[..., None] * np.exp(rng.normal(0, 0.2, 3)).astype(np.float32)
    return np.minimum(np.sqrt(rgb * rgb + light), 1)  # light adds before the camera's tone curve
