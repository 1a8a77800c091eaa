/* Arithmetic in which a pixel depends on no other. */
#include <math.h>

#include "layers.h"

INLINE void activate_as(const Layer *l, const Stripe *stripe, const float *in, const int activation) {
    const Epilogue e = l->epilogue;
    const long pitch = l->out.pitch, floats = (stripe->end - stripe->y) * row_floats(&l->out);
    const long from = stripe->from, to = stripe->to;
    float *out = stripe->out;
    if (to - from == pitch && !e.scale) {
        for (long at = 0; at < floats; at += LANES)
            store(out + at, activated(load(in + at), activation, e.alpha, e.beta));
        return;
    }
    for (long pixel = 0; pixel < floats; pixel += pitch)
        for (long channel = from; channel < to; channel += LANES) {
            vec x = activated(load(in + pixel + channel), activation, e.alpha, e.beta);
            if (e.scale) x = multiply_add(x, load(e.scale + channel), load(e.shift + channel));
            store(out + pixel + channel, x);
        }
}

static void apply_epilogue(const Layer *l, const Stripe *stripe, const float *in) {
#define CASE(activation) \
    case activation: activate_as(l, stripe, in, activation); break;
    switch (l->epilogue.activation) {
        CASE(NO_ACTIVATION)
        CASE(RELU)
        CASE(CLIP)
        CASE(HARD_SWISH)
        CASE(LEAKY_RELU)
        CASE(HARD_SIGMOID)
        CASE(SIGMOID)
        CASE(SWISH)
        CASE(GELU)
        CASE(GELU_TANH)
    }
}

void activate(const Layer *l, const Stripe *stripe) { apply_epilogue(l, stripe, input_row(l, stripe, stripe->y)); }

/* Either operand may have one row or one column for all, and each pixel of the other may stand for several. */
INLINE void combine_as(const Layer *l, const Stripe *stripe, const int kind) {
    const long pitch = l->out.pitch, width = l->out.width, from = stripe->from, to = stripe->to;
    const long a_step = l->in.width == 1 ? 0 : pitch, b_step = l->other.width == 1 ? 0 : pitch;
    const long repeats = l->step.stride_w;
    float *out = stripe->out;
    for (long y = stripe->y; y < stripe->end; y++) {
        const float *a = input_row(l, stripe, l->in.height == 1 ? 0 : y), *b = stripe->other;
        if (l->other.height > 1) b += (l->step.stride_h == 1 ? y : y / l->step.stride_h) * row_floats(&l->other);
        for (long x = 0, used = 0; x < width; x++, a += a_step, out += pitch) {
            for (long channel = from; channel < to; channel += LANES) {
                const vec first = load(a + channel), second = load(b + channel);
                store(out + channel, kind == ADD ? first + second : first * second);
            }
            if (++used == repeats) used = 0, b += b_step;
        }
    }
}

void combine(const Layer *l, const Stripe *stripe) {
    if (l->step.kind == ADD) combine_as(l, stripe, ADD);
    else combine_as(l, stripe, MULTIPLY);
    if (l->epilogue.activation || l->epilogue.scale) apply_epilogue(l, stripe, stripe->out);
}

/* Layer normalisation over the channels. The variance is taken about the mean, in a second pass. */
void normalize(const Layer *l, const Stripe *stripe) {
    const Epilogue e = l->epilogue;
    const long count = l->step.channels, pitch = l->out.pitch, last = pitch - LANES;
    const float *in = input_row(l, stripe, stripe->y);
    float *out = stripe->out;
    for (long left = (stripe->end - stripe->y) * l->out.width; left > 0; left--, in += pitch, out += pitch) {
        vec sum = first_lanes(load(in + last), count - last, 0);
        for (long at = 0; at < last; at += LANES) sum += load(in + at);
        const float mean = sum_of_lanes(sum) / count;
        const vec tail = first_lanes(load(in + last) - mean, count - last, 0);
        vec squares = tail * tail;
        for (long at = 0; at < last; at += LANES) squares += (load(in + at) - mean) * (load(in + at) - mean);
        const float factor = 1 / sqrtf(sum_of_lanes(squares) / count + e.alpha);
        for (long at = 0; at < pitch; at += LANES)
            store(out + at, multiply_add((load(in + at) - mean) * factor, load(e.scale + at), load(e.shift + at)));
    }
}

/* Reads whole vectors, but writes only `count` floats. `to` may be `from`. */
void softmax_row(float *to, const float *from, long count) {
    const long last = (count - 1) / LANES * LANES;
    vec tail = first_lanes(load(from + last), count - last, -INFINITY), most[2] = {tail, tail};
    for (long at = 0; at < last; at += LANES) {
        const vec next = larger(most[0], load(from + at)); /* two in turn, so that neither is waited for */
        most[0] = most[1], most[1] = next;
    }
    const float largest = largest_lane(larger(most[0], most[1]));
    tail = exponential(tail - largest);
    vec sum = tail;
    for (long at = 0; at < last; at += LANES) {
        const vec power = exponential(load(from + at) - largest);
        store(to + at, power);
        sum += power;
    }
    const float factor = 1 / sum_of_lanes(sum);
    for (long at = 0; at < last; at += LANES) store(to + at, load(to + at) * factor);
    float rest[LANES];
    store(rest, tail * factor);
    copy_floats(to + last, rest, count - last);
}

void softmax(const Layer *l, const Stripe *stripe) {
    const float *in = input_row(l, stripe, stripe->y);
    for (long i = 0; i < (stripe->end - stripe->y) * l->out.width; i++) {
        float *out = stripe->out + i * l->out.pitch;
        if (l->out.pitch > l->step.channels) store(out + l->out.pitch - LANES, all(0));
        softmax_row(out, in + i * l->in.pitch, l->step.channels);
    }
}
