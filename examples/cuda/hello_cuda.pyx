# cython: language_level=3
"""Runs one kernel."""

cdef extern from "<cuda_runtime_api.h>":
    """
    int fill_with_squares(int *values, int count);
    """
    ctypedef int cudaError_t
    const char *cudaGetErrorString(cudaError_t)
    int fill_with_squares(int *values, int count)


def squares():
    """The first eight squares, computed on the GPU."""
    cdef int[8] values
    cdef int status = fill_with_squares(values, 8)
    if status:
        raise RuntimeError("CUDA: " + cudaGetErrorString(<cudaError_t>status).decode())
    return values
