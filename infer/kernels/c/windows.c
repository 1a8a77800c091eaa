/* Windows that slide over each channel alone: depthwise convolutions and pools. Padding is skipped, not read. */
#include <float.h>

#include "layers.h"

#define TILE_WIDTH 8

/* Which taps of a window that starts at `start` lie inside a map of this size. */
INLINE Rows taps_inside(long start, long taps, long dilation, long size) {
    if (dilation == 1) return (Rows){MAX(0, -start), MIN(taps, size - start)};
    return (Rows){divide_up(MAX(0, -start), dilation), MIN(taps, divide_up(MAX(0, size - start), dilation))};
}

/* Any window, a pixel at a time. Depthwise weights are [vector of channels][kernel_h][kernel_w][LANES]. */
INLINE void slide(const Layer *l, const Stripe *stripe, const int kind) {
    const Step s = l->step;
    const Epilogue epilogue = l->epilogue;
    const long pitch = l->in.pitch, line = row_floats(&l->in), area = s.kernel_h * s.kernel_w;
    const float *in = stripe->in;
    float *out = stripe->out;
    for (long y = stripe->y; y < stripe->end; y++) {
        const long top = y * s.stride_h - s.top;
        const Rows down = taps_inside(top, s.kernel_h, s.dilation_h, l->in.height);
        for (long x = 0; x < l->out.width; x++, out += pitch) {
            const long left = x * s.stride_w - s.left, corner = (top - stripe->in_y) * line + left * pitch;
            const Rows across = taps_inside(left, s.kernel_w, s.dilation_w, l->in.width);
            const float count =
                s.option == COUNT_PADDING ? area : (down.end - down.first) * (across.end - across.first);
            for (long channel = 0; channel < pitch; channel += LANES) {
                vec result = kind == DEPTHWISE ? load(l->bias + channel) : all(kind == MAX_POOL ? -FLT_MAX : 0);
                for (long i = down.first; i < down.end; i++)
                    for (long j = across.first; j < across.end; j++) {
                        const vec value =
                            load(in + (corner + i * s.dilation_h * line + j * s.dilation_w * pitch + channel));
                        if (kind == MAX_POOL)
                            result = larger(result, value); /* Paddle's order, which matters for NaN */
                        if (kind == MEAN_POOL) result += value;
                        if (kind == DEPTHWISE)
                            result = multiply_add(
                                value, load(l->weights + channel * area + (i * s.kernel_w + j) * LANES), result);
                    }
                if (kind == MEAN_POOL) result /= count;
                if (kind == DEPTHWISE) finish(&epilogue, &result, 1, 1, channel, NULL, 0);
                store(out + channel, result);
            }
        }
    }
}

void pool(const Layer *l, const Stripe *stripe) {
    if (l->step.kind == MAX_POOL) slide(l, stripe, MAX_POOL);
    else slide(l, stripe, MEAN_POOL);
}

/* TILE_WIDTH results side by side, in each row of the stripe. An input is loaded once for all taps that meet it. */
INLINE void depthwise_tiles(const Layer *l, const Stripe *stripe, long x, const int size, const int stride,
                            const bool at_edge) {
    const Epilogue epilogue = l->epilogue;
    const long pitch = l->in.pitch, line = row_floats(&l->in), kernel_h = l->step.kernel_h;
    const long left = x * stride - l->step.left, kept = l->out.width - x;
    const long first_real = -left, end_real = l->in.width - left;
    for (long channel = 0; channel < pitch; channel += LANES)
        for (long y = stripe->y; y < stripe->end; y++) {
            const long top = y * l->step.stride_h - l->step.top;
            const Rows down = taps_inside(top, kernel_h, 1, l->in.height);
            vec sums[TILE_WIDTH];
            UNROLLED(i, TILE_WIDTH) sums[i] = load(l->bias + channel);
            for (long row = down.first; row < down.end; row++) {
                const float *in = stripe->in, *taps = l->weights + (channel * kernel_h + row * LANES) * size;
                long at = (top + row - stripe->in_y) * line + left * pitch + channel;
                if (row >= kernel_h - l->step.stride_h || y == stripe->y) { /* a share of the next tiles' pixels */
                    const long share = TILE_WIDTH * stride, next = at - channel + (share + size - stride) * pitch;
                    UNROLLED(i, TILE_WIDTH * stride * LANES / 16) fetch_ahead(in, next + channel * share + i * 16);
                }
                vec w[7];
                UNROLLED(j, size) w[j] = load(taps + j * LANES);
                UNROLLED(i, (TILE_WIDTH - 1) * stride + size) {
                    if (!at_edge || (i >= first_real && i < end_real)) {
                        const vec value = load(in + at);
                        UNROLLED(j, size) {
                            const int result = (i - j) / stride;
                            if (i >= j && (i - j) % stride == 0 && result < TILE_WIDTH)
                                ADD_PRODUCT(sums[result], value, w[j]);
                        }
                    }
                    at += pitch;
                    __asm__("" : "+r"(at)); /* or the compiler would keep every offset, in memory */
                }
            }
            finish(&epilogue, sums, TILE_WIDTH, 1, channel, NULL, 0);
            float *out = stripe->out + ((y - stripe->y) * l->out.width + x) * pitch + channel;
            UNROLLED(i, TILE_WIDTH)
                if (!at_edge || i < kept) store(out + i * pitch, sums[i]);
        }
}

INLINE void depthwise_rows(const Layer *l, const Stripe *stripe, const int size, const int stride) {
    for (long x = 0; x < l->out.width; x += TILE_WIDTH) {
        const long left = x * stride - l->step.left, right = left + (TILE_WIDTH - 1) * stride + size;
        if (left < 0 || right > l->in.width || x + TILE_WIDTH > l->out.width)
            depthwise_tiles(l, stripe, x, size, stride, true);
        else depthwise_tiles(l, stripe, x, size, stride, false);
    }
}

void depthwise(const Layer *layer, const Stripe *asked) {
    const Layer copy = *layer, *l = &copy; /* which, unlike the originals, no store to a map can be feared to change */
    const Stripe stripe = *asked;
    const long size = l->step.dilation_h * l->step.dilation_w == 1 ? l->step.kernel_w : 0, stride = l->step.stride_w;
    if (size == 3 && stride == 1) depthwise_rows(l, &stripe, 3, 1);
    else if (size == 3 && stride == 2) depthwise_rows(l, &stripe, 3, 2);
    else if (size == 5 && stride == 1) depthwise_rows(l, &stripe, 5, 1);
    else if (size == 5 && stride == 2) depthwise_rows(l, &stripe, 5, 2);
    else if (size == 7 && stride == 1) depthwise_rows(l, &stripe, 7, 1);
    else slide(l, &stripe, DEPTHWISE);
}
