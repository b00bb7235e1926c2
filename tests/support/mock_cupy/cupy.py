"""The few calls of CuPy that move an array, over the mock driver. CuPy's own runtime is static,
and cannot allocate there. A kernel runs only when someone waits for it.

MOCK_ALLOCATOR may be `managed` or `async`, and MOCK_POOL_IS_FULL makes each allocation fail.
"""

import contextlib
import ctypes
import functools
import os
import types

import numpy

ALLOCATORS = {"": "cuMemAlloc_v2", "managed": "cuMemAllocManaged", "async": "cuMemAllocAsync"}
# As from CuPy's pool, an array does not start where its block does.
OFFSET = 512

__version__ = "13.0.0"
dtype = numpy.dtype
_pool = {}


@functools.cache
def _driver():
    driver = ctypes.CDLL("libcuda.so.1")
    if driver.cuInit(0):
        raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return driver


def _call(name, *arguments):
    if status := getattr(_driver(), name)(*map(ctypes.c_void_p, arguments)):
        raise MemoryError(f"{name} gives {status}")


class Device(contextlib.nullcontext):
    def __init__(self, id=0):
        super().__init__(self)
        self.id = id

    def synchronize(self):
        _call("cuCtxSynchronize")


class MemoryPointer:
    ptr = None

    def __init__(self, size):
        if "MOCK_POOL_IS_FULL" in os.environ:
            raise MemoryError(f"Out of memory allocating {size} bytes")
        self.size, address = size, ctypes.c_void_p()
        if _pool.get(size):
            self.ptr = _pool[size].pop()
        else:
            _call("cudaSetDevice", 0)
            allocate = ALLOCATORS[os.environ.get("MOCK_ALLOCATOR", "")]
            _call(allocate, ctypes.addressof(address), OFFSET + max(size, 1))
            self.ptr = address.value + OFFSET

    def __del__(self):
        if self.ptr:
            # Its last kernel still runs.
            _launch(self.ptr, bytes(self.size))
            _pool.setdefault(self.size, []).append(self.ptr)


def _launch(pointer, content):
    source = numpy.frombuffer(content, "u1")
    _call("mockLaunch", pointer, source.ctypes.data, len(content))


class ndarray:
    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        like = numpy.empty(shape, dtype, order)
        if strides and tuple(strides) != like.strides:
            like = numpy.empty(shape, dtype, order := "F")
        self.strides = like.strides
        self.shape, self.dtype, self.nbytes = like.shape, like.dtype, like.nbytes
        self.flags, self._order, self._index = like.flags, order, None
        self.data, self.device = memptr or MemoryPointer(self.nbytes), Device()

    @property
    def __cuda_array_interface__(self):
        data = (self.data.ptr, False)
        return {"shape": self.shape, "typestr": self.dtype.str, "data": data, "version": 3}

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, index):
        """A view with gaps."""
        like = numpy.empty(self.shape, self.dtype)[index]
        view = ndarray(like.shape, self.dtype, self.data)
        view.flags, view._index, view._base = like.flags, index, self
        return view

    def get(self):
        """It does not wait, as for work on another stream."""
        if self._index is not None:
            return self._base.get()[self._index]
        host = numpy.empty(self.shape, self.dtype, self._order)
        _call("cuMemcpyDtoH_v2", host.ctypes.data, self.data.ptr, self.nbytes)
        return host

    def view(self, dtype):
        return ndarray(self.shape, dtype, self.data, order=self._order)

    def copy(self):
        return _unpickled(self.get())

    def __reduce__(self):
        return _unpickled, (asnumpy(self),)


def asarray(host):
    if type(host) is ndarray:
        return host
    order = "F" if numpy.isfortran(host) else "C"
    array = ndarray(host.shape, host.dtype, order=order)
    _launch(array.data.ptr, host.tobytes(order))
    return array


def _unpickled(host):
    array = asarray(host)
    _call("mockFinish")
    return array


def ascontiguousarray(array):
    return asarray(numpy.ascontiguousarray(asnumpy(array)))


def array(source, copy):
    return ascontiguousarray(source)


def asnumpy(array):
    _call("mockFinish")
    return array.get()


cuda = types.SimpleNamespace(Device=Device)
