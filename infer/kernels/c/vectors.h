/* Vectors of floats. Nothing outside this file depends on the instruction set, except through LANES and REGISTERS.
 *
 * Every fused multiply-add is written out and the compiler may form no others, so a value does not depend on which
 * variant of a loop computed it, and hence not on the number of threads. */
#pragma once
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__) || defined(EMULATE_16_LANES)
#define LANES 16
#define REGISTERS 32
#else
#define LANES 8
#define REGISTERS 16
#endif

#define INLINE static inline __attribute__((always_inline))
#if defined(EMULATE_16_LANES) || defined(__SANITIZE_ADDRESS__) /* builds for tests, which would take minutes */
#define UNROLLED(i, count) for (int i = 0; i < (count); i++)
#else
#define UNROLLED(i, count) _Pragma("GCC unroll 32") for (int i = 0; i < (count); i++)
#endif
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

INLINE long divide_up(long a, long b) { return (a + b - 1) / b; }
INLINE long round_up(long a, long b) { return divide_up(a, b) * b; }

typedef float vec __attribute__((vector_size(LANES * 4)));
typedef uint32_t bits __attribute__((vector_size(LANES * 4)));
typedef float unaligned_vec __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

/* `larger` and `smaller` give their second operand if either is NaN. */
#if defined(EMULATE_16_LANES) /* for tests: the 16-lane code on a processor that has only AVX2 */
#define WIDEST_FEATURE "avx2"
typedef union {
    vec whole;
    __m256 half[2];
} Halves;
#define HALF(x, n) ((Halves){x}).half[n]
#define BY_HALVES(f, a, b) ((Halves){.half = {f(HALF(a, 0), HALF(b, 0)), f(HALF(a, 1), HALF(b, 1))}}).whole
static __attribute__((unused)) vec larger(vec a, vec b) { return BY_HALVES(_mm256_max_ps, a, b); }
static __attribute__((unused)) vec smaller(vec a, vec b) { return BY_HALVES(_mm256_min_ps, a, b); }
static __attribute__((unused)) vec multiply_add(vec a, vec b, vec c) {
    Halves sum;
    for (int n = 0; n < 2; n++) sum.half[n] = _mm256_fmadd_ps(HALF(a, n), HALF(b, n), HALF(c, n));
    return sum.whole;
}
#define ADD_PRODUCT(sum, a, b) ((sum) = multiply_add(a, b, sum))
#else
#if LANES == 16
#define WIDEST_FEATURE "avx512bw"
#define NATIVE(op) _mm512_##op##_ps
#else
#define WIDEST_FEATURE "avx2"
#define NATIVE(op) _mm256_##op##_ps
#endif
INLINE vec larger(vec a, vec b) { return NATIVE(max)(a, b); }
INLINE vec smaller(vec a, vec b) { return NATIVE(min)(a, b); }
INLINE vec multiply_add(vec a, vec b, vec c) { return NATIVE(fmadd)(a, b, c); }
/* For loops that need every register. Left to themselves, compilers move the sums around and spill some. */
#define ADD_PRODUCT(sum, a, b) __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#endif

INLINE vec all(float x) { return x - (vec){0}; }
INLINE vec load(const float *from) { return *(const unaligned_vec *)from; }
INLINE void store(float *to, vec x) { *(unaligned_vec *)to = x; }
INLINE vec clamp(vec x, float low, float high) { return smaller(all(high), larger(all(low), x)); } /* NaN stays */

/* Asks for a cache line that will soon be needed. It need not lie in any array. */
INLINE void fetch_ahead(const float *start, long offset) {
    __builtin_prefetch((const void *)((uintptr_t)start + offset * sizeof(float)), 0, 2);
}

INLINE float sum_of_lanes(vec x) {
    float parts[4] = {0};
    UNROLLED(i, LANES) parts[i % 4] += x[i];
    return (parts[0] + parts[1]) + (parts[2] + parts[3]);
}

INLINE float largest_lane(vec x) {
    float parts[4] = {x[0], x[1], x[2], x[3]};
    UNROLLED(i, LANES) parts[i % 4] = MAX(parts[i % 4], x[i]);
    return MAX(MAX(parts[0], parts[1]), MAX(parts[2], parts[3]));
}

/* The first `count` lanes of x, and `rest` in the others. */
INLINE vec first_lanes(vec x, long count, float rest) {
    static const uint32_t MASKS[32] = {[0 ... 15] = ~0u};
    bits mask;
    memcpy(&mask, MASKS + 16 - count, sizeof mask);
    return (vec)(((bits)x & mask) | ((bits)all(rest) & ~mask));
}

/* Exactly `count` floats. For short runs this is far quicker than calling memcpy. */
INLINE void copy_floats(float *to, const float *from, long count) {
    if (count >= 8) {
        for (long i = 0; i < count - 8; i += 8) {
            __m256 x = _mm256_loadu_ps(from + i);
            __asm__("" : "+x"(x));
            _mm256_storeu_ps(to + i, x);
        }
        _mm256_storeu_ps(to + count - 8, _mm256_loadu_ps(from + count - 8));
    } else if (count >= 4) {
        _mm_storeu_ps(to, _mm_loadu_ps(from));
        _mm_storeu_ps(to + count - 4, _mm_loadu_ps(from + count - 4));
    } else {
        UNROLLED(i, 3)
            if (i < count) to[i] = from[i];
    }
}
