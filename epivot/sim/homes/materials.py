"""What things in one building are made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from epivot.sim.homes import textures
from epivot.sim.homes.library import Library
from epivot.sim.scene import Image

Item = TypeVar("Item")
Pattern = Callable[[Generator], Image]

_TIMBERS = ((0.86, 0.68, 0.47), (0.74, 0.53, 0.34), (0.55, 0.36, 0.23), (0.9, 0.8, 0.64), (0.4, 0.29, 0.22))
_SURFACES = (
    textures.stone,
    textures.marble,
    textures.planks,
    textures.tiles,
    textures.bricks,
    textures.motif,
)


@dataclass(frozen=True, eq=False)
class Material:
    colour: ArrayLike = (1.0, 1.0, 1.0)
    texture: Image | None = None
    repeat_m: float = 0.0  # the size of one copy of the texture; 0 stretches it over each face
    glows: bool = False


class Finishes(NamedTuple):
    floor: Material
    ceiling: Material
    wall: Material


@dataclass
class Materials:
    """Tasteful choices; with a library, a share of them (`wildness`) is anything at all."""

    rng: Generator
    library: Library | None = None
    wildness: float = 0.0
    _drawn: dict[tuple[Pattern, int], Image] = field(default_factory=dict)

    def pick(self, items: Sequence[Item]) -> Item:
        return items[int(self.rng.integers(len(items)))]

    def wall(self) -> Material:
        tint, chance = (
            textures.colour(self.rng, (0.02, 0.22), (0.8, 0.97)) * (1, 0.98, 0.93),
            self.rng.random(),
        )
        if chance < 0.55:
            return self._make(tint, textures.plaster, 1, 2.5)
        if chance < 0.65:
            return self._make(self.pick([tint, np.array([0.8, 0.5, 0.4])]), textures.bricks, 1.1, 1.6)
        return self._make(tint, self.pick([textures.motif, textures.stripes, textures.tiles]), 0.7, 1.5)

    def floor(self) -> Material:
        if self.rng.random() < 0.5:
            return self._make(self.pick(_TIMBERS), textures.planks, 1.3, 2.2)
        pattern = self.pick([textures.tiles, textures.tiles, textures.stone, textures.stone, textures.marble])
        return self._make(textures.colour(self.rng, (0, 0.22), (0.5, 0.95)), pattern, 1, 2.2)

    def ceiling(self) -> Material:
        return self._make((0.97, 0.96, 0.94), self.pick([textures.plaster] * 3 + [textures.tiles]), 2, 3)

    def bare(self) -> Finishes:
        """Plain paint, over concrete, vinyl or tiles."""
        floor, wall = (textures.colour(self.rng, (0, 0.15), value) for value in ((0.5, 0.85), (0.85, 0.97)))
        pattern = self.pick([textures.stone, textures.plaster, textures.tiles])
        return Finishes(
            self._make(floor, pattern, 1.5, 3), self.ceiling(), self._make(wall, textures.plaster, 2, 4)
        )

    def wood(self) -> Material:
        return self._make(self.pick(_TIMBERS), textures.wood, 0.6, 1.4)

    def panel(self) -> Material:
        """Wood, or painted board."""
        if self.rng.random() < 0.6:
            return self.wood()
        return self._make(textures.colour(self.rng, (0, 0.25), (0.55, 1)), textures.plaster, 0.6, 1.4)

    def fabric(self) -> Material:
        pattern = self.pick([textures.fabric, textures.fabric, textures.stripes, textures.motif])
        return self._make(textures.colour(self.rng, (0.05, 0.55), (0.4, 0.95)), pattern, 0.4, 0.9)

    def stone(self) -> Material:
        pattern = self.pick([textures.stone, textures.marble])
        return self._make(textures.colour(self.rng, (0, 0.12), (0.3, 1)), pattern, 0.6, 2)

    def cardboard(self) -> Material:
        tint = np.multiply((0.8, 0.62, 0.42), self.rng.uniform(0.75, 1.15))
        return self._make(tint, self.pick([textures.plaster, textures.poster, textures.planks]), 0.5, 1)

    def metal(self) -> Material:
        return Material(textures.colour(self.rng, (0, 0.08), (0.12, 0.8)))

    def plastic(self) -> Material:
        return Material(textures.colour(self.rng, (0, 0.75), (0.2, 0.95)))

    def rug(self) -> Material:
        return Material(texture=self._draw(textures.rug)) if self.rng.random() < 0.7 else self.fabric()

    def picture(self) -> Material:
        if self.library and self.rng.random() < 0.5:
            return Material(texture=self.pick(self.library.pictures))
        pattern = self.pick([textures.collage, textures.landscape, textures.poster])
        return Material(texture=self._draw(pattern, variants=4))

    def daylight(self) -> Material:
        return Material((1.15, 1.15, 1.15), self._draw(textures.landscape, variants=4), glows=True)

    def anything(self) -> Material:
        repeat_m = float(np.exp(self.rng.uniform(-1, 1.3)))
        if self.rng.random() < 0.3:
            return replace(self.picture(), repeat_m=repeat_m)
        tint = textures.colour(self.rng, (0, 0.6), (0.4, 1))
        if self.library and self.rng.random() < 0.6:
            return Material(np.sqrt(tint), self.pick(self.library.surfaces), repeat_m)
        return Material(tint, self._draw(self.pick(_SURFACES)), repeat_m)

    def _make(self, tint: ArrayLike, pattern: Pattern, smallest_m: float, largest_m: float) -> Material:
        if self.rng.random() < self.wildness:
            return self.anything()
        return Material(tint, self._draw(pattern), self.rng.uniform(smallest_m, largest_m))

    def _draw(self, pattern: Pattern, variants: int = 2) -> Image:
        """Drawing is the slow part of generation, so a building reuses a few variants of each pattern."""
        key = pattern, int(self.rng.integers(variants))
        if key not in self._drawn:
            self._drawn[key] = pattern(self.rng)
        return self._drawn[key]
