/* What follows from the sizes of a layer's input: those of its result, its kernel, its cost, and the rows it reads. */
#include "layers.h"

#define MAX_SIDE (1L << 31)
#define STRIPE_PIXELS 192

static Kernel *const KERNELS[] = {
    [DENSE] = convolve,      [STEM] = convolve_planes,   [DEPTHWISE] = depthwise, [MAX_POOL] = pool,
    [MEAN_POOL] = pool,      [REPEAT] = repeat,          [BILINEAR] = bilinear,   [FROM_PLANES] = from_planes,
    [TO_PLANES] = to_planes, [SELECT] = select_channels, [SHUFFLE] = shuffle,     [NORMALIZE] = normalize,
    [SOFTMAX] = softmax,     [ROUND] = round_to_codes,   [ACTIVATE] = activate,   [ADD] = combine,
    [MULTIPLY] = combine,    [INSERT] = insert};

static bool has_window(const Step *s) { return s->kind <= MEAN_POOL; }
static bool is_combination(const Step *s) { return s->kind == ADD || s->kind == MULTIPLY; }
static bool same_sizes(const Map *a, const Map *b) {
    return a->images == b->images && a->height == b->height && a->width == b->width;
}

/* Whether all pixels of all images can be taken for one list. */
bool is_pixelwise(const Layer *l) {
    const Step *s = &l->step;
    if (s->kind == DENSE)
        return s->kernel_h * s->kernel_w * s->stride_h * s->stride_w == 1 && !(s->top | s->left | s->bottom | s->right);
    if (is_combination(s)) return same_sizes(&l->in, &l->out) && same_sizes(&l->other, &l->out);
    return s->kind >= SELECT;
}

static void pad_to_same(long size, long kernel, long stride, int64_t *before, int64_t *after) {
    const long total = MAX(0, (divide_up(size, stride) - 1) * stride + kernel - size);
    *before = total / 2, *after = total - total / 2;
}

/* Division truncates, as in Paddle, so that a pool less than a stride too large still gives one result. */
static OrtStatus *slide_window(const Host *host, long index, Layer *l) {
    Step *s = &l->step;
    const bool is_pool = s->kind == MAX_POOL || s->kind == MEAN_POOL;
    if (is_pixelwise(l)) return NULL;
    if (!is_pool && s->option == SAME_PADDING) {
        pad_to_same(l->in.height, s->kernel_h, s->stride_h, &s->top, &s->bottom);
        pad_to_same(l->in.width, s->kernel_w, s->stride_w, &s->left, &s->right);
    }
    const long spare_h = l->in.height + s->top + s->bottom - (s->kernel_h - 1) * s->dilation_h - 1;
    const long spare_w = l->in.width + s->left + s->right - (s->kernel_w - 1) * s->dilation_w - 1;
    l->out.height = spare_h / s->stride_h + 1, l->out.width = spare_w / s->stride_w + 1;
    const bool fits = is_pool ? l->out.height >= 0 && l->out.width >= 0 : spare_h >= 0 && spare_w >= 0;
    if (fits && l->in.height > 0 && l->in.width > 0) return NULL;
    return failure(host, index, "its input of %ld by %ld is too small for its window", l->in.height, l->in.width);
}

static OrtStatus *join_sizes(const Host *host, long index, Layer *l) {
    const Step *s = &l->step;
    long *sizes[] = {&l->out.images, &l->out.height, &l->out.width};
    const long others[] = {l->other.images, l->other.height * s->stride_h, l->other.width * s->stride_w};
    if (l->other.pitch != round_up(s->channels, LANES)) return failure(host, index, "its inputs' channels differ");
    for (int axis = 0; axis < 3; axis++) {
        const long own = *sizes[axis], other = others[axis];
        if (own == other) continue;
        if (s->kind == INSERT) return failure(host, index, "sizes %ld and %ld cannot be concatenated", own, other);
        if (own != 1 && other != 1)
            return failure(host, index, "sizes %ld and %ld do not broadcast", MIN(own, other), MAX(own, other));
        if (own == 1) *sizes[axis] = other;
    }
    return NULL;
}

/* `other` holds the four sizes of the result, channels first. Without it, the strides are the factors. */
static OrtStatus *resize(const Host *host, long index, Layer *l) {
    l->out.height *= l->step.stride_h, l->out.width *= l->step.stride_w;
    if (!l->step.other) return NULL;
    const float *sizes = l->other.data;
    if (l->other.images * image_floats(&l->other) != 4 || sizes[0] != l->in.images || sizes[1] != l->step.channels)
        return failure(host, index, "it can resize only the height and the width");
    if (!(sizes[2] >= 0 && sizes[2] < 1 << 24 && sizes[3] >= 0 && sizes[3] < 1 << 24))
        return failure(host, index, "%.0f by %.0f is not a size that it can resize to", sizes[2], sizes[3]);
    l->out.height = sizes[2], l->out.width = sizes[3], l->other = (Map){0};
    if (l->out.height * l->out.width > 0 && l->in.height * l->in.width == 0)
        return failure(host, index, "its input is empty");
    return NULL;
}

static void choose_kernel(Layer *l) {
    const Step *s = &l->step;
    const long taps = s->kernel_h * s->kernel_w, floats = row_floats(&l->out);
    l->kernel = KERNELS[s->kind];
    l->unit = 1;
    l->stripe = MAX(1, (STRIPE_PIXELS + l->out.width / 2) / l->out.width);
    l->cycles = (double)floats / LANES * (has_window(s) ? 1 + 0.7 * taps : 2);
    if (s->kind == BILINEAR) l->scratch = row_floats(&l->in) + l->out.width;
    if (s->kind != DENSE && s->kind != STEM) return;
    l->scratch = convolution_scratch(l);
    l->weight_floats = taps * s->channels / s->groups * l->out.pitch;
    l->cycles = (double)l->weight_floats * l->out.width / (2 * LANES) + floats / LANES;
    if (s->source) l->weight_floats /= s->source == SHORT_PAIRS ? 2 : 4, l->cycles /= s->source == BYTES ? 1 : 2;
    if (l->winograd && winograd_pays(l)) {
        l->kernel = convolve_by_winograd;
        l->unit = 4, l->stripe = winograd_stripe(l), l->scratch = winograd_scratch(l);
        l->weight_floats *= 4, l->cycles *= 0.4;
    }
}

static bool is_too_large(const Map *map) {
    const long floats = times(times(MAX(map->images, 1), MAX(map->height, 1)), times(MAX(map->width, 1), map->pitch));
    return floats >= TOO_LARGE || map->width >= MAX_SIDE;
}

/* Fills in a layer whose step, `in`, `other` and weights are set. Past these checks, no size can overflow. */
OrtStatus *shape_layer(const Host *host, long index, Layer *l) {
    const Step *s = &l->step;
    if (is_too_large(&l->in) || is_too_large(&l->other)) return failure(host, index, "a size is too large");
    if (l->in.pitch != s->in_pitch)
        return failure(host, index, "its input has %ld channels, but it takes %ld", l->in.pitch, (long)s->in_pitch);
    l->out = (Map){NULL, l->in.images, l->in.height, l->in.width, s->out_pitch};
    if (has_window(s)) TRY(slide_window(host, index, l));
    if (is_combination(s) || s->kind == INSERT) TRY(join_sizes(host, index, l));
    if (s->kind == BILINEAR) TRY(resize(host, index, l));
    if (s->kind == REPEAT || s->kind == TO_PLANES) {
        l->out.height = MAX(0, l->in.height * s->stride_h - s->top - s->bottom);
        l->out.width = MAX(0, l->in.width * s->stride_w - s->left - s->right);
    }
    if (is_too_large(&l->out)) return failure(host, index, "a size is too large");
    l->in_place = index > 0 && s->kind >= ACTIVATE && same_sizes(&l->in, &l->out);
    if (image_floats(&l->out) > 0) choose_kernel(l);
    return NULL;
}

Rows rows_read(const Layer *l, Rows made) {
    const Step *s = &l->step;
    const long last = made.end - 1, height = l->in.height;
    Rows read = made;
    if (has_window(s)) {
        read.first = made.first * s->stride_h - s->top;
        read.end = last * s->stride_h - s->top + (s->kernel_h - 1) * s->dilation_h + 1;
    } else if (s->kind == REPEAT || s->kind == TO_PLANES) {
        read = (Rows){(made.first + s->top) / s->stride_h, (last + s->top) / s->stride_h + 1};
    } else if (s->kind == BILINEAR && height * l->in.width > 0) {
        read.first = MIN(height - 1, (long)bilinear_source(s->option, made.first, height, l->out.height));
        read.end = (long)bilinear_source(s->option, last, height, l->out.height) + 2;
        if (height == l->out.height) read = (Rows){MIN(read.first, made.first), MAX(read.end, made.end)};
    } else if (height == 1) {
        read = (Rows){0, 1};
    }
    return (Rows){MAX(0, MIN(read.first, height)), MAX(0, MIN(read.end, height))};
}

/* A bound on what rows_read gives for any `made` rows. */
long most_rows_read(const Layer *l, long made) {
    const Step *s = &l->step;
    if (has_window(s)) return MIN(l->in.height, (made - 1) * s->stride_h + (s->kernel_h - 1) * s->dilation_h + 1);
    if (s->kind == REPEAT || s->kind == TO_PLANES) return made / s->stride_h + 2;
    return s->kind == BILINEAR ? l->in.height : made;
}
