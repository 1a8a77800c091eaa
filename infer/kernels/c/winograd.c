/* Winograd's F(4x4, 3x3): a tile of 4x4 results from 36 products in place of 144.
 *
 * The points are 0, A, -A, B, -B and infinity, as in packing.py; they round several times better than whole numbers. */
#include "product.h"

#define A 0.625f
#define B 1.5f
#define MAX_TILES 32 /* at a time */

INLINE vec plus(vec x, float factor, vec y) { return multiply_add(all(factor), y, x); }

/* Six inputs, `apart` apart, to their six factors. */
INLINE void spread(vec *d, const int apart) {
    const vec d0 = d[0], d1 = d[apart], d2 = d[2 * apart], d3 = d[3 * apart], d4 = d[4 * apart], d5 = d[5 * apart];
    const vec even_a = plus(d4, -B * B, d2), odd_a = plus(d3, -B * B, d1);
    const vec even_b = plus(d4, -A * A, d2), odd_b = plus(d3, -A * A, d1);
    d[0] = plus(plus(d4, -A * A - B * B, d2), A * A * B * B, d0);
    d[apart] = plus(even_a, A, odd_a);
    d[2 * apart] = plus(even_a, -A, odd_a);
    d[3 * apart] = plus(even_b, B, odd_b);
    d[4 * apart] = plus(even_b, -B, odd_b);
    d[5 * apart] = plus(plus(d5, -A * A - B * B, d3), A * A * B * B, d1);
}

/* Six products to four results. */
INLINE void gather(vec *m, const int apart) {
    const vec sum_a = m[apart] + m[2 * apart], gap_a = m[apart] - m[2 * apart];
    const vec sum_b = m[3 * apart] + m[4 * apart], gap_b = m[3 * apart] - m[4 * apart];
    m[0] += sum_a + sum_b;
    m[apart] = plus(A * gap_a, B, gap_b);
    m[2 * apart] = plus(A * A * sum_a, B * B, sum_b);
    m[3 * apart] = plus(plus(m[5 * apart], A * A * A, gap_a), B * B * B, gap_b);
}

static long tiles_across(const Layer *l) { return divide_up(l->out.width, 4); }

/* A tile has a slot for each point, and one more. */
static long slot_size(const Layer *l) { return MAX(l->in.pitch, l->out.pitch); }

/* An odd number of cache lines, so that the tiles' slots share no cache set. */
static long tile_size(const Layer *l) { return (divide_up(37 * slot_size(l), 16) | 1) * 16; }

/* What a direct convolution needs, a pixel of zeros, and the tiles. */
long winograd_scratch(const Layer *l) {
    return round_up(convolution_scratch(l), 16) + round_up(l->in.pitch, 16) + MAX_TILES * tile_size(l);
}

long winograd_stripe(const Layer *l) { return 4 * MAX(1, MAX_TILES / tiles_across(l)); }

/* In multiplications. With few rows, a product takes as long as reading its weights does. The answer must not
 * depend on the batch or the threads, since it decides how results are rounded. */
bool winograd_pays(const Layer *l) {
    const double weights = l->step.channels * l->out.pitch, moves = 16 * (l->in.pitch + l->out.pitch);
    const double tiles = divide_up(l->out.height, 4) * tiles_across(l), pixels = l->out.height * l->out.width;
    return 36 * (MAX(tiles, 10) * weights + tiles * moves) < 9 * pixels * weights;
}

/* Over all its channels, a tile fetches the four pixels of the next one, which start `offset` floats past `start`. */
INLINE void fetch_share(const float *start, long offset, long channel) {
    UNROLLED(line, LANES / 4) fetch_ahead(start, offset + 4 * channel + 16 * line);
}

static void transform_input(const Layer *l, const Stripe *stripe, long y, long x, const float *zeros, float *factors,
                            long slot) {
    const long top = y - l->step.top, left = x - l->step.left, pitch = l->in.pitch;
    const float *pixels[36];
    for (int i = 0; i < 6; i++) {
        const float *row = top + i >= 0 && top + i < l->in.height ? input_row(l, stripe, top + i) : NULL;
        UNROLLED(j, 6)
            pixels[i * 6 + j] = row && left + j >= 0 && left + j < l->in.width ? row + (left + j) * pitch : zeros;
    }
    for (long channel = 0; channel < pitch; channel += LANES) {
        vec d[36];
        UNROLLED(i, 6) fetch_share(pixels[i * 6 + 5], pitch, channel);
        UNROLLED(j, 6) {
            UNROLLED(i, 6) d[i * 6 + j] = load(pixels[i * 6 + j] + channel);
            spread(d + j, 6);
        }
        float *to = factors + channel;
        UNROLLED(i, 6) {
            spread(d + i * 6, 1);
            UNROLLED(j, 6) {
                store(to, d[i * 6 + j]);
                to += slot;
                __asm__("" : "+r"(to)); /* or the compiler would keep all 36 addresses, in memory */
            }
        }
    }
}

/* A NaN or an infinity spreads over a whole tile, so those channels of that tile are computed again directly. */
static void redo_directly(const Layer *l, const Stripe *stripe, long y, long x, const float *products, long slot) {
    for (long panel = 0; panel < panel_count(l->out.pitch); panel++) {
        Stripe part = *stripe;
        part.from = panel_start(l->out.pitch, panel), part.to = panel_start(l->out.pitch, panel + 1);
        if (part.from < stripe->from || part.from >= stripe->to) continue;
        bool is_finite = true;
        for (long channel = part.from; channel < part.to; channel += LANES) {
            vec d[36];
            for (int i = 0; i < 36; i++) d[i] = load(products + i * slot + channel);
            for (int i = 0; i < 6; i++) gather(d + i * 6, 1);
            for (int j = 0; j < 4; j++) gather(d + j, 6);
            for (int i = 0; i < 16; i++) is_finite &= sum_of_lanes(d[i / 4 * 6 + i % 4] * 0) == 0;
        }
        for (long row = y; row < MIN(y + 4, stripe->end) && !is_finite; row++)
            convolve_pixels(l, &part, (row - stripe->y) * l->out.width + x, MIN(4, l->out.width - x));
    }
}

static void transform_output(const Layer *l, const Stripe *stripe, long y, long x, const float *products, long slot) {
    const Epilogue epilogue = l->epilogue;
    const long pitch = l->out.pitch, line = row_floats(&l->out);
    const long rows = MIN(4, stripe->end - y), columns = MIN(4, l->out.width - x);
    float *out = stripe->out + (y - stripe->y) * line + x * pitch;
    const float *addend = stripe->other ? stripe->other + y * line + x * pitch : NULL;
    vec total = all(0);
    for (long channel = stripe->from; channel < stripe->to; channel += LANES) {
        vec d[36];
        const float *from = products + channel;
        UNROLLED(i, 4) fetch_share(out, i * line + 4 * pitch, channel);
        if (addend)
            UNROLLED(i, 4) fetch_share(addend, i * line + 4 * pitch, channel);
        UNROLLED(i, 6) {
            UNROLLED(j, 6) {
                d[i * 6 + j] = load(from);
                from += slot;
                __asm__("" : "+r"(from));
            }
            gather(d + i * 6, 1);
        }
        vec results[16];
        UNROLLED(j, 4) {
            gather(d + j, 6);
            total += (d[j] + d[6 + j]) + (d[12 + j] + d[18 + j]);
            UNROLLED(i, 4) results[i * 4 + j] = d[i * 6 + j] + load(l->bias + channel);
        }
        for (long i = 0, at = channel; i < rows; i++, at += line) {
            if (columns == 4) {
                vec row[4];
                UNROLLED(j, 4) row[j] = results[i * 4 + j];
                finish(&epilogue, row, 4, 1, channel, addend ? addend + at : NULL, pitch);
                UNROLLED(j, 4) store(out + at + j * pitch, row[j]);
                continue;
            }
            for (long j = 0; j < columns; j++) {
                vec one = results[i * 4 + j];
                finish(&epilogue, &one, 1, 1, channel, addend ? addend + at + j * pitch : NULL, 0);
                store(out + at + j * pitch, one);
            }
        }
    }
    if (sum_of_lanes(total * 0) != 0) redo_directly(l, stripe, y, x, products, slot);
}

void convolve_by_winograd(const Layer *l, const Stripe *stripe) {
    const long across = tiles_across(l), total = divide_up(stripe->end - stripe->y, 4) * across;
    const long some = divide_up(total, divide_up(total, MAX_TILES)), slot = slot_size(l), tile = tile_size(l);
    const long in_pitch = l->in.pitch, pitch = l->out.pitch, matrix = l->step.channels * pitch;
    float *zeros = stripe->scratch + round_up(convolution_scratch(l), 16), *slots = zeros + round_up(in_pitch, 16);
    memset(zeros, 0, in_pitch * sizeof(float));
    const float *table[MAX_TILES];
    for (long t = 0; t < some; t++) table[t] = slots + slot + t * tile;
    for (long first = 0; first < total; first += some) {
        const long count = MIN(some, total - first);
        for (long t = 0; t < count; t++) {
            const long y = stripe->y + (first + t) / across * 4, x = (first + t) % across * 4;
            transform_input(l, stripe, y, x, zeros, slots + slot + t * tile, slot);
        }
        Product p = {.pixels = table,
                     .rows = count,
                     .segments = 1,
                     .length = l->step.channels,
                     .columns = pitch,
                     .from = stripe->from,
                     .to = stripe->to,
                     .pitch = tile};
        for (int point = 0; point < 36; point++) { /* each product overwrites the factors of the one before */
            p.offset = point * slot, p.out = slots + point * slot, p.weights = l->winograd + point * matrix;
            p.next_weights = l->winograd + (point + 1) % 36 * matrix + p.from * p.length;
            multiply(&p);
        }
        for (long t = 0; t < count; t++) {
            const long y = stripe->y + (first + t) / across * 4, x = (first + t) % across * 4;
            transform_output(l, stripe, y, x, slots + t * tile, slot);
        }
    }
}
