/* The few calls of NVIDIA's driver library that list GPUs, for a node with two of them.
   Like those that share the host's memory, they do not report BAR1. */
#include <stdlib.h>
#include <string.h>

int nvmlInitWithFlags(unsigned flags) { return atoi(getenv("NVML_STATUS")); }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { *device = ""; return 0; }
int nvmlDeviceGetName(void *device, char *name, unsigned size) { strcpy(name, "Mock"); return 0; }
int nvmlDeviceGetBAR1MemoryInfo(void *device, void *info) { return 3; /* NOT_SUPPORTED */ }
int nvmlDeviceGetMemoryInfo(void *device, void *info) { return getenv("NVML_NO_MEMORY") ? 3 : 0; }

/* What UCXX's import and UCX's CUDA plug-in ask for besides. */
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int status) { return "mock error"; }
int nvmlDeviceGetMigMode(void) { return 3; }
int nvmlDeviceGetFieldValues(void) { return 3; }
int nvmlDeviceGetGpuFabricInfoV(void) { return 3; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return 3; }
int nvmlDeviceGetPciInfo_v3(void) { return 3; }
