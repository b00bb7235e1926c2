/* NVIDIA's driver library, for a node with two GPUs: enough for UCX's own CUDA transports.
   Device memory is a file in memory. Its address cannot be read, so a program that takes it for
   host memory crashes, as on a real GPU.

   MOCK_GPU_DIR    gets a file `used`, with a line for each context, allocation and copy by IPC
   MOCK_GPU_FAULT  exclusive, busy, full, corrupt, no-ipc or mismatch */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

enum { GPUS = 2, BLOCKS = 4096, HOST = 1, DEVICE = 2 };
enum { INVALID = 1, FULL = 2, BUSY = 46, NONE = 100, NO_CONTEXT = 201, NO_PEER = 217 };
enum { NOT_FOUND = 500, UNSUPPORTED = 801, MISMATCH = 803 };

static struct block { char *address, *content; size_t size; int file, device, peers; } blocks[BLOCKS];
static struct context { int device, active; } contexts[GPUS] = {{0}, {1}};
static int block_count, visible[GPUS], visible_count;
static __thread struct context *stack[16];
static __thread int depth;
typedef struct { int process, file; size_t size; char unused[48]; } ipc_handle;

static int fault(const char *name) { return !strcmp(getenv("MOCK_GPU_FAULT") ?: "", name); }

static void note(const char *what, int device, size_t size) {
  char path[4096];
  snprintf(path, sizeof path, "%s/used", getenv("MOCK_GPU_DIR"));
  int file = open(path, O_WRONLY | O_CREAT | O_APPEND, 0666);
  dprintf(file, "%s %d %zu\n", what, visible[device], size);
  close(file);
}

static struct block *block_at(const char *address) {
  for (struct block *b = blocks; b < blocks + block_count; b++)
    if (b->address <= address && address < b->address + b->size) return b;
  return NULL;
}

static int map(char **address, int file, size_t size, int peers) {
  if (!stack[depth]) return NO_CONTEXT;
  char *content = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  *address = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  blocks[__sync_fetch_and_add(&block_count, 1)] =
      (struct block){*address, content, size, file, stack[depth]->device, peers};
  return 0;
}

static int copy(char *to, const char *from, size_t size) {
  struct block *target = block_at(to), *source = block_at(from);
  if (target) to = target->content + (to - target->address);
  memcpy(to, source ? source->content + (from - source->address) : from, size);
  if (target && source && (target->peers || source->peers)) note("ipc", target->device, size);
  if (target && source && fault("corrupt")) to[size / 2]++;
  return 0;
}

int cuInit(unsigned flags) {
  int count = 0;
  for (const char *c = getenv("CUDA_VISIBLE_DEVICES") ?: "0,1"; *c; c++)
    if (*c == '0' || *c == '1') visible[count++] = *c - '0';
  visible_count = count;
  return fault("mismatch") ? MISMATCH : count ? 0 : NONE;
}

int cuGetErrorName(int status, const char **name) {
  *name = status == FULL       ? "CUDA_ERROR_OUT_OF_MEMORY"
          : status == BUSY     ? "CUDA_ERROR_DEVICE_UNAVAILABLE"
          : status == NONE     ? "CUDA_ERROR_NO_DEVICE"
          : status == MISMATCH ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"
                               : "CUDA_ERROR_UNKNOWN";
  return 0;
}
int cuGetErrorString(int status, const char **text) { return cuGetErrorName(status, text); }
int cuDriverGetVersion(int *version) { *version = 12090; return 0; }

/* cuda.core wants every call to exist. */
static int unsupported(void) { return UNSUPPORTED; }

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t f, int *status) {
  char newer[256];
  snprintf(newer, sizeof newer, "%s_v2", name);
  void *self = dlopen("libcuda.so.1", RTLD_LAZY);
  *function = dlsym(self, newer) ?: dlsym(self, name) ?: unsupported;
  if (status) *status = 0;
  return 0;
}

int cuDeviceGetCount(int *count) { *count = visible_count; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Mock"); return 0; }
int cuDeviceTotalMem_v2(size_t *size, int device) { *size = 80ul << 30; return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, visible[device] + 1, 16); return 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { return cuDeviceGetUuid(uuid, device); }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  enum { COMPUTE_MODE = 20, PCI_BUS = 33, UNIFIED_ADDRESSING = 41 };
  *value = attribute == COMPUTE_MODE ? (fault("exclusive") ? 3 : 0)
           : attribute == PCI_BUS    ? 0x70 + visible[device]
                                     : attribute == UNIFIED_ADDRESSING;
  return 0;
}

int cuDevicePrimaryCtxRetain(struct context **context, int device) {
  if (fault("busy")) return BUSY;
  if (!contexts[device].active) {
    char path[4096], host[256];
    gethostname(host, sizeof host);
    snprintf(path, sizeof path, "%s/%s.%d", getenv("MOCK_GPU_DIR"), host, visible[device]);
    if (fault("exclusive") && flock(open(path, O_CREAT, 0666), LOCK_EX | LOCK_NB)) return BUSY;
    note("context", device, 0);
  }
  (*context = &contexts[device])->active = 1;
  return 0;
}
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
  *flags = 0;
  *active = contexts[device].active;
  return 0;
}
int cuCtxSetCurrent(struct context *context) { stack[depth] = context; return 0; }
int cuCtxGetCurrent(struct context **context) { *context = stack[depth]; return 0; }
int cuCtxPushCurrent_v2(struct context *context) { stack[++depth] = context; return 0; }
int cuCtxPopCurrent_v2(struct context **context) {
  if (context) *context = stack[depth];
  depth--;
  return 0;
}
int cuCtxGetDevice(int *device) {
  if (!stack[depth]) return NO_CONTEXT;
  *device = stack[depth]->device;
  return 0;
}
int cuCtxGetId(struct context *context, uint64_t *id) {
  if (!(context = context ?: stack[depth])) return NO_CONTEXT;
  *id = context->device + 1;
  return 0;
}

int cuMemAlloc_v2(char **address, size_t size) {
  if (fault("full")) return FULL;
  int file = memfd_create("gpu", 0);
  int status = ftruncate(file, size) ?: map(address, file, size, 0);
  if (!status) note("memory", stack[depth]->device, size);
  return status;
}
int cuMemGetAddressRange_v2(char **base, size_t *size, char *address) {
  struct block *block = block_at(address);
  if (!block) return NOT_FOUND;
  if (base) *base = block->address;
  if (size) *size = block->size;
  return 0;
}
int cuPointerGetAttributes(unsigned count, int *attributes, void **values, char *address) {
  struct block *b = block_at(address);
  for (unsigned i = 0; i < count; i++) switch (attributes[i]) {
    case 1: *(void **)values[i] = b ? &contexts[b->device] : NULL; break;
    case 2: *(int *)values[i] = b ? DEVICE : 0; break;
    case 7: *(uint64_t *)values[i] = b ? b - blocks + 1 : 0; break;
    case 9: *(int *)values[i] = b ? b->device : -2; break;
    case 10: *(int *)values[i] = !!b; break; /* can be shared by IPC */
    case 11: *(char **)values[i] = b ? b->address : NULL; break;
    case 12: *(size_t *)values[i] = b ? b->size : 0; break;
    case 14: case 17: *(uint64_t *)values[i] = 0; break;
    default: *(int *)values[i] = 0;
  }
  return 0;
}
int cuPointerGetAttribute(void *value, int attribute, char *address) {
  return block_at(address) ? cuPointerGetAttributes(1, &attribute, &value, address) : INVALID;
}

int cuIpcGetMemHandle(ipc_handle *handle, char *address) {
  *handle = (ipc_handle){getpid(), block_at(address)->file, block_at(address)->size};
  return 0;
}
int cuIpcOpenMemHandle_v2(char **address, ipc_handle handle, unsigned flags) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.process, handle.file);
  return fault("no-ipc") ? NO_PEER : map(address, open(path, O_RDWR), handle.size, 1);
}

/* Every copy is done when its call returns. */
#define COPY(name) int name(char *to, char *from, size_t size) { return copy(to, from, size); }
COPY(cuMemcpyAsync) COPY(cuMemcpyDtoDAsync_v2) COPY(cuMemcpyHtoD_v2) COPY(cuMemcpyDtoH_v2)

#define CREATE(name) int name(void **handle) { *handle = malloc(1); return 0; }
CREATE(cuEventCreate) CREATE(cuStreamCreate)

int cuStreamAddCallback(void *stream, void (*callback)(void *, int, void *), void *argument) {
  callback(stream, 0, argument);
  return 0;
}

#define DONE(name) int name(void) { return 0; }
DONE(cuCtxSetFlags) DONE(cuCtxSynchronize) DONE(cuDevicePrimaryCtxRelease_v2)
DONE(cuEventDestroy_v2) DONE(cuEventQuery) DONE(cuEventRecord) DONE(cuIpcCloseMemHandle)
DONE(cuMemHostRegister_v2) DONE(cuMemHostUnregister) DONE(cuPointerSetAttribute)
DONE(cuStreamDestroy_v2) DONE(cuStreamSynchronize) DONE(cuMemFree_v2)

#define ABSENT(name) int name(void) { return UNSUPPORTED; }
ABSENT(cuMemAddressFree) ABSENT(cuMemAddressReserve) ABSENT(cuMemAllocManaged) ABSENT(cuMemCreate)
ABSENT(cuMemExportToShareableHandle) ABSENT(cuMemGetAllocationGranularity) ABSENT(cuMemMap)
ABSENT(cuMemGetAllocationPropertiesFromHandle) ABSENT(cuMemImportFromShareableHandle)
ABSENT(cuMemPoolDestroy) ABSENT(cuMemPoolExportPointer) ABSENT(cuMemPoolExportToShareableHandle)
ABSENT(cuMemPoolImportFromShareableHandle) ABSENT(cuMemPoolImportPointer) ABSENT(cuMemRelease)
ABSENT(cuMemPoolSetAccess) ABSENT(cuMemRangeGetAttribute) ABSENT(cuMemRetainAllocationHandle)
ABSENT(cuMemSetAccess) ABSENT(cuMemUnmap)

/* What ucx_perftest asks of CUDA's runtime, whose own library would see through this driver.
   They count only where this library is preloaded. */
int cudaGetDeviceCount(int *count) { return cuInit(0) ?: cuDeviceGetCount(count); }
int cudaSetDevice(int device) { return cuDevicePrimaryCtxRetain(&stack[depth], device); }
int cudaMalloc(char **address, size_t size) { return cuMemAlloc_v2(address, size); }
int cudaMemcpy(char *to, const char *from, size_t size) { return copy(to, from, size); }
DONE(cudaFree) DONE(cudaMemset) DONE(cudaDeviceSynchronize)
