"""The C library's allocator, set up for programs that handle a stream of images."""

import ctypes
import os

# glibc's settings, by their numbers for `mallopt` and their names in the environment.
_MALLOC = {(-1, "TRIM_THRESHOLD"): 256 << 20, (-2, "TOP_PAD"): 64 << 20, (-3, "MMAP_THRESHOLD"): 32 << 20}


def keep_freed_memory() -> None:
    """Here and in child processes. Getting each large image's pages anew costs as much as tracking it."""
    for (number, name), size in _MALLOC.items():
        ctypes.CDLL(None).mallopt(number, size)
        os.environ.setdefault(f"MALLOC_{name}_", str(size))
