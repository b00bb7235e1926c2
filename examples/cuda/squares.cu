#include <cuda_runtime.h>

__global__ void square(int *values, int count)
{
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count)
        values[index] = index * index;
}

extern "C" int fill_with_squares(int *values, int count)
{
    const size_t size = count * sizeof(int);
    int *on_device;
    cudaError_t status = cudaMalloc(&on_device, size);
    if (status != cudaSuccess)
        return status;
    square<<<(count + 255) / 256, 256>>>(on_device, count);
    status = cudaGetLastError();
    if (status == cudaSuccess)
        status = cudaMemcpy(values, on_device, size, cudaMemcpyDeviceToHost);
    cudaFree(on_device);
    return status;
}
