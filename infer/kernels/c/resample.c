/* Layers that change the size of a map without a window. */
#include "layers.h"

/* Each pixel becomes a block of pixels, which are all the same or, with a `source`, take that many channels each.
 * Then the borders are cropped. */
void repeat(const Layer *l, const Stripe *stripe) {
    const Step s = l->step;
    const long pitch = l->out.pitch, count = s.source ? s.source : pitch;
    float *out = stripe->out;
    for (long y = stripe->y + s.top; y < stripe->end + s.top; y++) {
        const float *in = input_row(l, stripe, y / s.stride_h) + s.left / s.stride_w * l->in.pitch;
        const long line = y % s.stride_h * s.stride_w * s.source;
        for (long x = 0, within = s.left % s.stride_w; x < l->out.width; x++, out += pitch) {
            if (count < pitch) store(out + pitch - LANES, all(0));
            copy_floats(out, in + line + within * s.source, count);
            if (++within == s.stride_w) within = 0, in += l->in.pitch;
        }
    }
}

/* Where in the input a position of the result lies, with the rounding of ONNX Runtime's Resize. */
float bilinear_source(long option, long position, long in_size, long out_size) {
    const float scale = (float)out_size / in_size;
    float source = (position + 0.5f) / scale - 0.5f;
    if (option == ASYMMETRIC) source = position / scale;
    if (option == ALIGN_CORNERS && out_size > 1) source = (float)position * (in_size - 1) / (out_size - 1);
    if (out_size == 1 && (option == ALIGN_CORNERS || option == HALF_PIXEL_UNLESS_ONE)) source = 0;
    return MAX(0, MIN(source, in_size - 1));
}

/* The scratch holds each column's source, and a row that is already mixed from two. */
void bilinear(const Layer *l, const Stripe *stripe) {
    const Map in = l->in;
    const long pitch = in.pitch, width = l->out.width;
    float *mixed = stripe->scratch, *sources = mixed + row_floats(&in), *out = stripe->out;
    if (in.height == l->out.height && in.width == width) {
        memcpy(out, input_row(l, stripe, stripe->y), (stripe->end - stripe->y) * row_floats(&in) * sizeof(float));
        return;
    }
    for (long x = 0; x < width; x++) sources[x] = bilinear_source(l->step.option, x, in.width, width);
    for (long y = stripe->y; y < stripe->end; y++) {
        const float source = bilinear_source(l->step.option, y, in.height, l->out.height);
        const long top = MIN((long)source, in.height - 1);
        const float *upper = input_row(l, stripe, top), *lower = input_row(l, stripe, MIN(top + 1, in.height - 1));
        const float down = source - top;
        for (long at = 0; at < row_floats(&in); at += LANES)
            store(mixed + at, multiply_add(load(lower + at), all(down), load(upper + at) * (1 - down)));
        for (long x = 0; x < width; x++, out += pitch) {
            const long left = MIN((long)sources[x], in.width - 1);
            const float *a = mixed + left * pitch, *b = mixed + MIN(left + 1, in.width - 1) * pitch;
            const float across = sources[x] - left;
            for (long at = 0; at < pitch; at += LANES)
                store(out + at, multiply_add(load(b + at), all(across), load(a + at) * (1 - across)));
        }
    }
}
