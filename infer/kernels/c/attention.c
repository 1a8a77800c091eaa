/* The op "Attend": softmax(scale * q k^T + mask) v, for each image and head.
 *
 * It reads q, k and v where they lie, through any transposes, and gives [images, queries, heads, width]. Images and
 * heads broadcast, as in MatMul, and the mask broadcasts with the scores. */
#include <stdlib.h>

#include "product.h"

#define BLOCK 48 /* queries at a time */

enum { IMAGES, HEADS, ROWS, WIDTH };

/* As attention.py writes it: which axes of the input those four are, and an index along one more, unless that is -1. */
typedef struct {
    int64_t axes[4], picked_axis, index;
} Route;

typedef struct {
    Host host;
    Route routes[3];
    float scale;
    int64_t has_mask;
} Attention;

/* A step is 0 along an axis of size 1. */
typedef struct {
    const float *data;
    long sizes[4], steps[4];
} Operand;

typedef struct {
    Operand q, k, v, mask;
    float scale, *out, *workspace;
    long images, heads, queries, keys, depth, width;
    long parts, floats_per_worker, next_job; /* a job is one part of the queries of one head */
} Work;

static OrtStatus *read_attributes(Attention *node, const OrtKernelInfo *info) {
    size_t integers = 3 * sizeof(Route) / sizeof(int64_t), floats = 1;
    TRY(open_host(&node->host, info));
    TRY(ort.KernelInfoGetAttributeArray_int64(info, "routes", (int64_t *)node->routes, &integers));
    TRY(ort.KernelInfoGetAttributeArray_float(info, "settings", &node->scale, &floats));
    return ort.KernelInfoGetAttribute_int64(info, "mask", &node->has_mask);
}

OrtStatus *create_attention(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *info, void **node) {
    Attention *made = calloc(1, sizeof(Attention));
    if (!made) return ort.CreateStatus(STATUS_FAIL, "out of memory");
    OrtStatus *status = read_attributes(made, info);
    if (status) close_host(&made->host), free(made);
    else *node = made;
    return status;
}

/* Without a route, the input's axes are the last of the four. */
static OrtStatus *get_operand(const Host *host, OrtKernelContext *context, long index, const Route *route, Operand *x) {
    Tensor tensor;
    TRY(get_input(context, index, &tensor));
    const long rank = tensor.rank;
    if (route ? rank != 4 + (route->picked_axis >= 0) : rank > 4)
        return failure(host, 0, "an input has the wrong rank");
    long steps[5], step = 1;
    for (long axis = rank - 1; axis >= 0; axis--) steps[axis] = step, step = times(step, MAX(tensor.sizes[axis], 1));
    if (step >= TOO_LARGE) return failure(host, 0, "a size is too large");
    x->data = tensor.data;
    for (long i = 0; i < 4; i++) {
        const long axis = route ? route->axes[i] : i + rank - 4;
        x->sizes[i] = axis < 0 ? 1 : tensor.sizes[axis];
        x->steps[i] = x->sizes[i] == 1 ? 0 : steps[axis];
    }
    if (!route || route->picked_axis < 0) return NULL;
    if (route->index >= tensor.sizes[route->picked_axis])
        return failure(host, 0, "index %ld is out of range", (long)route->index);
    if (x->data) x->data += route->index * steps[route->picked_axis];
    return NULL;
}

static OrtStatus *broadcast(const Host *host, long *size, long other) {
    if (*size != other && *size != 1 && other != 1)
        return failure(host, 0, "sizes %ld and %ld do not broadcast", MIN(*size, other), MAX(*size, other));
    if (*size == 1) *size = other;
    return NULL;
}

static OrtStatus *find_sizes(const Host *host, Work *w) {
    const Operand *all_four[] = {&w->q, &w->k, &w->v, &w->mask};
    w->images = w->heads = 1;
    for (int i = 0; i < 4; i++) {
        TRY(broadcast(host, &w->images, all_four[i]->sizes[IMAGES]));
        TRY(broadcast(host, &w->heads, all_four[i]->sizes[HEADS]));
    }
    w->queries = w->q.sizes[ROWS], w->keys = w->k.sizes[ROWS], w->depth = w->q.sizes[WIDTH],
    w->width = w->v.sizes[WIDTH];
    TRY(broadcast(host, &w->queries, w->mask.sizes[ROWS]));
    TRY(broadcast(host, &w->keys, w->mask.sizes[WIDTH]));
    if (w->depth != w->k.sizes[WIDTH] || w->depth == 0)
        return failure(host, 0, "queries of width %ld do not fit keys of width %ld", w->depth, w->k.sizes[WIDTH]);
    if (w->keys != w->v.sizes[ROWS])
        return failure(host, 0, "there are %ld keys, but %ld values", w->keys, w->v.sizes[ROWS]);
    return MAX(w->keys, MAX(w->depth, w->width)) < 1L << 28 ? NULL : failure(host, 0, "a size is too large");
}

static const float *head_of(const Operand *x, long image, long head) {
    return x->data + image * x->steps[IMAGES] + head * x->steps[HEADS];
}

static void pack_keys(const Work *w, const float *keys, float *packed) {
    const long columns = round_up(w->keys, LANES), step = w->k.steps[ROWS];
    for (long panel = 0; panel < panel_count(columns); panel++) {
        const long start = panel_start(columns, panel), count = panel_start(columns, panel + 1) - start;
        float *to = packed + start * w->depth;
        if (start + count > w->keys) memset(to, 0, count * w->depth * sizeof(float));
        transpose(to, count, keys + start * step, step, MIN(count, w->keys - start), w->depth);
    }
}

static void pack_values(const Work *w, const float *values, float *packed) {
    const long columns = round_up(w->width, LANES);
    for (long panel = 0; panel < panel_count(columns); panel++) {
        const long start = panel_start(columns, panel), count = panel_start(columns, panel + 1) - start;
        float *to = packed + start * w->keys;
        for (long key = 0; key < w->keys; key++, to += count) {
            if (start + count > w->width) store(to + count - LANES, all(0));
            copy_floats(to, values + key * w->v.steps[ROWS] + start, MIN(count, w->width - start));
        }
    }
}

/* Turns one query's products into its weights. */
static void weigh(const Work *w, float *scores, const float *mask) {
    const long keys = w->keys, whole = w->mask.steps[WIDTH] ? keys / LANES * LANES : 0;
    const float scale = w->scale;
    if (!mask) {
        for (long at = 0; at < keys; at += LANES) store(scores + at, load(scores + at) * scale);
    } else {
        for (long at = 0; at < whole; at += LANES) store(scores + at, load(scores + at) * scale + load(mask + at));
        for (long at = whole; at < keys; at++) scores[at] = scores[at] * scale + mask[at * w->mask.steps[WIDTH]];
    }
    softmax_row(scores, scores, keys);
}

static void work(void *shared, size_t number) {
    Work *w = shared;
    const long score_pitch = round_up(w->keys, LANES), out_pitch = round_up(w->width, LANES);
    float *workspace = w->workspace + number * w->floats_per_worker;
    float *keys = take_part(&workspace, score_pitch * w->depth), *values = take_part(&workspace, w->keys * out_pitch);
    float *scores = take_part(&workspace, BLOCK * score_pitch), *mixed = take_part(&workspace, BLOCK * out_pitch);
    const float *queries[BLOCK], *weights[BLOCK];
    for (long i = 0; i < BLOCK; i++) weights[i] = scores + i * score_pitch;
    Product scoring = {queries,           .segments = 1, .length = w->depth,  .weights = keys, .columns = score_pitch,
                       .to = score_pitch, .out = scores, .pitch = score_pitch};
    Product mixing = {weights,         .segments = 1, .length = w->keys, .weights = values, .columns = out_pitch,
                      .to = out_pitch, .out = mixed,  .pitch = out_pitch};
    for (long job; (job = __atomic_fetch_add(&w->next_job, 1, __ATOMIC_RELAXED)) < w->images * w->heads * w->parts;) {
        const long part = job % w->parts, head = job / w->parts % w->heads, image = job / w->parts / w->heads;
        const long each = divide_up(w->queries, w->parts), end = MIN(w->queries, each * (part + 1));
        pack_keys(w, head_of(&w->k, image, head), keys);
        pack_values(w, head_of(&w->v, image, head), values);
        for (long first = each * part, count; first < end; first += count) {
            scoring.rows = mixing.rows = count = divide_up(end - first, divide_up(end - first, BLOCK));
            for (long i = 0; i < count; i++) queries[i] = head_of(&w->q, image, head) + (first + i) * w->q.steps[ROWS];
            multiply(&scoring);
            for (long i = 0; i < count; i++) {
                const float *mask =
                    w->mask.data ? head_of(&w->mask, image, head) + (first + i) * w->mask.steps[ROWS] : NULL;
                weigh(w, scores + i * score_pitch, mask);
            }
            multiply(&mixing);
            for (long i = 0; i < count; i++)
                copy_floats(w->out + ((image * w->queries + first + i) * w->heads + head) * w->width,
                            mixed + i * out_pitch, w->width);
        }
    }
}

OrtStatus *compute_attention(void *node, OrtKernelContext *context) {
    const Attention *attention = node;
    const Host *host = &attention->host;
    Work w = {.mask.sizes = {1, 1, 1, 1}, .scale = attention->scale};
    TRY(get_operand(host, context, 0, &attention->routes[0], &w.q));
    TRY(get_operand(host, context, 1, &attention->routes[1], &w.k));
    TRY(get_operand(host, context, 2, &attention->routes[2], &w.v));
    if (attention->has_mask) TRY(get_operand(host, context, 3, NULL, &w.mask));
    TRY(find_sizes(host, &w));
    const long heads = times(w.images, w.heads), floats = times(times(heads, w.queries), w.width);
    if (floats >= TOO_LARGE) return failure(host, 0, "a size is too large");
    TRY(get_output(context, 0, (int64_t[]){w.images, w.queries, w.heads, w.width}, 4, &w.out));
    if (floats == 0) return NULL;
    if (w.keys == 0) {
        memset(w.out, 0, floats * sizeof(float));
        return NULL;
    }

    const long keys = round_up(w.keys, LANES), width = round_up(w.width, LANES);
    const long workers =
        workers_for(host, (double)heads * (w.queries + 8) * keys * (w.depth + width + 32) / (2 * LANES));
    w.parts = heads % workers == 0 ? 1 : MIN(divide_up(4 * workers, heads), divide_up(w.queries, BLOCK));
    w.floats_per_worker = part_size(times(keys, w.depth)) + part_size(times(w.keys, width)) + part_size(BLOCK * keys) +
                          part_size(BLOCK * width);
    TRY(allocate(host, times(workers, w.floats_per_worker), &w.workspace));
    OrtStatus *status = in_parallel(context, workers, work, &w);
    release(host, w.workspace);
    return status;
}
