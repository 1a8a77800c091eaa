/* The layers that a chain is made of. They work on channels-last maps, a stripe of rows at a time.
 *
 * A pixel's channels are padded to whole vectors. The padding holds anything, and never reaches a real channel. */
#pragma once
#include "activations.h"
#include "host.h"

#define MAX_LAYERS 32

/* As Kind in steps.py, which says what each does. */
enum {
    DENSE,
    STEM,
    DEPTHWISE,
    MAX_POOL,
    MEAN_POOL,
    REPEAT,
    BILINEAR,
    FROM_PLANES,
    TO_PLANES,
    SELECT,
    SHUFFLE,
    NORMALIZE,
    SOFTMAX,
    ROUND,
    ACTIVATE,
    ADD,
    MULTIPLY,
    INSERT
};

/* As Step in steps.py, which says what each field means. The last five number inputs of the node, or are 0. */
typedef struct {
    int64_t kind, channels, filters, in_pitch, out_pitch;
    int64_t kernel_h, kernel_w, stride_h, stride_w, dilation_h, dilation_w, top, left, bottom, right;
    int64_t groups, source, target, option, activation;
    int64_t other, weights, winograd, bias, scale;
} Step;

enum { SAME_PADDING = 1 };                                             /* the option of a convolution */
enum { FLOATS, BYTE_QUADS, SHORT_PAIRS, BYTES, FORMATS };              /* the source of DENSE and ROUND: see Format */
enum { COUNT_PADDING = 1 };                                            /* of MEAN_POOL */
enum { ASYMMETRIC, ALIGN_CORNERS, HALF_PIXEL, HALF_PIXEL_UNLESS_ONE }; /* of BILINEAR */

/* `pitch` is the distance between pixels; for a map that is stored as planes, their number. */
typedef struct {
    float *data;
    long images, height, width, pitch;
} Map;

/* What a layer does to each result: the activation, then a scale and a shift per channel, if it has them. */
typedef struct {
    int activation;
    float alpha, beta;
    const float *scale, *shift;
    bool relu_after_sum; /* for a convolution that also does the ADD after it */
} Epilogue;

typedef struct Layer Layer;

/* A request for rows y to end of one image. `in` points at input row `in_y`, `out` at row y, `other` at row 0. */
typedef struct {
    const float *in, *other;
    float *out, *scratch;
    long in_y, y, end;
    long from, to; /* the channels to compute: all, unless threads share out those of a DENSE layer */
} Stripe;

typedef void Kernel(const Layer *, const Stripe *);

/* A step, with the sizes of one run. */
struct Layer {
    Step step;
    Map in, out, other;
    Epilogue epilogue;
    const float *weights, *winograd, *bias;
    Kernel *kernel;
    bool in_place; /* whether it overwrites the result of the layer before */
    long unit;     /* stripes start at multiples of this row */
    long stripe;   /* how many rows it is best to compute at a time */
    long scratch;  /* how many floats it needs, whatever the stripe */
    long weight_floats;
    double cycles; /* roughly, for one row */
};

typedef struct {
    long first, end;
} Rows;

INLINE long row_floats(const Map *map) { return map->width * map->pitch; }
INLINE long image_floats(const Map *map) { return map->height * row_floats(map); }
INLINE const float *input_row(const Layer *layer, const Stripe *stripe, long y) {
    return stripe->in + (y - stripe->in_y) * row_floats(&layer->in);
}

/* Finishes `pixels` x `vectors` results that start at `channel`. `addend`, if any, has pixels `pitch` apart. */
INLINE void finish(const Epilogue *e, vec *x, const int pixels, const int vectors, long channel, const float *addend,
                   long pitch) {
    const int count = pixels * vectors;
    switch (e->activation) {
    case RELU:
        UNROLLED(i, count) x[i] = activated(x[i], RELU, 0, 0);
        break;
    case CLIP:
        UNROLLED(i, count) x[i] = activated(x[i], CLIP, e->alpha, e->beta);
        break;
    case HARD_SWISH:
        UNROLLED(i, count) x[i] = activated(x[i], HARD_SWISH, e->alpha, e->beta);
        break;
    case LEAKY_RELU:
        UNROLLED(i, count) x[i] = activated(x[i], LEAKY_RELU, e->alpha, 0);
        break;
    }
    if (e->scale)
        UNROLLED(i, count) {
            const long at = channel + i % vectors * LANES;
            x[i] = multiply_add(x[i], load(e->scale + at), load(e->shift + at));
        }
    if (addend) {
        UNROLLED(i, count) x[i] += load(addend + i / vectors * pitch + i % vectors * LANES);
        if (e->relu_after_sum)
            UNROLLED(i, count) x[i] = activated(x[i], RELU, 0, 0);
    }
}

Kernel convolve, convolve_planes, convolve_by_winograd, depthwise, pool, repeat, bilinear, from_planes, to_planes;
Kernel select_channels, shuffle, insert, normalize, softmax, round_to_codes, activate, combine;

/* convolve.c and winograd.c */
void convolve_pixels(const Layer *, const Stripe *, long first, long count);
long convolution_scratch(const Layer *);
long winograd_scratch(const Layer *);
long winograd_stripe(const Layer *);
bool winograd_pays(const Layer *);

/* channels.c, resample.c and pixelwise.c */
void transpose(float *to, long to_step, const float *from, long from_step, long rows, long columns);
float bilinear_source(long option, long position, long in_size, long out_size);
void softmax_row(float *to, const float *from, long count);

/* shapes.c */
OrtStatus *shape_layer(const Host *, long index, Layer *);
bool is_pixelwise(const Layer *);
Rows rows_read(const Layer *, Rows made);
long most_rows_read(const Layer *, long made);

/* schedule.c. With `row_sums`, it also leaves there the sum of the pixels of each row of the result. */
OrtStatus *run_layers(const Host *, OrtKernelContext *, Layer *, long count, float *row_sums);
