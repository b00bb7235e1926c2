"""Wraps the few calls of NVIDIA's driver that move GPU memory, whichever library owns it.

Any of them may wait for the GPU, so none belongs in the event loop.
"""

import contextlib
import ctypes
import functools
import importlib.util
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any, Dict, Iterator, List, NamedTuple, Sequence, Tuple

# The first that the worker sees. Before 1.19, UCX serves one GPU in a process.
OWN_DEVICE = 0
# The libraries whose memory can be received. With neither, a worker has no use for a GPU.
LIBRARIES = ("cupy", "rmm")

# These are constants of the driver's API.
LEGACY_STREAM, NON_BLOCKING, DISABLE_TIMING, LAZY_PEER_ACCESS = 1, 1, 2, 1
IS_MANAGED, DEVICE_ORDINAL, IS_IPC_CAPABLE = 8, 9, 10


class CudaError(RuntimeError):
    pass


class _IpcHandle(ctypes.Structure):
    _fields_ = [("content", ctypes.c_ubyte * 64)]


@functools.lru_cache(maxsize=None)
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise CudaError(str(error)) from None


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(_driver(), function)(*arguments):
        name = ctypes.c_char_p()
        _driver().cuGetErrorName(status, byref(name))
        raise CudaError(f"{function} gives {(name.value or b'').decode() or status}")


@functools.lru_cache(maxsize=None)
def _primary_context(ordinal: int) -> c_void_p:
    """Returns the context that CuPy and rmm use too. It is kept for the life of the process."""
    device, context = c_int(), c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGet", byref(device), ordinal)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    return context


def bind_own_device() -> bool:
    """Makes the worker's GPU current in this thread. It returns False if there is none to use."""
    if any(map(importlib.util.find_spec, LIBRARIES)):
        with contextlib.suppress(CudaError):
            _call("cuCtxSetCurrent", _primary_context(OWN_DEVICE))
            return True
    return False


@contextlib.contextmanager
def _on_device(ordinal: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(ordinal))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


class DeviceMemory(NamedTuple):
    """These are contiguous bytes on a GPU, in the form that the bindings take."""

    pointer: int
    nbytes: int
    # It keeps the memory allocated.
    owner: object

    @classmethod
    def of(cls, buffer: Any) -> "DeviceMemory":
        return cls(buffer.__cuda_array_interface__["data"][0], buffer.nbytes, buffer)

    @property
    def __cuda_array_interface__(self) -> Dict[str, Any]:
        data = (self.pointer, False)
        return {"shape": (self.nbytes,), "typestr": "|u1", "data": data, "version": 3}

    def place(self) -> Tuple[int, bool]:
        """Returns its GPU, and whether it is plain memory, which alone UCX can move directly."""
        attributes = (c_int * 3)(DEVICE_ORDINAL, IS_MANAGED, IS_IPC_CAPABLE)
        ordinal, is_managed, is_ipc_capable = values = c_int(), c_int(), c_int()
        targets = (c_void_p * 3)(*map(ctypes.addressof, values))
        _call("cuPointerGetAttributes", 3, attributes, targets, c_void_p(self.pointer))
        return max(ordinal.value, 0), bool(is_ipc_capable.value and not is_managed.value)


def host_address(buffer: Any) -> int:
    """Returns the address of a writable buffer that is not empty."""
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def copy(ordinal: int, copies: Sequence[Tuple[int, int, int]], after_kernels: bool = True) -> None:
    """Makes each copy, given as its target, source and size, and waits once for them all.

    Before them comes the work that is queued on the default stream, and so on every blocking one.
    Other streams, such as NCCL's or one that captures a graph, are left alone.
    """
    stream, event = c_void_p(), c_void_p()
    with _on_device(ordinal), contextlib.ExitStack() as made:
        _call("cuStreamCreate", byref(stream), NON_BLOCKING)
        made.callback(_call, "cuStreamDestroy_v2", stream)
        if after_kernels:
            _call("cuEventCreate", byref(event), DISABLE_TIMING)
            made.callback(_call, "cuEventDestroy_v2", event)
            _call("cuEventRecord", event, c_void_p(LEGACY_STREAM))
            _call("cuStreamWaitEvent", stream, event, 0)
        for target, source, size in copies:
            _call("cuMemcpyAsync", c_void_p(target), c_void_p(source), c_size_t(size), stream)
        _call("cuStreamSynchronize", stream)


def can_open(ipc_handle: bytes) -> bool:
    """Returns whether this worker's GPU reaches another process's memory, as CUDA IPC needs."""
    handle, pointer = _IpcHandle.from_buffer_copy(ipc_handle), c_void_p()
    with contextlib.suppress(CudaError), _on_device(OWN_DEVICE):
        _call("cuIpcOpenMemHandle_v2", byref(pointer), handle, LAZY_PEER_ACCESS)
        _call("cuIpcCloseMemHandle", pointer)
        return True
    return False


class ProbeBuffers:
    """The probe of a lane sends this GPU memory, and receives the same content beside it."""

    # Blocks are used again, because freeing one would wait for the whole device.
    _spare_blocks: List[int] = []

    def __init__(self, size: int) -> None:
        self._pattern, block, handle = bytes(range(256)) * (size // 256), c_void_p(), _IpcHandle()
        with _on_device(OWN_DEVICE):
            try:
                block.value = self._spare_blocks.pop()
            except IndexError:
                _call("cuMemAlloc_v2", byref(block), c_size_t(2 * size))
            # Where this fails, the peer cannot open the empty handle.
            with contextlib.suppress(CudaError):
                _call("cuIpcGetMemHandle", byref(handle), block)
        start, content = block.value or 0, bytearray(self._pattern + bytes(size))
        copy(OWN_DEVICE, [(start, host_address(content), 2 * size)], after_kernels=False)
        self.source, self.target = (DeviceMemory(at, size, None) for at in (start, start + size))
        self.ipc_handle = bytes(handle)

    def has_arrived(self) -> bool:
        found = bytearray(self.target.nbytes)
        to_host = (host_address(found), self.target.pointer, len(found))
        with contextlib.suppress(CudaError):
            copy(OWN_DEVICE, [to_host], after_kernels=False)
        return found == self._pattern

    def release(self) -> None:
        self._spare_blocks.append(self.source.pointer)
