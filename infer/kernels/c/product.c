#include "product.h"

#define MAX_TILE_ROWS 8
#define TILE_ROWS(vectors) MIN(MAX_TILE_ROWS, REGISTERS * 3 / 4 / (vectors))

/* The depth of one pass. Its part of a panel stays in the first-level cache while all rows use it. */
#define PASS_DEPTH 384
#define LEFT_FLOATS 65536 /* of the left operand that stay in the second-level cache */
#define UNROLL 4
#define FEW_ROWS 2
#define AHEAD 1024 /* floats */

/* One pass over one panel. */
typedef struct {
    const Product *product;
    long first_segment, end_segment, start, length, column;
    int vectors;
    bool is_first, is_last;
    const float *weights;
} Pass;

/* Two streams that are fetched into the cache a step at a time, as tiles compute. Any address will do. */
typedef struct {
    uintptr_t at[2];
    long step[2];
} Ahead;

INLINE void fetch_tile(const float *tile, long pitch, const int rows, const int vectors) {
    UNROLLED(i, rows)
        UNROLLED(line, (vectors * LANES + 15) / 16) __builtin_prefetch(tile + i * pitch + line * 16);
}

/* Adds the products at one depth, and returns the weights of the next. */
INLINE const float *accumulate(vec *sums, const float **pixel, long k, const float *weights, const int rows,
                               const int vectors) {
    vec w[PANEL_VECTORS];
    UNROLLED(j, vectors) w[j] = load(weights + j * LANES);
    UNROLLED(i, rows) {
        const vec x = all(pixel[i][k]);
        UNROLLED(j, vectors) ADD_PRODUCT(sums[i * vectors + j], x, w[j]);
    }
    return weights + vectors * LANES;
}

/* Computes `count` tiles of `rows` rows each, from row `first` on. A tile's sums stay in registers. */
INLINE void tiles(const Pass *pass, Ahead *fetching, long first, long count, const int rows, const int vectors) {
    const Product *p = pass->product;
    const long pitch = p->pitch;
    Ahead ahead = *fetching;
    for (long row = first; count > 0; count--, row += rows) {
        vec sums[REGISTERS * 3 / 4];
        if (pass->is_first && p->bias) {
            UNROLLED(i, rows * vectors) sums[i] = load(p->bias + pass->column + i % vectors * LANES);
        } else {
            UNROLLED(i, rows * vectors) sums[i] = all(0);
        }
        const long at = row * pitch + pass->column;
        float *out = p->out + at;
        const float *addend = pass->is_last && p->addend ? p->addend + at : NULL;
        if (p->length >= 32) { /* the processor does not foresee a panel's columns, which are a few lines of each row */
            fetch_tile(out, pitch, rows, vectors);
            if (addend) fetch_tile(addend, pitch, rows, vectors);
        }
        const float *weights = pass->weights;
        long segment = pass->first_segment;
        do {
            const float *pixel[MAX_TILE_ROWS];
            UNROLLED(i, rows) pixel[i] = p->pixels[segment * p->table_step + row + i];
            long k = p->offset + segment * p->offset_step + pass->start;
            const long end = k + pass->length;
            if (rows == TILE_ROWS(vectors) && pass->length == 3) { /* as most first convolutions have */
                UNROLLED(n, 3) weights = accumulate(sums, pixel, k + n, weights, rows, vectors);
                continue;
            }
            if (rows > FEW_ROWS)
                for (; k + UNROLL <= end; k += UNROLL) {
                    UNROLLED(n, 2) {
                        __builtin_prefetch((const void *)ahead.at[n], 0, 2);
                        ahead.at[n] += ahead.step[n];
                    }
                    UNROLLED(n, UNROLL) weights = accumulate(sums, pixel, k + n, weights, rows, vectors);
                }
            for (; k != end; k++) {
                if (rows <= FEW_ROWS) /* the weights pass so quickly that they are fetched from just ahead */
                    UNROLLED(line, (vectors * LANES + 15) / 16) fetch_ahead(weights, AHEAD + line * 16);
                weights = accumulate(sums, pixel, k, weights, rows, vectors);
            }
        } while (++segment != pass->end_segment);

        if (!pass->is_first)
            UNROLLED(i, rows * vectors) sums[i] += load(out + i / vectors * pitch + i % vectors * LANES);
        if (pass->is_last && p->epilogue)
            finish(p->epilogue, sums, rows, vectors, p->channel + pass->column, addend, pitch);
        UNROLLED(i, rows * vectors) store(out + i / vectors * pitch + i % vectors * LANES, sums[i]);
    }
    *fetching = ahead;
}

/* A function for each shape of tile, in a table by vectors and rows. Those that do not fit the registers are empty. */
#define EACH_HEIGHT(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define EACH_SHAPE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#define DEFINE_TILES(rows, vectors) \
    static void tiles_##rows##_##vectors(const Pass *pass, Ahead *ahead, long first, long count) { \
        if (vectors <= PANEL_VECTORS && rows <= TILE_ROWS(vectors)) tiles(pass, ahead, first, count, rows, vectors); \
    }
#define LIST_TILES(rows, vectors) [vectors][rows] = tiles_##rows##_##vectors,
EACH_SHAPE(DEFINE_TILES)
static void (*const TILES[5][MAX_TILE_ROWS + 1])(const Pass *, Ahead *, long, long) = {EACH_SHAPE(LIST_TILES)};

/* Tiles of nearly equal height, since a short one cannot keep the processor busy. They fetch the next pass's weights
 * and, if that leaves a stream free, this pass's share of the next input. */
static void run_pass(const Pass *pass, const float *next_weights, uintptr_t *next_input) {
    const Product *p = pass->product;
    const int vectors = pass->vectors, count = ((int)p->rows + TILE_ROWS(vectors) - 1) / TILE_ROWS(vectors);
    const int height = (int)p->rows / count, taller = (int)p->rows % count;
    const int step = (UNROLL * vectors * LANES * 4 + count - 1) / count;
    Ahead ahead = {{(uintptr_t)next_weights, (uintptr_t)next_weights + 64}, {MIN(step, 128), MIN(step, 128)}};
    const bool fetches_input = step <= 64 && p->next_input;
    if (fetches_input) {
        const float turns = (float)count * p->segments * p->length / UNROLL * (p->to - p->from) / (vectors * LANES);
        ahead.at[1] = *next_input, ahead.step[1] = MIN(64, p->next_input_bytes / turns + 0.9f);
    }
    if (taller) TILES[vectors][height + 1](pass, &ahead, 0, taller);
    TILES[vectors][height](pass, &ahead, taller * (height + 1), count - taller);
    if (fetches_input) *next_input = ahead.at[1];
}

/* How a product is cut. The passes follow from the depth alone, so that each sum is formed in one order however
 * the work is shared out. */
typedef struct {
    int length, pieces, segments, passes; /* a pass takes a piece of one segment, or several whole segments */
    int narrow;                           /* the vectors of a narrow panel */
    long end_of_wide;
} Cuts;

static Cuts cuts_of(const Product *p) {
    const int vectors = p->columns / LANES, panels = (vectors + PANEL_VECTORS - 1) / PANEL_VECTORS;
    Cuts cuts = {p->length, 1, p->segments, 1, vectors / panels};
    cuts.end_of_wide = (long)(vectors % panels) * (cuts.narrow + 1) * LANES;
    if (p->length > PASS_DEPTH) {
        cuts.length = divide_up(p->length, divide_up(p->length, PASS_DEPTH));
        cuts.pieces = divide_up(p->length, cuts.length), cuts.segments = 1, cuts.passes = cuts.pieces * p->segments;
    } else if (p->segments * p->length > PASS_DEPTH) {
        cuts.segments = divide_up(p->segments, divide_up(p->segments, PASS_DEPTH / p->length));
        cuts.passes = divide_up(p->segments, cuts.segments);
    }
    return cuts;
}

INLINE Pass pass_at(const Product *p, const Cuts *cuts, long column, int number) {
    Pass pass = {p, .column = column, .vectors = cuts->narrow + (column < cuts->end_of_wide)};
    if (number > 0)
        pass.first_segment = number / cuts->pieces * cuts->segments, pass.start = number % cuts->pieces * cuts->length;
    pass.end_segment = MIN(pass.first_segment + cuts->segments, p->segments);
    pass.length = MIN(cuts->length, p->length - pass.start);
    pass.is_first = number == 0, pass.is_last = number == cuts->passes - 1;
    const long done = pass.first_segment * p->length + pass.start;
    pass.weights = p->weights + column * p->segments * p->length + done * pass.vectors * LANES;
    return pass;
}

/* All panels take a few passes before any takes more, so that they find that part of the left operand in the cache. */
void multiply(const Product *p) {
    const Cuts cuts = cuts_of(p);
    const int together = cuts.passes == 1 ? 1 : MAX(1, LEFT_FLOATS / (p->rows * cuts.segments * cuts.length));
    uintptr_t input = p->next_input;
    int first = 0, number = 0;
    for (Pass pass = pass_at(p, &cuts, p->from, 0), next; first < cuts.passes; pass = next) {
        long column = pass.column;
        if (++number == MIN(first + together, cuts.passes)) {
            column += pass.vectors * LANES;
            if (column == p->to) column = p->from, first += together;
            number = first;
        }
        next = pass_at(p, &cuts, column, first < cuts.passes ? number : 0);
        run_pass(&pass, first >= cuts.passes && p->next_weights ? p->next_weights : next.weights, &input);
    }
}
