#include "product.h"

#define MAX_TILE_ROWS 8
#define TILE_ROWS(vectors) MIN(MAX_TILE_ROWS, REGISTERS * 3 / 4 / (vectors))

/* The depth of one pass. Its part of a panel stays in the first-level cache while all rows use it. */
#ifndef PASS_DEPTH
#define PASS_DEPTH 256
#endif
#ifndef PANELS_FIRST
#define PANELS_FIRST 0
#endif

/* One pass over one panel. */
typedef struct {
    const Product *product;
    long first_segment, end_segment, start, length, column;
    bool is_first, is_last;
    const float *weights;
    uintptr_t ahead; /* what to fetch meanwhile, which need not be a valid address */
    long ahead_step;
} Pass;

/* Computes `count` tiles of `rows` rows each, from row `first` on. A tile's sums stay in registers. */
INLINE void tiles(Pass *pass, long first, long count, const int rows, const int vectors) {
    const Product *p = pass->product;
    const long pitch = p->pitch, ahead_step = pass->ahead_step;
    uintptr_t ahead = pass->ahead;
    for (long row = first; count > 0; count--, row += rows) {
        vec sums[REGISTERS * 3 / 4];
        if (pass->is_first && p->bias) {
            UNROLLED(i, rows * vectors) sums[i] = load(p->bias + pass->column + i % vectors * LANES);
        } else {
            UNROLLED(i, rows * vectors) sums[i] = all(0);
        }
        const float *weights = pass->weights;
        long segment = pass->first_segment;
        do {
            const float *pixel[MAX_TILE_ROWS];
            UNROLLED(i, rows) pixel[i] = p->pixels[segment * p->table_step + row + i];
            long k = p->offset + segment * p->offset_step + pass->start;
            const long end = k + pass->length;
            do {
                vec w[PANEL_VECTORS];
                __builtin_prefetch((const void *)ahead, 0, 2);
                UNROLLED(j, vectors) {
                    w[j] = load(weights + j * LANES);
                    IN_REGISTER(w[j]);
                }
                UNROLLED(i, rows) {
                    const vec x = all(pixel[i][k]);
                    UNROLLED(j, vectors) sums[i * vectors + j] = multiply_add(x, w[j], sums[i * vectors + j]);
                }
                weights += vectors * LANES;
                ahead += ahead_step;
            } while (++k != end);
        } while (++segment != pass->end_segment);

        const long at = row * pitch + pass->column;
        float *out = p->out + at;
        if (!pass->is_first) UNROLLED(i, rows * vectors) sums[i] += load(out + i / vectors * pitch + i % vectors * LANES);
        if (pass->is_last && p->epilogue)
            finish(p->epilogue, sums, rows, vectors, p->channel + pass->column, p->addend ? p->addend + at : NULL, pitch);
        UNROLLED(i, rows * vectors) store(out + i / vectors * pitch + i % vectors * LANES, sums[i]);
    }
    pass->ahead = ahead;
}

/* A function for each shape of tile, in a table by vectors and rows. Those that do not fit the registers are empty. */
#define EACH_HEIGHT(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define EACH_SHAPE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#define DEFINE_TILES(rows, vectors) \
    static void tiles_##rows##_##vectors(Pass *pass, long first, long count) { \
        if (vectors <= PANEL_VECTORS && rows <= TILE_ROWS(vectors)) tiles(pass, first, count, rows, vectors); \
    }
#define LIST_TILES(rows, vectors) [vectors][rows] = tiles_##rows##_##vectors,
EACH_SHAPE(DEFINE_TILES)
static void (*const TILES[5][MAX_TILE_ROWS + 1])(Pass *, long, long) = {EACH_SHAPE(LIST_TILES)};

/* Tiles of nearly equal height, since a short one cannot keep the processor busy. */
static void run_pass(Pass *pass, int vectors) {
    const int rows = pass->product->rows, count = (rows + TILE_ROWS(vectors) - 1) / TILE_ROWS(vectors);
    const int height = rows / count, taller = rows % count;
    pass->ahead_step = MIN(64, (vectors * LANES * 4 + count - 1) / count);
    if (taller) TILES[vectors][height + 1](pass, 0, taller);
    TILES[vectors][height](pass, taller * (height + 1), count - taller);
}

/* The passes follow from the depth alone, so each sum is formed in one order however the work is shared out. */
void multiply(const Product *p) {
    const long depth = p->segments * p->length;
    const long length = divide_up(p->length, divide_up(p->length, PASS_DEPTH));
    const long segments = divide_up(p->segments, divide_up(p->segments, PASS_DEPTH / length));
    const long panels = panel_count(p->columns), narrow = p->columns / LANES / panels;
    const long end_of_wide = p->columns / LANES % panels * (narrow + 1) * LANES;
    Pass pass = {.product = p};
    for (pass.column = p->from; pass.column < p->to;) {
        const int vectors = pass.column < end_of_wide ? narrow + 1 : narrow;
        pass.weights = p->weights + pass.column * depth;
        for (pass.first_segment = 0; pass.first_segment < p->segments; pass.first_segment += segments) {
            pass.end_segment = MIN(pass.first_segment + segments, p->segments);
            for (pass.start = 0; pass.start < p->length; pass.start += length) {
                pass.length = MIN(length, p->length - pass.start);
                pass.is_first = pass.first_segment == 0 && pass.start == 0;
                pass.is_last = pass.end_segment == p->segments && pass.start + length >= p->length;
                const float *next = pass.weights + (pass.end_segment - pass.first_segment) * pass.length * vectors * LANES;
                const bool is_end = pass.is_last && pass.column + vectors * LANES == p->to;
                pass.ahead = (uintptr_t)(is_end && p->next_weights ? p->next_weights : next);
                run_pass(&pass, vectors);
                pass.weights = next;
            }
        }
        pass.column += vectors * LANES;
    }
}
