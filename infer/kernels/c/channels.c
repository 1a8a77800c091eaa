/* Layers that move channels: between planes and pixels, and within a pixel. */
#include "layers.h"

static void transpose_8_by_8(float *to, long to_step, const float *from, long from_step) {
    __m256 rows[8], pairs[8];
    UNROLLED(i, 8) { /* the halves of rows i and i + 4, side by side */
        const float *upper = from + i % 4 * from_step + i / 4 * 4;
        rows[i] =
            _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(upper)), _mm_loadu_ps(upper + 4 * from_step), 1);
    }
    UNROLLED(i, 4) {
        pairs[2 * i] = _mm256_unpacklo_ps(rows[2 * i], rows[2 * i + 1]);
        pairs[2 * i + 1] = _mm256_unpackhi_ps(rows[2 * i], rows[2 * i + 1]);
    }
    UNROLLED(i, 4) {
        const __m256 a = pairs[i / 2 * 4 + i % 2], b = pairs[i / 2 * 4 + i % 2 + 2];
        _mm256_storeu_ps(to + 2 * i * to_step, _mm256_shuffle_ps(a, b, 0x44));
        _mm256_storeu_ps(to + (2 * i + 1) * to_step, _mm256_shuffle_ps(a, b, 0xEE));
    }
}

/* to[column][row] = from[row][column]. The last block along each axis overlaps the one before. */
void transpose(float *to, long to_step, const float *from, long from_step, long rows, long columns) {
    if (rows < 8 || columns < 8) {
        const bool is_tall = rows > columns;
        for (long outer = 0; outer < MIN(rows, columns); outer++) {
            if (is_tall)
                for (long row = 0; row < rows; row++) to[outer * to_step + row] = from[row * from_step + outer];
            else
                for (long column = 0; column < columns; column++)
                    to[column * to_step + outer] = from[outer * from_step + column];
        }
        return;
    }
    for (long i = 0; i < rows; i += 8)
        for (long j = 0; j < columns; j += 8) {
            const long row = MIN(i, rows - 8), column = MIN(j, columns - 8);
            transpose_8_by_8(to + column * to_step + row, to_step, from + row * from_step + column, from_step);
        }
}

static long pixel_count(const Layer *l, const Stripe *stripe) { return (stripe->end - stripe->y) * l->out.width; }

/* Stray bytes there could be subnormal numbers, on which some processors are very slow. */
static void clear_padding(const Layer *l, const Stripe *stripe) {
    const long pitch = l->out.pitch, pixels = pixel_count(l, stripe);
    if (pitch > l->step.filters)
        for (long i = 1; i <= pixels; i++) store(stripe->out + i * pitch - LANES, all(0));
}

void from_planes(const Layer *l, const Stripe *stripe) {
    clear_padding(l, stripe);
    const float *in = stripe->in + stripe->y * l->in.width;
    transpose(stripe->out, l->out.pitch, in, l->in.height * l->in.width, l->step.channels, pixel_count(l, stripe));
}

/* Here `out` points at row y of the first plane. With a stride, each pixel's channels fill a square of that side. */
void to_planes(const Layer *l, const Stripe *stripe) {
    const long planes = l->out.pitch, plane = l->out.height * l->out.width, side = l->step.stride_h,
               pitch = l->in.pitch;
    if (side == 1) {
        transpose(stripe->out, plane, input_row(l, stripe, stripe->y), pitch, pixel_count(l, stripe), planes);
        return;
    }
    for (long y = stripe->y; y < stripe->end; y++)
        for (long channel = 0; channel < planes; channel++) {
            const float *in = input_row(l, stripe, y / side) + y % side * side * planes + channel;
            float *out = stripe->out + channel * plane + (y - stripe->y) * l->out.width;
            for (long x = 0; x < l->in.width; x++, in += pitch, out += side) {
                if (planes == 1) copy_floats(out, in, side);
                else
                    for (long j = 0; j < side; j++) out[j] = in[j * planes];
            }
        }
}

static void copy_channels(float *to, long to_pitch, const float *from, long from_pitch, long pixels, long channels) {
    for (long i = 0; i < pixels; i++) copy_floats(to + i * to_pitch, from + i * from_pitch, channels);
}

void select_channels(const Layer *l, const Stripe *stripe) {
    const Step *s = &l->step;
    clear_padding(l, stripe);
    copy_channels(stripe->out + s->target, l->out.pitch, input_row(l, stripe, stripe->y) + s->source, l->in.pitch,
                  pixel_count(l, stripe), s->channels);
}

void insert(const Layer *l, const Stripe *stripe) {
    const long pixels = pixel_count(l, stripe);
    if (!l->in_place) memcpy(stripe->out, input_row(l, stripe, stripe->y), pixels * l->out.pitch * sizeof(float));
    copy_channels(stripe->out + l->step.target, l->out.pitch, stripe->other + stripe->y * row_floats(&l->other),
                  l->other.pitch, pixels, l->step.channels);
}

/* Deals the channels of `groups` groups out in turn. */
void shuffle(const Layer *l, const Stripe *stripe) {
    const long groups = l->step.groups, each = l->step.channels / groups, pitch = l->out.pitch;
    const float *in = input_row(l, stripe, stripe->y);
    float *out = stripe->out;
    clear_padding(l, stripe);
    for (long left = pixel_count(l, stripe); left > 0; left--, in += pitch, out += pitch) {
        if (groups != 2 || each < 4) {
            transpose(out, groups, in, each, groups, each);
            continue;
        }
        for (long i = 0; i < each; i += 4) {
            const long at = MIN(i, each - 4);
            const __m128 first = _mm_loadu_ps(in + at), second = _mm_loadu_ps(in + each + at);
            _mm_storeu_ps(out + 2 * at, _mm_unpacklo_ps(first, second));
            _mm_storeu_ps(out + 2 * at + 4, _mm_unpackhi_ps(first, second));
        }
    }
}
