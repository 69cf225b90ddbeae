"""Shades each pixel once, a row at a time: interpolate along each triangle's run, fetch texels, multiply.

Three short loops are much faster than one long one: two of them are vectorised, and in the third the
processor overlaps the texture reads of many pixels.
"""

import numpy as np
from numpy.typing import NDArray

from epivot.sim.raster import compiled, corner_weights, inlined

_U, _V, _RED, _INVERSE_DEPTH = 0, 1, 2, 5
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
    `levels` each level's start in `texels`, width and height.
    """
    height, width = seen.shape
    rgb = np.empty((height, width, 3), np.uint8)
    # Each attribute over depth, and then 1 / depth, as a plane over the image. Rows repeat their triangles.
    cached, planes = np.full(_CACHED_TRIANGLES, -1, np.int32), np.empty((_CACHED_TRIANGLES, 6, 3))
    values, detail, fetched = np.zeros((5, width), f32), np.zeros(width, np.int32), np.zeros(width, np.int64)
    for row in range(height):
        end = 0
        while end < width:
            start, index = end, seen[row, end]
            while end < width and seen[row, u64(end)] == index:
                end += 1
            if index < 0:
                values[:, start:end], detail[start:end] = 0, 0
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
            _interpolate(planes, slot, row, start, end, size, (first << 8, last << 8), values, detail)
        _fetch(texels, levels, values, detail, fetched)
        for column in range(width):
            for channel in range(3):
                texel = f32(np.int32((fetched[column] >> 16 * channel) & 255))
                lit = min(max(texel * values[_RED + channel, column] + f32(0.5), f32(0)), f32(255))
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
    values: NDArray,
    detail: NDArray,
) -> None:
    """`detail` is the mipmap level in 256ths, within `limits`; the texture's `size` is in texels."""
    u, v = _line(planes, slot, _U, row, start), _line(planes, slot, _V, row, start)
    red, green = _line(planes, slot, _RED, row, start), _line(planes, slot, _RED + 1, row, start)
    blue, w = _line(planes, slot, _RED + 2, row, start), _line(planes, slot, _INVERSE_DEPTH, row, start)
    for offset in range(end - start):
        column, x = u64(start + offset), f32(np.int32(offset))
        depth = f32(1) / (w[0] + w[1] * x)
        s, t = (u[0] + u[1] * x) * depth, (v[0] + v[1] * x) * depth
        values[_U, column], values[_V, column] = s - np.floor(s), t - np.floor(t)
        values[_RED, column] = (red[0] + red[1] * x) * depth
        values[_RED + 1, column] = (green[0] + green[1] * x) * depth
        values[_RED + 2, column] = (blue[0] + blue[1] * x) * depth
        # How many texels the pixel spans, squared. Oblique surfaces may stay twice as sharp as that allows.
        across = ((u[1] - s * w[1]) * size[0]) ** 2 + ((v[1] - t * w[1]) * size[1]) ** 2
        down = ((u[2] - s * w[2]) * size[0]) ** 2 + ((v[2] - t * w[2]) * size[1]) ** 2
        squared = max(max(min(across, down), f32(0.25) * max(across, down)) * depth * depth, f32(1))
        level = (f32(squared).view(np.int32) - 0x3F800000) >> 16  # a float's bits are nearly its logarithm
        detail[column] = min(limits[0] + max(level, 0), limits[1])


@inlined
def _fetch(texels: NDArray, levels: NDArray, values: NDArray, detail: NDArray, fetched: NDArray) -> None:
    """Trilinear filtering, which reads two levels only in the middle half of the way between them."""
    for column in range(len(fetched)):
        u, v = np.int64(values[_U, column] * f32(1 << 20)), np.int64(values[_V, column] * f32(1 << 20))
        level, weight = (detail[column] + 64) >> 8, 2 * ((detail[column] + 64) & 255) - 256
        texel = _sample(texels, levels, u64(level), u, v)
        if weight > 0:
            texel = _blend(texel, _sample(texels, levels, u64(level + 1), u, v), weight)
        fetched[column] = texel


@inlined
def _sample(texels: NDArray, levels: NDArray, level: np.uint64, u: np.int64, v: np.int64) -> int:
    """A bilinear sample of one level, whose sides are powers of two. u and v have 20 binary places."""
    start, width, height = levels[level, 0], levels[level, 1], levels[level, 2]
    x, y = (u * width >> 12) - 128, (v * height >> 12) - 128
    left, right = (x >> 8) & (width - 1), ((x >> 8) + 1) & (width - 1)
    top, bottom = start + ((y >> 8) & (height - 1)) * width, start + (((y >> 8) + 1) & (height - 1)) * width
    upper = _blend(texels[u64(top + left)], texels[u64(top + right)], x & 255)
    lower = _blend(texels[u64(bottom + left)], texels[u64(bottom + right)], x & 255)
    return _blend(upper, lower, y & 255)


@inlined
def _blend(a: int, b: int, weight: int) -> int:
    """Packed texels, with `weight` 256ths of the second."""
    return (((a << 8) + (b - a) * weight + 0x008000800080) >> 8) & _LANES
