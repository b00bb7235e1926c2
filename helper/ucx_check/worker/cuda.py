"""GPUs and their memory, through the driver's library alone."""

import ctypes
import os
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Dict, List, Tuple

from ..facts.node import CudaDevices
from ..system import libc
from .memory import HostMemory, MemoryFailure

LIBRARY = "libcuda.so.1"
# cuda.h gives some of these names to their _v2 forms, by macros.
ARGUMENTS: Dict[str, Tuple[type, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(c_void_p), c_int),
    "cuCtxSetCurrent": (c_void_p,),
    "cuCtxSynchronize": (),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemcpyHtoD_v2": (c_uint64, c_void_p, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, c_uint64, c_size_t),
}
ATTRIBUTE_COMPUTE_MODE, EXCLUSIVE_PROCESS = 20, 3
LONGEST_NAME = 256


class Driver:
    def __init__(self) -> None:
        self._library = ctypes.CDLL(LIBRARY)
        self.call("cuInit", 0)

    def _status(self, name: str, *arguments: object) -> int:
        return int(libc.declared(self._library, name, c_int, *ARGUMENTS[name])(*arguments))

    def call(self, name: str, *arguments: object) -> None:
        if status := self._status(name, *arguments):
            text = c_char_p()
            self._status("cuGetErrorName", status, byref(text))
            raise MemoryFailure(f"{name} gives {os.fsdecode(text.value or b'') or status}")

    def number(self, name: str, *arguments: object) -> int:
        result = c_int()
        self.call(name, byref(result), *arguments)
        return result.value


def devices() -> CudaDevices:
    """Those that the driver shows to this job. No context is made, so none is disturbed."""
    try:
        driver = Driver()
        handles = [
            driver.number("cuDeviceGet", i) for i in range(driver.number("cuDeviceGetCount"))
        ]
        names: List[str] = []
        for handle in handles:
            name = ctypes.create_string_buffer(LONGEST_NAME)
            driver.call("cuDeviceGetName", name, LONGEST_NAME, handle)
            names.append(os.fsdecode(name.value))
        modes = [driver.number("cuDeviceGetAttribute", ATTRIBUTE_COMPUTE_MODE, h) for h in handles]
    except (OSError, MemoryFailure) as error:
        return CudaDevices([], failure=str(error))
    return CudaDevices(names, exclusive=EXCLUSIVE_PROCESS in modes)


class CudaBuffer:
    """Never freed, since the peer may still have it mapped. The process ends soon."""

    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }


def _pointer_to(buffer: bytearray) -> object:
    return (ctypes.c_char * len(buffer)).from_buffer(buffer)


class CudaMemory:
    """On the first visible device, which is also the one that UCXX's progress thread takes."""

    def __init__(self) -> None:
        self._driver, context = Driver(), c_void_p()
        device = self._driver.number("cuDeviceGet", 0)
        self._driver.call("cuDevicePrimaryCtxRetain", byref(context), device)
        self._driver.call("cuCtxSetCurrent", context)

    def allocate(self, size: int) -> CudaBuffer:
        address = c_uint64()
        self._driver.call("cuMemAlloc_v2", byref(address), size)
        return CudaBuffer(address.value, size)

    def fill(self, buffer: CudaBuffer, block: bytes) -> None:
        content = bytearray(buffer.size)
        HostMemory().fill(content, block)
        self._driver.call("cuMemcpyHtoD_v2", buffer.address, _pointer_to(content), buffer.size)
        # The copy may return before the data is there, and UCX reads it on another stream.
        self._driver.call("cuCtxSynchronize")

    def _read(self, buffer: CudaBuffer) -> bytearray:
        content = bytearray(buffer.size)
        self._driver.call("cuMemcpyDtoH_v2", _pointer_to(content), buffer.address, buffer.size)
        return content

    def equal(self, first: CudaBuffer, second: CudaBuffer) -> bool:
        return self._read(first) == self._read(second)
