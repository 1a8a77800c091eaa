/* Rounding a map to int8 codes, and products with int8 weights. int8.py describes the formats and packs them.
 *
 * Integer sums are exact in 32 bits, so every instruction set gives the same result. */
#include "product.h"

#define MAX_TILE_ROWS 8
#define TILE_ROWS(vectors) MIN(MAX_TILE_ROWS, REGISTERS * 3 / 4 / (vectors))

typedef int32_t words __attribute__((vector_size(LANES * 4)));
typedef int32_t unaligned_words __attribute__((vector_size(LANES * 4), aligned(4), may_alias));
typedef int32_t any_word __attribute__((may_alias));

/* How a tile multiplies: a format of the weights, or one of these two for the same with VNNI's single instruction. */
enum { BYTE_QUADS_VNNI = FORMATS, SHORT_PAIRS_VNNI, METHODS };

#if defined(EMULATE_16_LANES)
typedef union {
    words whole;
    __m256i half[2];
} WordHalves;
#define WORD_HALF(x, n) ((WordHalves){x}).half[n]
static words add_products(words sums, words x, const unaligned_words *weights, const int method) {
    WordHalves products;
    for (int n = 0; n < 2; n++) {
        const __m256i a = WORD_HALF(x, n), b = WORD_HALF(*weights, n);
        products.half[n] = method == SHORT_PAIRS ? _mm256_madd_epi16(a, b)
                                                 : _mm256_madd_epi16(_mm256_maddubs_epi16(a, b), _mm256_set1_epi16(1));
    }
    return sums + products.whole;
}
#else
/* In assembly, since compilers reorder integer sums and then run out of registers. */
INLINE words add_products(words sums, words x, const unaligned_words *weights, const int method) {
    words products;
    if (method == BYTE_QUADS)
        __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                : "+v"(sums), "=&v"(products) : "v"(x), "m"(*weights), "v"((words){0} + 0x10001));
    if (method == SHORT_PAIRS)
        __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(x), "m"(*weights));
#if defined(WITHOUT_VNNI) /* for tests: the older instructions on a processor that has both */
#elif LANES == 16
#define VNNI_FEATURE "avx512vnni"
#define VNNI_FORM ""
#elif __GNUC__ >= 12
#define VNNI_FEATURE "avxvnni"
#define VNNI_FORM "%{vex%} "
#endif
#ifdef VNNI_FEATURE
    if (method == BYTE_QUADS_VNNI) __asm__(VNNI_FORM "vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(x), "m"(*weights));
    if (method == SHORT_PAIRS_VNNI) __asm__(VNNI_FORM "vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(x), "m"(*weights));
#endif
    return sums;
}
#endif

#if defined(__AVX512F__)
INLINE vec widened(const int8_t *codes) { return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((void *)codes))); }
INLINE void store_bytes(void *to, words x) { _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)x)); }
INLINE void store_shorts(void *to, words x) { _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)x)); }
#else
typedef union {
    vec floats;
    words whole;
    __m256 float_parts[LANES / 8];
    __m128i quarters[LANES / 4];
} Parts;
INLINE vec widened(const int8_t *codes) {
    Parts x;
    UNROLLED(n, LANES / 8) x.float_parts[n] = _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((void *)(codes + 8 * n))));
    return x.floats;
}
INLINE __m128i eight_shorts(words x, int n) {
    const Parts parts = {.whole = x};
    return _mm_packs_epi32(parts.quarters[2 * n], parts.quarters[2 * n + 1]);
}
INLINE void store_bytes(char *to, words x) {
    UNROLLED(n, LANES / 8) _mm_storel_epi64((void *)(to + 8 * n), _mm_packus_epi16(eight_shorts(x, n), eight_shorts(x, n)));
}
INLINE void store_shorts(char *to, words x) {
    UNROLLED(n, LANES / 8) _mm_storeu_si128((void *)(to + 16 * n), eight_shorts(x, n));
}
#endif

/* Halves go to the even code, and NaN to the lowest, as in ONNX Runtime. */
INLINE void round_pixels(const Layer *l, const Stripe *stripe, const int format) {
    const float rounder = 12582912.f, divisor = l->epilogue.alpha, step = l->epilogue.beta;
    const long pitch = l->in.pitch, out_pitch = l->out.pitch, pixels = (stripe->end - stripe->y) * l->out.width;
    const float *in = input_row(l, stripe, stripe->y), *gain = l->weights, *shift = l->bias;
    float *out = stripe->out;
    for (long pixel = 0; pixel < pixels; pixel++, in += pitch, out += out_pitch)
        for (long channel = 0; channel < pitch; channel += LANES) {
            vec x = load(in + channel);
            if (gain) x = multiply_add(x, load(gain + channel), load(shift + channel));
            if (divisor != 1) x /= divisor;
            const vec shifted = smaller(larger(x, all(-128)), all(127)) + rounder; /* the code is in the lowest bits */
            const words codes = (words)shifted - (words)all(rounder);
            if (format == FLOATS) store(out + channel, (shifted - rounder) * step);
            if (format == BYTE_QUADS) store_bytes((char *)out + channel, codes + 128);
            if (format == SHORT_PAIRS) store_shorts((char *)out + 2 * channel, codes);
        }
}

void round_to_codes(const Layer *l, const Stripe *stripe) {
    if (l->step.source == BYTE_QUADS) round_pixels(l, stripe, BYTE_QUADS);
    else if (l->step.source == SHORT_PAIRS) round_pixels(l, stripe, SHORT_PAIRS);
    else round_pixels(l, stripe, FLOATS);
}

/* One panel of a product. `length` counts the 32-bit words of a segment. */
typedef struct {
    const Product *product;
    long column, length;
    const float *factors, *offsets;
    const void *weights;
    uintptr_t ahead; /* what to fetch meanwhile, which need not be a valid address */
    long ahead_step;
} Panel;

/* Computes `count` tiles of `rows` rows each, from row `first` on. */
INLINE void tiles(Panel *panel, long first, long count, const int rows, const int vectors, const int method) {
    const Product *p = panel->product;
    const long pitch = p->pitch, column = panel->column, length = panel->length, ahead_step = panel->ahead_step;
    uintptr_t ahead = panel->ahead;
    for (long row = first; count > 0; count--, row += rows) {
        vec results[REGISTERS * 3 / 4];
        words sums[REGISTERS * 3 / 4];
        UNROLLED(i, rows * vectors) {
            results[i] = all(0);
            sums[i] = *(const unaligned_words *)(panel->offsets + column + i % vectors * LANES);
        }
        const char *weights = panel->weights;
        long segment = 0;
        do {
            const float *pixel[MAX_TILE_ROWS];
            UNROLLED(i, rows) pixel[i] = p->pixels[segment * p->table_step + row + i];
            long k = 0;
            do {
                __builtin_prefetch((const void *)ahead, 0, 2);
                ahead += ahead_step;
                if (method == BYTES) {
                    vec w[PANEL_VECTORS];
                    UNROLLED(j, vectors) w[j] = widened((const int8_t *)weights + j * LANES);
                    UNROLLED(i, rows) UNROLLED(j, vectors)
                        results[i * vectors + j] = multiply_add(all(pixel[i][k]), w[j], results[i * vectors + j]);
                    weights += vectors * LANES;
                    continue;
                }
                UNROLLED(i, rows) {
                    const words x = (words){0} + ((const any_word *)pixel[i])[k];
                    UNROLLED(j, vectors) sums[i * vectors + j] =
                        add_products(sums[i * vectors + j], x, (const unaligned_words *)weights + j, method);
                }
                weights += vectors * sizeof(words);
            } while (++k != length);
        } while (++segment != p->segments);

        UNROLLED(i, rows * vectors) {
            const long at = column + i % vectors * LANES;
            const vec sum = method == BYTES ? results[i] : __builtin_convertvector(sums[i], vec);
            results[i] = multiply_add(sum, load(panel->factors + at), load(p->bias + at));
        }
        const long at = row * pitch + column;
        finish(p->epilogue, results, rows, vectors, column, p->addend ? p->addend + at : NULL, pitch);
        UNROLLED(i, rows * vectors) store(p->out + at + i / vectors * pitch + i % vectors * LANES, results[i]);
    }
    panel->ahead = ahead;
}

/* For each method and width of panel: the tallest tile, and one of a single row for what is left. */
typedef void Tiles(Panel *, long first, long count);
#define EACH_WIDTH(X, method) X(method, 1) X(method, 2) X(method, 3) X(method, 4)
#ifdef VNNI_FEATURE
#define EACH_VNNI(X) EACH_WIDTH(X, BYTE_QUADS_VNNI) EACH_WIDTH(X, SHORT_PAIRS_VNNI)
#else
#define EACH_VNNI(X)
#endif
#define EACH_TILE(X) EACH_WIDTH(X, BYTE_QUADS) EACH_WIDTH(X, SHORT_PAIRS) EACH_WIDTH(X, BYTES) EACH_VNNI(X)
#define DEFINE_TILES(method, vectors) \
    static void tall_##method##_##vectors(Panel *panel, long first, long count) { \
        if (vectors <= PANEL_VECTORS) tiles(panel, first, count, TILE_ROWS(vectors), vectors, method); \
    } \
    static void flat_##method##_##vectors(Panel *panel, long first, long count) { \
        if (vectors <= PANEL_VECTORS) tiles(panel, first, count, 1, vectors, method); \
    }
#define LIST_TILES(method, vectors) [method][vectors] = {tall_##method##_##vectors, flat_##method##_##vectors},
EACH_TILE(DEFINE_TILES)
static const struct {
    Tiles *tall, *flat;
} TILES[METHODS][5] = {EACH_TILE(LIST_TILES)};

static int method_for(long format) {
#ifdef VNNI_FEATURE
    if (__builtin_cpu_supports(VNNI_FEATURE) && format != BYTES) return format == BYTE_QUADS ? BYTE_QUADS_VNNI : SHORT_PAIRS_VNNI;
#endif
    return format;
}

void multiply_int8(const Product *p, long format) {
    const int method = method_for(format);
    const long per_word = format == BYTE_QUADS ? 4 : format == SHORT_PAIRS ? 2 : 1, word = format == BYTES ? 1 : 4;
    const long panels = panel_count(p->columns), narrow = p->columns / LANES / panels;
    const long end_of_wide = p->columns / LANES % panels * (narrow + 1) * LANES;
    Panel panel = {p, p->from, divide_up(p->length, per_word), p->weights, p->weights + p->columns};
    const long column_bytes = p->segments * panel.length * word;
    while (panel.column < p->to) {
        const int vectors = panel.column < end_of_wide ? narrow + 1 : narrow;
        const long tall = p->rows / TILE_ROWS(vectors), rest = p->rows % TILE_ROWS(vectors);
        panel.weights = (const char *)(p->weights + 2 * p->columns) + panel.column * column_bytes;
        panel.ahead = (uintptr_t)panel.weights + vectors * LANES * column_bytes;
        panel.ahead_step = MIN(64, divide_up(vectors * LANES * word, tall + rest));
        TILES[method][vectors].tall(&panel, 0, tall);
        TILES[method][vectors].flat(&panel, p->rows - rest, rest);
        panel.column += vectors * LANES;
    }
}
