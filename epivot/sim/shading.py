"""Shades each pixel once, a row at a time: interpolate along each triangle's run, fetch texels, multiply.

Three short loops are much faster than one long one: two of them are vectorised, and in the third the
processor overlaps the texture reads of many pixels.
"""

import numpy as np
from numpy.typing import NDArray

from epivot.sim.raster import compiled, corner_weights, inlined

_U, _V, _RED, _INVERSE_DEPTH = 0, 1, 2, 5  # planes
_DETAIL = 2  # after u and v in `places`
_PLACE_BITS = 20  # u and v in fixed point, where wrapping is a mask
_LANES = 0x00FF00FF00FF  # a texel is red, green and blue in 16-bit lanes, blended in one multiplication
_CACHED_TRIANGLES = 1024

f32, u64 = np.float32, np.uint64  # unsigned indices spare numba its test for negative ones


@compiled
def shade(
    projection: NDArray,
    seen: NDArray,
    triangles: NDArray,
    faces: NDArray,
    attributes: NDArray,
    mipmaps: NDArray,
    levels: NDArray,
    texels: NDArray,
) -> NDArray:
    """The colour image.

    `attributes` is (u, v, red, green, blue) by vertex, `mipmaps` the first and last level by triangle, and
    `levels` each level's start in `texels`, and its width and height within its border.
    """
    height, width = seen.shape
    rgb = np.empty((height, width, 3), np.uint8)
    # Each attribute over depth, and then 1 / depth, as a plane over the image. Rows repeat their triangles.
    cached, planes = np.full(_CACHED_TRIANGLES, -1, np.int32), np.empty((_CACHED_TRIANGLES, 6, 3))
    places, colours, fetched = (
        np.zeros((3, width), np.int32),
        np.zeros((3, width), f32),
        np.zeros(width, np.int64),
    )
    for row in range(height):
        end = 0
        while end < width:
            start, index = end, seen[row, end]
            while end < width and seen[row, u64(end)] == index:
                end += 1
            if index < 0:
                colours[:, start:end] = 0
                continue
            slot = index % _CACHED_TRIANGLES
            if cached[slot] != index:
                cached[slot] = index
                p, q, r = corner_weights(projection, triangles, index)
                i, j, k = faces[index, 0], faces[index, 1], faces[index, 2]
                for term in range(3):
                    planes[slot, _INVERSE_DEPTH, term] = p[term] + q[term] + r[term]
                    for n in range(5):
                        planes[slot, n, term] = (
                            p[term] * attributes[i, n]
                            + q[term] * attributes[j, n]
                            + r[term] * attributes[k, n]
                        )
            first, last = np.int32(mipmaps[index, 0]), np.int32(mipmaps[index, 1])
            size = f32(levels[first, 1]), f32(levels[first, 2])
            _interpolate(planes, slot, row, start, end, size, (first << 8, last << 8), places, colours)
        _fetch(texels, levels, places, fetched)
        for column in range(width):
            for channel in range(3):
                texel = f32(np.int32((fetched[column] >> 16 * channel) & 255))
                lit = min(max(texel * colours[channel, column] + f32(0.5), f32(0)), f32(255))
                rgb[row, column, channel] = np.int32(lit)
    return rgb


@compiled
def depth_and_instance(inverse_depth: NDArray, seen: NDArray, instances: NDArray) -> tuple[NDArray, NDArray]:
    """In place of the first two."""
    for row in range(seen.shape[0]):
        for column in range(seen.shape[1]):
            index = seen[row, column]
            inverse_depth[row, column] = f32(1) / inverse_depth[row, column] if index >= 0 else f32(0)
            seen[row, column] = instances[u64(index)] if index >= 0 else 0
    return inverse_depth, seen


@inlined
def _line(planes: NDArray, slot: int, attribute: int, row: int, column: int) -> tuple:
    """A plane's value at a pixel, and its slopes across and down. From here on single precision is enough."""
    across, down = planes[slot, attribute, 0], planes[slot, attribute, 1]
    return f32(across * column + down * row + planes[slot, attribute, 2]), f32(across), f32(down)


@inlined
def _interpolate(
    planes: NDArray,
    slot: int,
    row: int,
    start: int,
    end: int,
    size: tuple,
    limits: tuple,
    places: NDArray,
    colours: NDArray,
) -> None:
    """A place's detail is its mipmap level in 256ths, within `limits`. The texture's `size` is in texels."""
    u, v = _line(planes, slot, _U, row, start), _line(planes, slot, _V, row, start)
    red, green = _line(planes, slot, _RED, row, start), _line(planes, slot, _RED + 1, row, start)
    blue, w = _line(planes, slot, _RED + 2, row, start), _line(planes, slot, _INVERSE_DEPTH, row, start)
    for offset in range(end - start):
        column, x = u64(start + offset), f32(np.int32(offset))
        depth = f32(1) / (w[0] + w[1] * x)
        s, t = (u[0] + u[1] * x) * depth, (v[0] + v[1] * x) * depth
        places[_U, column], places[_V, column] = _wrapped(s), _wrapped(t)
        colours[0, column] = (red[0] + red[1] * x) * depth
        colours[1, column] = (green[0] + green[1] * x) * depth
        colours[2, column] = (blue[0] + blue[1] * x) * depth
        # How many texels the pixel spans, squared. Oblique surfaces may stay twice as sharp as that allows.
        across = ((u[1] - s * w[1]) * size[0]) ** 2 + ((v[1] - t * w[1]) * size[1]) ** 2
        down = ((u[2] - s * w[2]) * size[0]) ** 2 + ((v[2] - t * w[2]) * size[1]) ** 2
        squared = max(max(min(across, down), f32(0.25) * max(across, down)) * depth * depth, f32(1))
        level = (f32(squared).view(np.int32) - 0x3F800000) >> 16  # a float's bits are nearly its logarithm
        places[_DETAIL, column] = min(limits[0] + max(level, 0), limits[1])


@inlined
def _wrapped(coordinate: np.float32) -> np.int32:
    return np.int32((coordinate - np.floor(coordinate)) * f32(1 << _PLACE_BITS)) & (1 << _PLACE_BITS) - 1


@inlined
def _fetch(texels: NDArray, levels: NDArray, places: NDArray, fetched: NDArray) -> None:
    """Trilinear filtering, which reads two levels only in the middle half of the way between them."""
    for column in range(len(fetched)):
        u, v, detail = places[_U, column], places[_V, column], places[_DETAIL, column] + 64
        texel = _sample(texels, levels, u64(detail >> 8), u, v)
        if detail & 128:
            texel = _blend(texel, _sample(texels, levels, u64((detail >> 8) + 1), u, v), 2 * (detail & 127))
        fetched[column] = texel


@inlined
def _sample(texels: NDArray, levels: NDArray, level: np.uint64, u: int, v: int) -> np.int64:
    """A bilinear sample of one level. Each has a border that repeats its far side, so nothing wraps here."""
    start, width, height = levels[level, 0], levels[level, 1], levels[level, 2]
    x, y = (u * width >> _PLACE_BITS - 8) + 128, (v * height >> _PLACE_BITS - 8) + 128
    above = start + (y >> 8) * (width + 2) + (x >> 8)
    below = above + width + 2
    left = _blend(_texel(texels, above), _texel(texels, below), y & 255)
    right = _blend(_texel(texels, above + 1), _texel(texels, below + 1), y & 255)
    return _blend(left, right, x & 255)


@inlined
def _texel(texels: NDArray, index: int) -> np.int64:
    """Stored as bytes of red, blue and green, since reading memory is what takes the time."""
    stored = np.int64(texels[u64(index)])
    return (stored | stored << 24) & _LANES


@inlined
def _blend(a: np.int64, b: np.int64, weight: int) -> np.int64:
    """Packed texels, with `weight` 256ths of the second."""
    return (((a << 8) + (b - a) * weight + 0x008000800080) >> 8) & _LANES
