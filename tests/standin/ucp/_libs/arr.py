import ctypes


def Array(buffer):
    """The bytes of host or GPU memory. Only UCX may look at the latter."""
    if on_gpu := getattr(buffer, "__cuda_array_interface__", None):
        buffer = (ctypes.c_ubyte * on_gpu["shape"][0]).from_address(on_gpu["data"][0])
    return memoryview(buffer).cast("B")
