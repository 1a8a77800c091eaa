/* Registers our ops with ONNX Runtime, which hands over its table of functions: we link against libc alone. */
#include "host.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vectors.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes)
#endif

#define EXPORT __attribute__((visibility("default")))

Api ort;

static OrtStatus *read_threads(const OrtKernelInfo *info, long *threads) {
    OrtKeyValuePairs *settings;
    TRY(ort.KernelInfo_GetConfigEntries(info, &settings));
    const char *text = ort.GetKeyValue(settings, "modelio.threads");
    *threads = text ? MAX(1, atol(text)) : 1;
    ort.ReleaseKeyValuePairs(settings);
    return NULL;
}

OrtStatus *open_host(Host *host, const OrtKernelInfo *info) {
    int64_t lanes;
    size_t length = 0;
    TRY(ort.KernelInfoGetAttribute_int64(info, "lanes", &lanes));
    if (lanes != LANES) return ort.CreateStatus(STATUS_FAIL, "its weights were packed for other kernels");
    TRY(read_threads(info, &host->threads));
    TRY(ort.KernelInfoGetAttribute_string(info, "origins", NULL, &length));
    if (!(host->origins = malloc(length))) return ort.CreateStatus(STATUS_FAIL, "out of memory");
    TRY(ort.KernelInfoGetAttribute_string(info, "origins", host->origins, &length));
    return ort.KernelInfoGetAllocator(info, DEFAULT_MEMORY, &host->allocator);
}

void close_host(Host *host) {
    if (host->allocator) ort.ReleaseAllocator(host->allocator);
    free(host->origins);
}

OrtStatus *get_input(OrtKernelContext *context, long index, Tensor *tensor) {
    const OrtValue *value;
    unsigned type;
    TRY(ort.KernelContext_GetInput(context, index, &value));
    TRY(ort.GetTensorElementTypeAndShapeDataReference(value, &type, &tensor->sizes, &tensor->rank));
    return ort.GetTensorMutableData((OrtValue *)value, (void **)&tensor->data);
}

OrtStatus *get_output(OrtKernelContext *context, long index, const int64_t *sizes, size_t rank, float **data) {
    OrtValue *value;
    TRY(ort.KernelContext_GetOutput(context, index, sizes, rank, &value));
    return ort.GetTensorMutableData(value, (void **)data);
}

OrtStatus *allocate(const Host *host, long floats, float **data) {
    if (floats >= TOO_LARGE) return ort.CreateStatus(STATUS_FAIL, "a size is too large");
    TRY(ort.AllocatorAlloc(host->allocator, MAX(floats, 1) * sizeof(float), (void **)data));
    return *data ? NULL : ort.CreateStatus(STATUS_FAIL, "out of memory");
}

void release(const Host *host, float *data) {
    OrtStatus *status = data ? ort.AllocatorFree(host->allocator, data) : NULL;
    if (status) ort.ReleaseStatus(status);
}

float *take_part(float **workspace, long floats) {
    float *part = *workspace;
    ASAN_POISON_MEMORY_REGION(part + floats, (part_size(floats) - floats) * sizeof(float));
    *workspace += part_size(floats);
    return part;
}

long workers_for(const Host *host, double cycles) { return MAX(1, MIN(host->threads, cycles / WORKER_CYCLES)); }

OrtStatus *in_parallel(OrtKernelContext *context, long workers, void (*work)(void *, size_t), void *shared) {
    if (workers > 1) return ort.KernelContext_ParallelFor(context, work, workers, 0, shared);
    work(shared, 0);
    return NULL;
}

/* library.py reads this wording. */
OrtStatus *failure(const Host *host, long step, const char *format, ...) {
    const char *origin = host->origins;
    for (; step > 0 && strchr(origin, '\n'); step--) origin = strchr(origin, '\n') + 1;
    char message[1024];
    const int used = snprintf(message, sizeof message, "Fused %.*s: ", (int)MIN(strcspn(origin, "\n"), 800), origin);
    va_list values;
    va_start(values, format);
    vsnprintf(message + used, sizeof message - used, format, values);
    va_end(values);
    return ort.CreateStatus(STATUS_FAIL, message);
}

/* Each op takes a list of float tensors, and gives one or two. Its node is a struct that starts with a Host. */

static void destroy(void *node) {
    close_host(node);
    free(node);
}

static const char *chain_name(const OrtCustomOp *op) { return "Chain"; }
static const char *attention_name(const OrtCustomOp *op) { return "Attend"; }
static const char *on_cpu(const OrtCustomOp *op) { return NULL; }
static unsigned of_floats(const OrtCustomOp *op, size_t index) { return FLOAT_TENSOR; }
static int in_default_memory(const OrtCustomOp *op, size_t index) { return DEFAULT_MEMORY; }
static size_t one_list(const OrtCustomOp *op) { return 1; }
static size_t two_results(const OrtCustomOp *op) { return 2; }
static unsigned any_number(const OrtCustomOp *op, size_t index) { return VARIADIC; }
static unsigned first_required(const OrtCustomOp *op, size_t index) { return index == 0 ? REQUIRED : OPTIONAL; }
static int one(const OrtCustomOp *op) { return 1; }

#define CUSTOM_OP(name, create, compute) \
    {.version = CUSTOM_OP_VERSION, \
     .GetName = name, \
     .CreateKernelV2 = create, \
     .KernelComputeV2 = compute, \
     .KernelDestroy = destroy, \
     .GetExecutionProviderType = on_cpu, \
     .GetInputMemoryType = in_default_memory, \
     .GetInputType = of_floats, \
     .GetInputTypeCount = one_list, \
     .GetInputCharacteristic = any_number, \
     .GetOutputType = of_floats, \
     .GetOutputTypeCount = two_results, \
     .GetOutputCharacteristic = first_required, \
     .GetVariadicInputMinArity = one, \
     .GetVariadicInputHomogeneity = one, \
     .GetVariadicOutputMinArity = one, \
     .GetVariadicOutputHomogeneity = one}

static const CustomOp OPS[] = {CUSTOM_OP(chain_name, create_chain, compute_chain),
                               CUSTOM_OP(attention_name, create_attention, compute_attention)};

/* Python calls this with its interpreter lock held. The domain lasts as long as the process. */
EXPORT OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const ApiBase *base) {
    static OrtCustomOpDomain *domain;
    if (!domain) {
        void *const *table = (void *const *)base->GetApi(API_VERSION);
        if (!table) return NULL; /* too old an ONNX Runtime, which will then say that it does not know our ops */
#define LOOK_UP(place, result, name, parameters) ort.name = (result(*) parameters)table[place];
        API_ENTRIES(LOOK_UP)
        OrtCustomOpDomain *made;
        TRY(ort.CreateCustomOpDomain("modelio.kernels", &made));
        for (size_t i = 0; i < sizeof OPS / sizeof *OPS; i++)
            TRY(ort.CustomOpDomain_Add(made, (const OrtCustomOp *)&OPS[i]));
        domain = made;
    }
    return ort.AddCustomOpDomain(options, domain);
}

/* The one function that any x86-64 processor can run. The check covers the operating system's support too. */
EXPORT __attribute__((target("no-avx"))) int modelio_fits_processor(void) {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports(WIDEST_FEATURE);
}
