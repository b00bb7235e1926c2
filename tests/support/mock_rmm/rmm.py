"""rmm's buffer, over the mock CuPy. The real one cannot allocate on the mock driver."""

import cupy
import numpy


class DeviceBuffer:
    def __init__(self, size):
        self._array, self.size, self.nbytes = cupy.ndarray((size,), "u1"), size, size

    @classmethod
    def to_device(cls, data):
        buffer = cls(0)
        buffer._array = cupy.asarray(numpy.frombuffer(data, "u1"))
        buffer.size = buffer.nbytes = buffer._array.nbytes
        return buffer

    @property
    def __cuda_array_interface__(self):
        return self._array.__cuda_array_interface__

    def tobytes(self):
        return self._array.get().tobytes()
