/* The few calls of NVIDIA's driver library that list GPUs, for a node with two of them.
   Like those that share the host's memory, they do not report BAR1. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { UNSUPPORTED = 3 };
static int gpus[] = {0, 1};

int nvmlInitWithFlags(unsigned flags) { return atoi(getenv("NVML_STATUS")); }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **gpu) { *gpu = gpus + index; return 0; }
int nvmlDeviceGetName(int *gpu, char *name, unsigned size) { strcpy(name, "Mock"); return 0; }
int nvmlDeviceGetMemoryInfo(int *gpu, unsigned long long *total_and_free) {
  total_and_free[0] = total_and_free[1] = 80ull << 30;
  return getenv("NVML_NO_MEMORY") ? UNSUPPORTED : 0;
}

/* What UCXX's import, UCX's CUDA plug-in, Dask and dask-cuda ask for besides. */
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int status) { return "mock error"; }
int nvmlSystemGetDriverVersion(char *version) { strcpy(version, "580.0"); return 0; }
int nvmlDeviceGetIndex(int *gpu, unsigned *index) { *index = *gpu; return 0; }
int nvmlDeviceGetUUID(int *gpu, char *uuid) { sprintf(uuid, "GPU-%d", *gpu); return 0; }
int nvmlDeviceGetComputeRunningProcesses_v2(int *gpu, unsigned *count) { return *count = 0; }
int nvmlDeviceGetComputeRunningProcesses_v3(int *gpu, unsigned *count) { return *count = 0; }

#define ABSENT(name) int name(void) { return UNSUPPORTED; }
ABSENT(nvmlDeviceGetBAR1MemoryInfo) ABSENT(nvmlDeviceGetMigMode) ABSENT(nvmlDeviceGetFieldValues)
ABSENT(nvmlDeviceGetGpuFabricInfoV) ABSENT(nvmlDeviceGetNvLinkRemotePciInfo_v2)
ABSENT(nvmlDeviceGetPciInfo_v3) ABSENT(nvmlDeviceGetUtilizationRates)
ABSENT(nvmlDeviceGetCpuAffinity) ABSENT(nvmlDeviceIsMigDeviceHandle)
