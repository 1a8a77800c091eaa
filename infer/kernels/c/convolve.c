/* Dense convolutions as matrix products. A matrix product with constant weights is one with a window of one pixel. */
#include "product.h"

#define MAX_PIXELS 288 /* in one product */

static long patch_width(const Layer *l) { return (l->out.width - 1) * l->step.stride_w + l->step.kernel_w; }

/* A table of pointers, then a pixel of zeros or, for a STEM, the lines that one row of the result reads. */
long convolution_scratch(const Layer *l) {
    const Step *s = &l->step;
    if (s->kind == STEM) return 2 * MAX_PIXELS + times(s->channels * s->kernel_h, patch_width(l));
    return 2 * MAX_PIXELS * s->kernel_h * s->kernel_w + s->channels;
}

static Product product_for(const Layer *l, const Stripe *stripe, long first, long count) {
    const long pitch = l->out.pitch;
    return (Product){.pixels = (const float *const *)stripe->scratch,
                     .rows = count,
                     .weights = l->weights,
                     .columns = pitch,
                     .from = stripe->from,
                     .to = stripe->to,
                     .out = stripe->out + first * pitch,
                     .pitch = pitch,
                     .bias = l->bias,
                     .epilogue = &l->epilogue,
                     .addend = stripe->other ? stripe->other + (stripe->y * l->out.width + first) * pitch : NULL};
}

/* For each tap of the window, and each pixel: where the input lies, or `zeros` for padding. */
static void list_taps(const Layer *l, const Stripe *stripe, long first, long count, const float **table,
                      const float *zeros) {
    const Step s = l->step;
    const Map in = l->in;
    long y = stripe->y + first / l->out.width, x = first % l->out.width;
    if (is_pixelwise(l)) {
        const float *start = input_row(l, stripe, y) + x * in.pitch;
        for (long i = 0; i < count; i++) table[i] = start + i * in.pitch;
        return;
    }
    long corners[MAX_PIXELS]; /* first as if there were no borders, which is quick, and then those are put right */
    for (long i = 0, row = y, column = x; i < count; i++) {
        corners[i] = ((row * s.stride_h - s.top - stripe->in_y) * in.width + column * s.stride_w - s.left) * in.pitch;
        if (++column == l->out.width) column = 0, row++;
    }
    typedef uintptr_t addresses __attribute__((vector_size(32), aligned(8), may_alias));
    for (long row = 0, entry = 0; row < s.kernel_h; row++)
        for (long column = 0; column < s.kernel_w; column++, entry += count) {
            const long offset = (row * s.dilation_h * in.width + column * s.dilation_w) * in.pitch;
            const uintptr_t start = (uintptr_t)stripe->in + offset * sizeof(float);
            long i = 0;
            for (; i + 4 <= count; i += 4)
                *(addresses *)(table + entry + i) = start + *(addresses *)(corners + i) * sizeof(float);
            for (; i < count; i++) table[entry + i] = (const float *)(start + corners[i] * sizeof(float));
        }
    const long reach_h = (s.kernel_h - 1) * s.dilation_h, reach_w = (s.kernel_w - 1) * s.dilation_w;
    for (long i = 0; i < count; i++) {
        const long top = y * s.stride_h - s.top, left = x * s.stride_w - s.left;
        if (++x == l->out.width) x = 0, y++;
        if (top >= 0 && top + reach_h < in.height && left >= 0 && left + reach_w < in.width) continue;
        const float **entry = table + i;
        for (long row = top; row <= top + reach_h; row += s.dilation_h)
            for (long column = left; column <= left + reach_w; column += s.dilation_w, entry += count)
                if (row < 0 || row >= in.height || column < 0 || column >= in.width) *entry = zeros;
    }
}

/* At most MAX_PIXELS of the stripe, counted along its rows. */
void convolve_pixels(const Layer *l, const Stripe *stripe, long first, long count) {
    const Step *s = &l->step;
    const long taps = s->kernel_h * s->kernel_w;
    float *zeros = stripe->scratch + 2 * MAX_PIXELS * taps;
    if (!is_pixelwise(l)) memset(zeros, s->source == BYTE_QUADS ? 128 : 0, s->channels * sizeof(float));
    list_taps(l, stripe, first, count, (const float **)stripe->scratch, zeros);
    Product p = product_for(l, stripe, first, count);
    p.segments = taps, p.length = s->channels / s->groups, p.table_step = count;
    p.next_input = (uintptr_t)p.pixels[taps * count - 1];
    if (p.pixels[taps * count - 1] == zeros) p.next_input = (uintptr_t)p.pixels[taps * count - count / 2 - 1];
    p.next_input_bytes = count * s->stride_h * s->stride_w * l->in.pitch * sizeof(float);
    if (s->source) return multiply_int8(&p, s->source);
    if (s->groups > 1) p.columns = p.to = s->filters / s->groups;
    for (long group = 0; group < s->groups; group++) {
        multiply(&p);
        p.offset += p.length, p.weights += taps * p.length * p.columns;
        p.out += p.columns, p.bias += p.columns, p.channel += p.columns;
        if (p.addend) p.addend += p.columns;
    }
}

static long pixels_at_a_time(long total) { return divide_up(total, divide_up(total, MAX_PIXELS)); }

void convolve(const Layer *l, const Stripe *stripe) {
    const long total = (stripe->end - stripe->y) * l->out.width, some = pixels_at_a_time(total);
    for (long first = 0; first < total; first += some) convolve_pixels(l, stripe, first, MIN(some, total - first));
}

/* A convolution straight from the few planes of an image. Each segment is one line of the window in one plane. */
void convolve_planes(const Layer *l, const Stripe *stripe) {
    const Step *s = &l->step;
    const long width = patch_width(l), lines = s->channels * s->kernel_h, some = pixels_at_a_time(l->out.width);
    const long real = MIN(l->in.width, width - s->left);
    const float **table = (const float **)stripe->scratch;
    float *patch = stripe->scratch + 2 * MAX_PIXELS;
    memset(patch, 0, lines * width * sizeof(float));
    for (long y = stripe->y; y < stripe->end; y++) {
        for (long line = 0; line < lines && real > 0; line++) {
            const long plane = line / s->kernel_h, row = y * s->stride_h - s->top + line % s->kernel_h;
            float *to = patch + line * width + s->left;
            if (row < 0 || row >= l->in.height) memset(to, 0, real * sizeof(float));
            else memcpy(to, stripe->in + (plane * l->in.height + row) * l->in.width, real * sizeof(float));
        }
        for (long x = 0; x < l->out.width; x += some) {
            Product p = product_for(l, stripe, (y - stripe->y) * l->out.width + x, MIN(some, l->out.width - x));
            p.segments = lines, p.length = s->kernel_w, p.offset_step = width;
            for (long i = 0; i < p.rows; i++) table[i] = patch + (x + i) * s->stride_w;
            multiply(&p);
        }
    }
}
