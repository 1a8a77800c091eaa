/* The few entries of ONNX Runtime's C API that we call, declared here so that building needs none of its headers.
 * The API is a table of functions that only ever grows. test_header.py checks all this against the real header. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define API_VERSION 24

typedef struct OrtAllocator OrtAllocator;
typedef struct OrtApi OrtApi;
typedef struct OrtCustomOp OrtCustomOp;
typedef struct OrtCustomOpDomain OrtCustomOpDomain;
typedef struct OrtKernelContext OrtKernelContext;
typedef struct OrtKernelInfo OrtKernelInfo;
typedef struct OrtKeyValuePairs OrtKeyValuePairs;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtStatus OrtStatus; /* a null pointer is success */
typedef struct OrtValue OrtValue;

/* Ours, theirs, and the value. */
#define API_CONSTANTS(X) \
    X(STATUS_FAIL, ORT_FAIL, 1) \
    X(DEFAULT_MEMORY, OrtMemTypeDefault, 0) \
    X(FLOAT_TENSOR, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, 1) \
    X(REQUIRED, INPUT_OUTPUT_REQUIRED, 0) \
    X(OPTIONAL, INPUT_OUTPUT_OPTIONAL, 1) \
    X(VARIADIC, INPUT_OUTPUT_VARIADIC, 2)

/* The place in the table, the result, the name and the parameters. The API's enums are `unsigned`. */
#define API_ENTRIES(X) \
    X(0, OrtStatus *, CreateStatus, (unsigned code, const char *message)) \
    X(26, OrtStatus *, CreateCustomOpDomain, (const char *name, OrtCustomOpDomain **)) \
    X(27, OrtStatus *, CustomOpDomain_Add, (OrtCustomOpDomain *, const OrtCustomOp *)) \
    X(28, OrtStatus *, AddCustomOpDomain, (OrtSessionOptions *, OrtCustomOpDomain *)) \
    X(51, OrtStatus *, GetTensorMutableData, (OrtValue *, void **)) \
    X(75, OrtStatus *, AllocatorAlloc, (OrtAllocator *, size_t bytes, void **)) \
    X(76, OrtStatus *, AllocatorFree, (OrtAllocator *, void *)) \
    X(86, OrtStatus *, KernelInfoGetAttribute_int64, (const OrtKernelInfo *, const char *, int64_t *)) \
    X(87, OrtStatus *, KernelInfoGetAttribute_string, (const OrtKernelInfo *, const char *, char *, size_t *)) \
    X(90, OrtStatus *, KernelContext_GetInput, (const OrtKernelContext *, size_t index, const OrtValue **)) \
    X(91, OrtStatus *, KernelContext_GetOutput, (OrtKernelContext *, size_t, const int64_t *, size_t, OrtValue **)) \
    X(93, void, ReleaseStatus, (OrtStatus *)) \
    X(132, void, ReleaseAllocator, (OrtAllocator *)) \
    X(162, OrtStatus *, KernelInfoGetAttributeArray_float, (const OrtKernelInfo *, const char *, float *, size_t *)) \
    X(163, OrtStatus *, KernelInfoGetAttributeArray_int64, (const OrtKernelInfo *, const char *, int64_t *, size_t *)) \
    X(274, OrtStatus *, KernelContext_ParallelFor, \
      (const OrtKernelContext *, void (*)(void *, size_t), size_t count, size_t batches, void *)) \
    X(278, OrtStatus *, KernelInfoGetAllocator, (const OrtKernelInfo *, int memory, OrtAllocator **)) \
    X(297, const char *, GetKeyValue, (const OrtKeyValuePairs *, const char *key)) \
    X(300, void, ReleaseKeyValuePairs, (OrtKeyValuePairs *)) \
    X(391, OrtStatus *, KernelInfo_GetConfigEntries, (const OrtKernelInfo *, OrtKeyValuePairs **)) \
    X(414, OrtStatus *, GetTensorElementTypeAndShapeDataReference, \
      (const OrtValue *, unsigned *type, const int64_t **sizes, size_t *rank))

/* What describes a custom op, in order, after its `uint32_t version`. */
#define CUSTOM_OP_MEMBERS(X) \
    X(void *, CreateKernel, (const OrtCustomOp *, const OrtApi *, const OrtKernelInfo *)) \
    X(const char *, GetName, (const OrtCustomOp *)) \
    X(const char *, GetExecutionProviderType, (const OrtCustomOp *)) \
    X(unsigned, GetInputType, (const OrtCustomOp *, size_t)) \
    X(size_t, GetInputTypeCount, (const OrtCustomOp *)) \
    X(unsigned, GetOutputType, (const OrtCustomOp *, size_t)) \
    X(size_t, GetOutputTypeCount, (const OrtCustomOp *)) \
    X(void, KernelCompute, (void *, OrtKernelContext *)) \
    X(void, KernelDestroy, (void *)) \
    X(unsigned, GetInputCharacteristic, (const OrtCustomOp *, size_t)) \
    X(unsigned, GetOutputCharacteristic, (const OrtCustomOp *, size_t)) \
    X(int, GetInputMemoryType, (const OrtCustomOp *, size_t)) \
    X(int, GetVariadicInputMinArity, (const OrtCustomOp *)) \
    X(int, GetVariadicInputHomogeneity, (const OrtCustomOp *)) \
    X(int, GetVariadicOutputMinArity, (const OrtCustomOp *)) \
    X(int, GetVariadicOutputHomogeneity, (const OrtCustomOp *)) \
    X(OrtStatus *, CreateKernelV2, (const OrtCustomOp *, const OrtApi *, const OrtKernelInfo *, void **)) \
    X(OrtStatus *, KernelComputeV2, (void *, OrtKernelContext *))

#define AS_CONSTANT(ours, theirs, value) ours = value,
#define AS_MEMBER(result, name, parameters) result(*name) parameters;
#define AS_ENTRY(place, result, name, parameters) result(*name) parameters;

enum { API_CONSTANTS(AS_CONSTANT) };

typedef struct {
    API_ENTRIES(AS_ENTRY)
} Api;

/* Version 16 is the first that has these members; later ones add members that we would leave null. */
#define CUSTOM_OP_VERSION 16
typedef struct {
    uint32_t version;
    CUSTOM_OP_MEMBERS(AS_MEMBER)
} CustomOp;

typedef struct {
    const OrtApi *(*GetApi)(uint32_t version);
} ApiBase;
