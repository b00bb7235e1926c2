/* NVIDIA's driver library, for a node with two GPUs: enough for UCX's own CUDA transports.
   Device memory is a file in memory. Its address cannot be read, so a program that takes it for
   host memory crashes, as on a real GPU.

   MOCK_GPU_DIR    gets a file `used`, with a line for each context, allocation and copy by IPC
                   and a file `calls`, with the process and thread of each copy and wait
   MOCK_GPU_FAULT  exclusive, busy, full, corrupt, no-ipc or mismatch
   MOCK_GPU_LAG    the microseconds after which an asynchronous copy ends; without it, at once */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

enum { GPUS = 2, BLOCKS = 4096, HOST = 1, DEVICE = 2 };
enum { INVALID = 1, FULL = 2, BUSY = 46, NONE = 100, NO_CONTEXT = 201, NO_PEER = 217 };
enum { NOT_FOUND = 500, NOT_READY = 600, UNSUPPORTED = 801, MISMATCH = 803 };

enum kind { PLAIN, MANAGED, POOLED };

static struct block {
  char *address, *content;
  size_t size;
  int file, device, peers;
  enum kind kind;
} blocks[BLOCKS];
static struct context { int device, active; } contexts[GPUS] = {{0}, {1}};
static int block_count, visible[GPUS], visible_count;
static __thread struct context *stack[16];
static __thread int depth;
typedef struct { int process, file; size_t size; char unused[48]; } ipc_handle;

static int fault(const char *name) { return !strcmp(getenv("MOCK_GPU_FAULT") ?: "", name); }

static int open_log(const char *name) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("MOCK_GPU_DIR"), name);
  return open(path, O_WRONLY | O_CREAT | O_APPEND, 0666);
}

static void note(const char *what, int device, size_t size) {
  int file = open_log("used");
  dprintf(file, "%s %d %zu\n", what, visible[device], size);
  close(file);
}

static void note_call(const char *what) {
  int file = open_log("calls");
  dprintf(file, "%s %d %d\n", what, getpid(), gettid());
  close(file);
}

static struct block *block_at(const char *address) {
  for (struct block *b = blocks; b < blocks + block_count; b++)
    if (b->address <= address && address < b->address + b->size) return b;
  return NULL;
}

static int map(char **address, int file, size_t size, int peers, enum kind kind) {
  if (!stack[depth]) return NO_CONTEXT;
  char *content = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  int private = MAP_PRIVATE | MAP_ANONYMOUS;
  *address = kind == MANAGED ? content : mmap(NULL, size, PROT_NONE, private, -1, 0);
  blocks[__sync_fetch_and_add(&block_count, 1)] =
      (struct block){*address, content, size, file, stack[depth]->device, peers, kind};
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
  if (flags) return INVALID;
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

static int allocate(char **address, size_t size, enum kind kind) {
  if (fault("full")) return FULL;
  int file = memfd_create("gpu", 0);
  int status = ftruncate(file, size) ?: map(address, file, size, 0, kind);
  if (!status) note("memory", stack[depth]->device, size);
  return status;
}
int cuMemAlloc_v2(char **address, size_t size) { return allocate(address, size, PLAIN); }
int cuMemAllocManaged(char **address, size_t size) { return allocate(address, size, MANAGED); }
int cuMemAllocAsync(char **address, size_t size) { return allocate(address, size, POOLED); }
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
    case 1: *(void **)values[i] = b && b->kind != POOLED ? &contexts[b->device] : NULL; break;
    case 2: *(int *)values[i] = b ? DEVICE : 0; break;
    case 7: *(uint64_t *)values[i] = b ? b - blocks + 1 : 0; break;
    case 8: *(int *)values[i] = b && b->kind == MANAGED; break;
    case 9: *(int *)values[i] = b ? b->device : -2; break;
    case 10: *(int *)values[i] = b && b->kind == PLAIN; break; /* can be shared by IPC */
    case 11: *(char **)values[i] = b ? b->address : NULL; break;
    case 12: *(size_t *)values[i] = b ? b->size : 0; break;
    case 14: *(uint64_t *)values[i] = 0; break;
    case 17: *(uint64_t *)values[i] = b && b->kind == POOLED; break; /* its pool */
    default: *(int *)values[i] = 0;
  }
  return 0;
}
int cuPointerGetAttribute(void *value, int attribute, char *address) {
  return block_at(address) ? cuPointerGetAttributes(1, &attribute, &value, address) : INVALID;
}

int cuIpcGetMemHandle(ipc_handle *handle, char *address) {
  if (block_at(address)->kind != PLAIN) return INVALID;
  *handle = (ipc_handle){getpid(), block_at(address)->file, block_at(address)->size};
  return 0;
}
int cuIpcOpenMemHandle_v2(char **address, ipc_handle handle, unsigned flags) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.process, handle.file);
  return fault("no-ipc") ? NO_PEER : map(address, open(path, O_RDWR), handle.size, 1, PLAIN);
}

#define COPY(name) int name(char *to, char *from, size_t size) { \
  note_call("copy"); return copy(to, from, size); }
COPY(cuMemcpyHtoD_v2) COPY(cuMemcpyDtoH_v2)

/* A step of a stream: a copy, a call, or both. */
struct step {
  char *to, *from;
  size_t size;
  void (*call)(void *, int, void *), *argument;
  struct step *next;
};
struct stream { struct step *first, **end; unsigned long queued, done; int has_thread; };
struct event { struct stream *stream; unsigned long queued; };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t change = PTHREAD_COND_INITIALIZER;
/* The default stream, whose kernels run only once somebody waits for them. */
static struct stream kernels = {.end = &kernels.first};

static struct stream *resolve(struct stream *stream) {
  return (uintptr_t)stream <= 2 ? &kernels : stream;
}

static void append(struct stream *stream, struct step step) {
  pthread_mutex_lock(&lock);
  *stream->end = memcpy(malloc(sizeof step), &step, sizeof step);
  stream->end = &(*stream->end)->next;
  stream->queued++;
  pthread_mutex_unlock(&lock);
}

/* The lock is held on entry and on return. */
static void run_first(struct stream *stream, int lag) {
  struct step *step = stream->first;
  if (!(stream->first = step->next)) stream->end = &stream->first;
  pthread_mutex_unlock(&lock);
  if (step->size && lag) usleep(lag);
  if (step->size) copy(step->to, step->from, step->size);
  pthread_mutex_lock(&lock);
  stream->done++;
  pthread_mutex_unlock(&lock);
  if (step->call) step->call(stream, 0, step->argument);
  free(step);
  pthread_mutex_lock(&lock);
}

static void run_kernels(void *stream, int status, void *argument) {
  static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&one_at_a_time);
  pthread_mutex_lock(&lock);
  while (kernels.first) run_first(&kernels, 0);
  pthread_mutex_unlock(&lock);
  pthread_mutex_unlock(&one_at_a_time);
}

static void *run_stream(void *argument) {
  struct stream *stream = argument;
  pthread_mutex_lock(&lock);
  while (stream->first) run_first(stream, atoi(getenv("MOCK_GPU_LAG") ?: "0"));
  stream->has_thread = 0;
  pthread_cond_broadcast(&change);
  pthread_mutex_unlock(&lock);
  return NULL;
}

static int enqueue(struct stream *stream, struct step step) {
  pthread_t thread;
  append(stream = resolve(stream), step);
  if (stream == &kernels) return run_kernels(NULL, 0, NULL), 0;
  pthread_mutex_lock(&lock);
  int is_idle = !stream->has_thread;
  stream->has_thread = 1;
  pthread_mutex_unlock(&lock);
  if (is_idle && !getenv("MOCK_GPU_LAG")) run_stream(stream);
  else if (is_idle && !pthread_create(&thread, NULL, run_stream, stream)) pthread_detach(thread);
  return 0;
}

static void free_source(void *stream, int status, void *source) { free(source); }

/* For the mock CuPy: a kernel that writes these bytes. */
int mockLaunch(char *to, const char *from, size_t size) {
  char *source = memcpy(malloc(size + 1), from, size);
  append(&kernels, (struct step){to, source, size, free_source, source});
  return 0;
}
/* For the mock CuPy, whose own waits are not counted. */
int mockFinish(void) { return run_kernels(NULL, 0, NULL), 0; }

int cuStreamCreate(struct stream **stream) {
  *stream = calloc(1, sizeof **stream);
  (*stream)->end = &(*stream)->first;
  return 0;
}
int cuMemcpyAsync(char *to, char *from, size_t size, struct stream *stream) {
  note_call("copy");
  return enqueue(stream, (struct step){to, from, size});
}
int cuMemcpyDtoDAsync_v2(char *to, char *from, size_t size, struct stream *stream) {
  return cuMemcpyAsync(to, from, size, stream);
}
int cuStreamAddCallback(struct stream *stream, void (*call)(void *, int, void *), void *argument) {
  return enqueue(stream, (struct step){.call = call, .argument = argument});
}
int cuStreamSynchronize(struct stream *stream) {
  note_call("wait");
  if (resolve(stream) == &kernels) return mockFinish();
  pthread_mutex_lock(&lock);
  while (stream->has_thread) pthread_cond_wait(&change, &lock);
  pthread_mutex_unlock(&lock);
  return 0;
}
int cuCtxSynchronize(void) { return note_call("device-wait"), mockFinish(); }

int cuEventCreate(struct event **event) { *event = calloc(1, sizeof **event); return 0; }
int cuEventRecord(struct event *event, struct stream *stream) {
  /* An event on a thread's own stream would not wait for the kernels of other threads. */
  if ((uintptr_t)stream == 2) return UNSUPPORTED;
  pthread_mutex_lock(&lock);
  *event = (struct event){resolve(stream), resolve(stream)->queued};
  pthread_mutex_unlock(&lock);
  return 0;
}
int cuEventQuery(struct event *event) {
  pthread_mutex_lock(&lock);
  int has_ended = !event->stream || event->stream->done >= event->queued;
  pthread_mutex_unlock(&lock);
  return has_ended ? 0 : NOT_READY;
}
int cuStreamWaitEvent(struct stream *stream, struct event *event) {
  if (event->stream != &kernels) return UNSUPPORTED;
  return enqueue(stream, (struct step){.call = run_kernels});
}

#define DONE(name) int name(void) { return 0; }
DONE(cuCtxSetFlags) DONE(cuDevicePrimaryCtxRelease_v2) DONE(cuEventDestroy_v2)
DONE(cuIpcCloseMemHandle) DONE(cuMemHostRegister_v2) DONE(cuMemHostUnregister)
DONE(cuPointerSetAttribute) DONE(cuStreamDestroy_v2) DONE(cuMemFree_v2)

#define ABSENT(name) int name(void) { return UNSUPPORTED; }
ABSENT(cuMemAddressFree) ABSENT(cuMemAddressReserve) ABSENT(cuMemCreate)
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
