"""The few calls of CuPy that move an array, over the mock driver. CuPy's own runtime is static,
and cannot allocate there. As on a GPU, work that is queued happens only when someone waits."""

import contextlib
import ctypes
import functools
import os
import types

import numpy

_queued, _pool = [], {}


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
        while _queued:
            _queued.pop(0)()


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
            _call("cuMemAlloc_v2", ctypes.addressof(address), max(size, 1))
            self.ptr = address.value

    def __del__(self):
        if self.ptr:
            # Its last kernel still runs.
            _queued.append(functools.partial(_write, self.ptr, bytes(self.size)))
            _pool.setdefault(self.size, []).append(self.ptr)


def _write(pointer, content):
    source = numpy.frombuffer(content, "u1")
    _call("cuMemcpyHtoD_v2", pointer, source.ctypes.data, len(content))


class ndarray:
    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        like = numpy.empty(shape, dtype, order)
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

    def copy(self):
        return _unpickled(self.get())

    def __reduce__(self):
        return _unpickled, (self.get(),)


def asarray(host):
    order = "F" if numpy.isfortran(host) else "C"
    array = ndarray(host.shape, host.dtype, order=order)
    _queued.append(functools.partial(_write, array.data.ptr, host.tobytes(order)))
    return array


def _unpickled(host):
    array = asarray(host)
    array.device.synchronize()
    return array


def ascontiguousarray(array):
    return asarray(numpy.ascontiguousarray(array.get()))


def asnumpy(array):
    array.device.synchronize()
    return array.get()


runtime = types.SimpleNamespace(setDevice=lambda id: _call("cudaSetDevice", id), free=lambda _: 0)
cuda = types.SimpleNamespace(Device=Device, get_current_stream=Device, runtime=runtime)
