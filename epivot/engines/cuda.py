"""The little of CUDA that inference needs, through the driver API of NVIDIA's `cuda-bindings`."""

import ctypes
import functools
import logging
import platform
import shlex
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epivot.engines.model_file import Tensors
from epivot.errors import SetupError

_log = logging.getLogger(__name__)


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def driver_major() -> int:
    """The newest CUDA that the driver supports. It answers even where it cannot start."""
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


def is_jetson() -> bool:
    return "tegra" in platform.release() or Path("/etc/nv_tegra_release").exists()


def pip_install(*requirements: str) -> str:
    """A command for this very Python, which on a robot is seldom the one on the PATH."""
    return shlex.join([sys.executable, "-m", "pip", "install", *requirements])


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str  # such as "8.7"
    context: Any

    def activate(self) -> None:
        """Every thread must do this before it uses the GPU."""
        _call("cuCtxSetCurrent", self.context)


@functools.cache
def open_gpu() -> Gpu:
    """The first GPU that CUDA_VISIBLE_DEVICES shows, in the context that TensorRT also uses."""
    if not has_driver():
        raise SetupError("there is no NVIDIA driver (libcuda.so.1)")
    if driver_major() < 12:
        raise SetupError(
            f"the driver's CUDA {driver_major()} is too old: 12 is needed (JetPack 6.1 on a Jetson)"
        )
    _call("cuInit", 0)
    device, attributes = _call("cuDeviceGet", 0), _driver().CUdevice_attribute
    major = _call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = _call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    name = _call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
    return Gpu(name, f"{major}.{minor}", _call("cuDevicePrimaryCtxRetain", device))


class Pipeline:
    """Upload, work and download on one stream, between pinned host buffers and their twins on the GPU."""

    def __init__(self, gpu: Gpu, inputs: Mapping[str, NDArray], outputs: Mapping[str, NDArray]) -> None:
        """The arrays give each buffer's shape, type and first content."""
        self._gpu, self._inputs, self._outputs = gpu, list(inputs), list(outputs)
        self._lock = threading.Lock()
        self._owned: list[tuple[str, Any]] = []
        weakref.finalize(self, _release, gpu, self._owned).atexit = False  # the driver may be gone by then
        gpu.activate()
        flags = _driver().CUstream_flags.CU_STREAM_NON_BLOCKING
        self.stream = self._own("cuStreamDestroy", _call("cuStreamCreate", flags))
        self.addresses: dict[str, int] = {}  # on the GPU
        self._pinned: Tensors = {}
        self._graph: Any = None
        for name, example in {**inputs, **outputs}.items():
            self.addresses[name] = int(self._own("cuMemFree", _call("cuMemAlloc", example.nbytes)))
            address = int(self._own("cuMemFreeHost", _call("cuMemAllocHost", example.nbytes)))
            memory = memoryview((ctypes.c_byte * example.nbytes).from_address(address))
            self._pinned[name] = np.frombuffer(memory, example.dtype).reshape(example.shape)
            np.copyto(self._pinned[name], example)

    def record(self, enqueue_work: Callable[[int], None]) -> bool:
        """Takes the work, a function of the stream. True if it will be replayed as one CUDA graph."""
        self._enqueue_work = enqueue_work
        # TensorRT finishes setting up in its first run, which must not be part of the graph.
        self._enqueue()
        _call("cuStreamSynchronize", self.stream)
        # Thread-local, so that another engine may allocate or run meanwhile.
        mode = _driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        try:
            _call("cuStreamBeginCapture", self.stream, mode)
            try:
                self._enqueue()
            finally:
                captured = self._own("cuGraphDestroy", _call("cuStreamEndCapture", self.stream))
            self._graph = self._own("cuGraphExecDestroy", _call("cuGraphInstantiate", captured, 0))
        except SetupError as error:
            _log.info("running without a CUDA graph: %s", error)
        return self._graph is not None

    def run(self, inputs: Mapping[str, NDArray]) -> Tensors:
        with self._lock:
            self._gpu.activate()
            for name in self._inputs:
                np.copyto(self._pinned[name], inputs[name])
            if self._graph is None:
                self._enqueue()
            else:
                _call("cuGraphLaunch", self._graph, self.stream)
            _call("cuStreamSynchronize", self.stream)
            return {name: self._pinned[name].copy() for name in self._outputs}

    def _enqueue(self) -> None:
        for name in self._inputs:
            host = self._pinned[name]
            _call("cuMemcpyHtoDAsync", self.addresses[name], host.ctypes.data, host.nbytes, self.stream)
        self._enqueue_work(int(self.stream))
        for name in self._outputs:
            host = self._pinned[name]
            _call("cuMemcpyDtoHAsync", host.ctypes.data, self.addresses[name], host.nbytes, self.stream)

    def _own(self, release: str, handle: Any) -> Any:
        self._owned.append((release, handle))
        return handle


def _release(gpu: Gpu, owned: list[tuple[str, Any]]) -> None:
    gpu.activate()
    for release, handle in reversed(owned):
        getattr(_driver(), release)(handle)


@functools.cache
def _driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise SetupError(f"the GPU needs CUDA's Python bindings: {_install_bindings()}") from error
    # A driver serves bindings of its own major version and of earlier ones.
    if int(driver.CUDA_VERSION) // 1000 > driver_major():
        raise SetupError(
            f"cuda-bindings is newer than the driver's CUDA {driver_major()}: {_install_bindings()}"
        )
    return driver


def _install_bindings() -> str:
    return pip_install(f"cuda-bindings=={driver_major()}.*")


def _call(function: str, *arguments: Any) -> Any:
    status, *results = getattr(_driver(), function)(*arguments)
    if status != _driver().CUresult.CUDA_SUCCESS:
        raise SetupError(f"{function} failed with {status.name}")
    return results[0] if results else None
