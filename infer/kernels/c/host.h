/* What our ops ask of ONNX Runtime: tensors, memory, threads and errors. */
#pragma once
#include <stdbool.h>

#include "ort_api.h"

#define TRY(call) \
    do { \
        OrtStatus *failed = (call); \
        if (failed) return failed; \
    } while (0)

/* More floats than any memory holds. Sums of many such sizes still fit a long. */
#define TOO_LARGE (1L << 44)

#define WORKER_CYCLES 12000 /* less work than this is not worth waking a thread for */

extern Api ort;

/* What every node keeps. No run changes it, so several may run at once. */
typedef struct {
    OrtAllocator *allocator;
    long threads;
    char *origins; /* the Paddle op of each step, a line each */
} Host;

typedef struct {
    float *data;
    const int64_t *sizes;
    size_t rank;
} Tensor;

OrtStatus *open_host(Host *, const OrtKernelInfo *);
void close_host(Host *);
OrtStatus *get_input(OrtKernelContext *, long index, Tensor *);
OrtStatus *get_output(OrtKernelContext *, long index, const int64_t *sizes, size_t rank, float **);
OrtStatus *allocate(const Host *, long floats, float **);
void release(const Host *, float *);
long workers_for(const Host *, double cycles);
OrtStatus *in_parallel(OrtKernelContext *, long workers, void (*work)(void *shared, size_t worker), void *shared);
OrtStatus *failure(const Host *, long step, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* The product of two sizes, or TOO_LARGE, which `allocate` refuses. */
static inline long times(long a, long b) {
    long product;
    return __builtin_mul_overflow(a, b, &product) || product > TOO_LARGE ? TOO_LARGE : product;
}

/* A workspace is one allocation, cut into parts that start at cache lines. Between them lies a line that nothing
 * may touch, which AddressSanitizer watches. */
static inline long part_size(long floats) { return (floats + 15) / 16 * 16 + 16; }
float *take_part(float **workspace, long floats);

OrtStatus *create_chain(const OrtCustomOp *, const OrtApi *, const OrtKernelInfo *, void **node);
OrtStatus *compute_chain(void *node, OrtKernelContext *);
OrtStatus *create_attention(const OrtCustomOp *, const OrtApi *, const OrtKernelInfo *, void **node);
OrtStatus *compute_attention(void *node, OrtKernelContext *);
