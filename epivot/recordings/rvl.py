"""The RVL depth codec of `compressedDepth` (Wilson, "Fast Lossless Depth Image Compression", 2017).

The stream is numbers of three bits a nibble: a count of zeros, a count of readings, then each reading as its
zigzag-coded difference from the one before; and again until the image is full.
"""

import struct

import numba
import numpy as np
from numpy.typing import NDArray

from epivot.errors import InputError
from epivot.recordings.pixels import check_size


def decode_rvl(payload: bytes | memoryview) -> NDArray[np.uint16]:
    if len(payload) < 12:
        raise InputError("the RVL image is cut off")
    width, height = struct.unpack_from("<II", payload)
    check_size(width, height)
    words = np.frombuffer(payload, "<u4", count=len(payload) // 4 - 2, offset=8).astype(np.uint32)
    image = np.zeros((height, width), np.uint16)
    if not _expand(words, image.reshape(-1)):
        raise InputError("the RVL image is damaged")
    return image


@numba.njit("boolean(uint32[::1], uint16[::1])", cache=True, nogil=True)
def _expand(words: NDArray[np.uint32], pixels: NDArray[np.uint16]) -> bool:
    filled = reading = number = shift = readings_left = 0
    zeros_next = True
    for index in range(8 * len(words)):
        nibble = (words[index >> 3] >> (28 - 4 * (index & 7))) & 15
        number |= (nibble & 7) << shift
        shift += 3
        if shift > 33:
            return False
        if nibble & 8:
            continue
        if readings_left:
            reading += (number >> 1) ^ -(number & 1)
            pixels[filled] = reading & 0xFFFF
            filled, readings_left = filled + 1, readings_left - 1
        elif filled + number > len(pixels):
            return False
        elif zeros_next:
            filled, zeros_next = filled + number, False
        else:
            readings_left, zeros_next = number, True
        if filled == len(pixels):
            return True
        number = shift = 0
    return False
