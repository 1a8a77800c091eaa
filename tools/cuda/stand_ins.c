/* Stand-ins for the CUDA 13 libraries. They pose as two H100s whose memory is the host's, and compute nothing.
 * They log the name of each launched kernel, what orders the work, and each call that a real library would reject.
 * stand_ins.py adds a function that only returns success for every name that is not defined here.
 * Trailing parameters that a function does not read are left out of its signature. */
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- The log, read by stand_ins.py */

static char calls[1 << 20];
static size_t logged;

static void note(const char *format, ...) {
    char line[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    if (logged + sizeof line + 1 < sizeof calls) logged += sprintf(calls + logged, "%s\n", line);
}

const char *take_log(void) {
    calls[logged] = 0;
    logged = 0;
    return calls;
}

/* ---- The device */

enum { THREADS = 1024, GRID_X = INT32_MAX, GRID_YZ = 65535, SHARED = 49152, SHARED_OPT_IN = 232448 };
enum { PROCESSORS = 132, PROCESSOR_SHARED = 233472, PROCESSOR_THREADS = 2048, WARP = 32, MAJOR = 9 };

/* By byte offset, so that building needs no CUDA headers. */
#define FIELD(type, base, offset) (*(type *)((char *)(base) + (offset)))

int cudaGetDeviceProperties(void *p) {
    memset(p, 0, 1008);
    strcpy(p, "H100 stand-in");
    FIELD(size_t, p, 288) = 80ul << 30; /* memory */
    FIELD(size_t, p, 296) = SHARED;
    FIELD(int, p, 304) = 65536; /* registers of a block */
    FIELD(int, p, 308) = WARP;
    FIELD(int, p, 320) = FIELD(int, p, 324) = FIELD(int, p, 328) = THREADS;
    FIELD(int, p, 332) = 64; /* threads along z */
    FIELD(int, p, 336) = GRID_X;
    FIELD(int, p, 340) = FIELD(int, p, 344) = GRID_YZ;
    FIELD(int, p, 360) = MAJOR;
    FIELD(int, p, 384) = PROCESSORS;
    FIELD(int, p, 596) = 50 << 20; /* L2 cache */
    FIELD(int, p, 604) = PROCESSOR_THREADS;
    FIELD(size_t, p, 624) = PROCESSOR_SHARED;
    FIELD(int, p, 668) = 1; /* cooperative launch */
    FIELD(size_t, p, 672) = SHARED_OPT_IN;
    return 0;
}

int cudaFuncGetAttributes(void *p) {
    memset(p, 0, 144);
    FIELD(int, p, 24) = THREADS;
    FIELD(int, p, 28) = 32;                             /* registers */
    FIELD(int, p, 32) = FIELD(int, p, 36) = 10 * MAJOR; /* PTX and binary versions */
    return 0;
}

int cudaDeviceGetAttribute(int *value, int attribute) {
    switch (attribute) { /* the numbers of cudaDeviceAttr */
    case 1: *value = THREADS; break;
    case 5: *value = GRID_X; break;
    case 6: case 7: *value = GRID_YZ; break;
    case 8: *value = SHARED; break;
    case 10: *value = WARP; break;
    case 16: *value = PROCESSORS; break;
    case 39: *value = PROCESSOR_THREADS; break;
    case 75: *value = MAJOR; break;
    case 76: *value = 0; break;
    case 81: *value = PROCESSOR_SHARED; break;
    case 97: *value = SHARED_OPT_IN; break;
    default: *value = 1;
    }
    return 0;
}

static __thread int current_device;

int cudaGetDeviceCount(int *count) { *count = 2; return 0; }
int cudaGetDevice(int *device) { *device = current_device; return 0; }
int cudaSetDevice(int device) { current_device = device; return 0; }
int cudaDriverGetVersion(int *version) { *version = 13000; return 0; }
int cudaRuntimeGetVersion(int *version) { *version = 13000; return 0; }
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) { *blocks = 2; return 0; }

/* ---- CUDA graphs. A capture is only logged, and a replay does nothing. */

static __thread int is_capturing;

static int outside_capture(const char *call) {
    if (is_capturing) note("invalid %s during a capture", call);
    return 0;
}

int cudaStreamBeginCapture(void) { is_capturing = 1; note("capture"); return 0; }
int cudaStreamEndCapture(void *stream, void **graph) { is_capturing = 0; *graph = stream; return 0; }
int cudaStreamIsCapturing(void *stream, int *status) { *status = is_capturing; return 0; }
int cudaGraphInstantiate(void **executable, void *graph) { *executable = graph; return 0; }
int cudaGraphLaunch(void) { note("replay"); return 0; }
int cudaStreamSynchronize(void) { return outside_capture("wait"); }
int cudaDeviceSynchronize(void) { note("wait for device %d", current_device); return outside_capture("wait"); }

/* ---- Memory and handles */

enum { TO_HOST = 2, ON_DEVICE = 3 }; /* of cudaMemcpyKind */

static int allocate(void **p, size_t size) {
    outside_capture("allocation");
    *p = aligned_alloc(256, (size + 511) & ~255ul);
    return *p ? 0 : 2; /* cudaErrorMemoryAllocation */
}

int cudaMalloc(void **p, size_t size) { return allocate(p, size); }
int cudaMallocHost(void **p, size_t size) { return allocate(p, size); }
int cudaHostAlloc(void **p, size_t size) { return allocate(p, size); }
int cudaFree(void *p) { free(p); return 0; }
int cudaFreeHost(void *p) { free(p); return 0; }

int cudaMemcpy(void *to, void *from, size_t size, int kind) {
    if (kind == ON_DEVICE) note("copy on the device");
    memmove(to, from, size);
    return outside_capture("blocking copy");
}

int cudaMemcpyAsync(void *to, void *from, size_t size, int kind) {
    if (kind == TO_HOST) outside_capture("copy to the host");
    memmove(to, from, size);
    return 0;
}

int cudaMemset(void *p, int value, size_t size) { memset(p, value, size); return 0; }
int cudaMemsetAsync(void *p, int value, size_t size) { memset(p, value, size); return 0; }
int cudaMemGetInfo(size_t *left, size_t *total) { *left = *total = 8ul << 30; return 0; }
int cuMemGetInfo_v2(size_t *left, size_t *total) { return cudaMemGetInfo(left, total); }
int cudaLaunchHostFunc(void *stream, void (*function)(void *), void *data) { function(data); return 0; }

/* Callers take a null handle for a failure. stand_ins.py points each `...Create...` here. */
int new_handle(void **handle) { *handle = calloc(1, 64); return 0; }

/* ---- Launches */

typedef struct { unsigned x, y, z; } dim3;
typedef struct { dim3 grid, block; size_t shared; void *stream; } Launch;

enum { INVALID_CONFIGURATION = 9, NO_KERNEL_IMAGE = 209, SLOT_BITS = 17 };
static struct { void *function; const char *name; } kernels[1 << SLOT_BITS];
static __thread Launch pushed;
static __thread int last_error;

static size_t slot_of(void *function) {
    size_t slot = (uintptr_t)function * 0x9E3779B97F4A7C15ul >> (64 - SLOT_BITS);
    while (kernels[slot].function && kernels[slot].function != function) slot = (slot + 1) % (1 << SLOT_BITS);
    return slot;
}

int __cudaRegisterFunction(void *module, void *function, char *device_name, const char *name) {
    size_t slot = slot_of(function);
    kernels[slot].function = function;
    kernels[slot].name = name;
    return 0;
}

int cudaLaunchKernel(void *function, dim3 grid, dim3 block, void **arguments, size_t shared) {
    const char *name = kernels[slot_of(function)].name;
    size_t threads = (size_t)block.x * block.y * block.z;
    int is_empty = !grid.x || !grid.y || !grid.z || !threads;
    int is_too_large = grid.x > GRID_X || grid.y > GRID_YZ || grid.z > GRID_YZ || threads > THREADS;
    if (is_empty || is_too_large || shared > SHARED_OPT_IN) {
        note("invalid launch of %u x %u x %u blocks of %zu threads", grid.x, grid.y, grid.z, threads);
        return last_error = INVALID_CONFIGURATION;
    }
    if (getenv("STAND_INS_LACK_KERNELS")) return last_error = NO_KERNEL_IMAGE; /* as a GPU that the wheel has no code for */
    note("kernel %s", name ? name : "?");
    return 0;
}

int __cudaLaunchKernel(void *function, dim3 grid, dim3 block, void **arguments, size_t shared) {
    return cudaLaunchKernel(function, grid, block, arguments, shared);
}

int cudaLaunchCooperativeKernel(void *function, dim3 grid, dim3 block, void **arguments, size_t shared) {
    return cudaLaunchKernel(function, grid, block, arguments, shared);
}

int cudaLaunchKernelExC(Launch *launch, void *function, void **arguments) {
    return cudaLaunchKernel(function, launch->grid, launch->block, arguments, launch->shared);
}

int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
    pushed = (Launch){grid, block, shared, stream};
    return 0;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
    *grid = pushed.grid;
    *block = pushed.block;
    *shared = pushed.shared;
    *stream = pushed.stream;
    return 0;
}

int __cudaGetKernel(void **kernel, void *function) { *kernel = function; return 0; }
int cudaPeekAtLastError(void) { return last_error; }
int cudaGetLastError(void) { int error = last_error; last_error = 0; return error; }
const char *cudaGetErrorName(int error) { return "cudaError"; }

const char *cudaGetErrorString(int error) {
    if (error == NO_KERNEL_IMAGE) return "no kernel image is available for execution on the device";
    return error == INVALID_CONFIGURATION ? "invalid launch" : "no memory";
}

/* ---- cuDNN */

size_t cudnnGetVersion(void) { return 91900; }
const char *cudnnGetErrorString(void) { return "cuDNN stand-in"; }

int cudnnSetTensorNdDescriptor(void *descriptor, int type, int rank, const int *sizes) {
    if (rank < 3 || rank > 8) note("invalid cuDNN tensor of rank %d", rank);
    for (int i = 0; i < rank; i++)
        if (sizes[i] <= 0) note("invalid cuDNN tensor with a size of %d", sizes[i]);
    return 0;
}

int cudnnSetRNNDataDescriptor(void *descriptor, int type, int layout, int steps, int batch, int width, int *lengths) {
    if (steps <= 0 || batch <= 0) note("invalid cuDNN batch of %d sequences of %d steps", batch, steps);
    for (int i = 0; i < batch; i++)
        if (lengths[i] < 0 || lengths[i] > steps) note("invalid cuDNN sequence of %d steps in %d", lengths[i], steps);
    return 0;
}

int cudnnGetReductionWorkspaceSize(void *cudnn, void *how, void *x, void *y, size_t *size) { *size = 256; return 0; }
int cudnnGetReductionIndicesSize(void *cudnn, void *how, void *x, void *y, size_t *size) { *size = 256; return 0; }
int cudnnDropoutGetStatesSize(void *cudnn, size_t *size) { *size = 256; return 0; }
int cudnnGetRNNWeightSpaceSize(void *cudnn, void *rnn, size_t *size) { *size = 1 << 26; return 0; }

int cudnnGetRNNTempSpaceSizes(void *cudnn, void *rnn, int mode, void *x, size_t *work, size_t *reserve) {
    *work = 256;
    if (reserve) *reserve = 256;
    return 0;
}

/* Recurrent kernels copy their weights to where these two say. Matrices of no elements make that harmless. */
int cudnnGetRNNWeightParams(void *cudnn, void *rnn, int layer, size_t size, void *weights, int gate,
                            void *matrix_descriptor, void **matrix, void *bias_descriptor, void **bias) {
    *matrix = *bias = weights;
    return 0;
}

int cudnnGetTensorNdDescriptor(void *descriptor, int wanted, int *type, int *rank, int *sizes, int *strides) {
    *rank = 3;
    for (int i = 0; i < 3; i++) sizes[i] = 0, strides[i] = i == 2;
    return 0;
}

/* Convolutions plan through the backend API. It offers one engine, which accepts anything and needs no workspace. */
enum { TYPE_INT64 = 3, TYPE_DESCRIPTOR = 15, TYPE_INT32 = 23, TYPE_CHAR = 24, TENSOR_DIMENSIONS = 902 };

int cudnnBackendCreateDescriptor(int type, void **descriptor) { return new_handle(descriptor); }

int cudnnBackendSetAttribute(void *descriptor, int attribute, int type, int64_t count, const int64_t *values) {
    for (int i = 0; attribute == TENSOR_DIMENSIONS && i < count; i++)
        if (values[i] <= 0) note("invalid cuDNN tensor with a size of %ld", values[i]);
    return 0;
}

int cudnnBackendGetAttribute(void *descriptor, int attribute, int type, int64_t wanted, int64_t *count, void *values) {
    if (count) *count = type == TYPE_DESCRIPTOR || (type == TYPE_INT64 && wanted == 1);
    if (values && wanted > 0 && type == TYPE_INT64) *(int64_t *)values = 0;
    if (values && wanted > 0 && type == TYPE_INT32) *(int32_t *)values = 0;
    if (values && wanted > 0 && type == TYPE_CHAR) *(char *)values = 0;
    return 0;
}
