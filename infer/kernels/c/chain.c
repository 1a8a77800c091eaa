/* The op "Chain": a line of layers, each of which reads the result of the one before, at any size of input.
 *
 * Its first input is the map, and its steps name the others. Its results are the last map and, if asked for, that
 * map's mean. A tensor of fewer than four axes lacks the width, then the height, then the images. */
#include <stdlib.h>

#include "layers.h"

typedef struct {
    Host host;
    int64_t count, rank, has_mean;
    Step steps[MAX_LAYERS];
    float settings[MAX_LAYERS][2]; /* each step's alpha and beta */
} Chain;

static OrtStatus *read_attributes(Chain *chain, const OrtKernelInfo *info) {
    const size_t fields = sizeof(Step) / sizeof(int64_t);
    size_t integers = MAX_LAYERS * fields, floats = MAX_LAYERS * 2;
    TRY(open_host(&chain->host, info));
    TRY(ort.KernelInfoGetAttributeArray_int64(info, "steps", (int64_t *)chain->steps, &integers));
    TRY(ort.KernelInfoGetAttributeArray_float(info, "settings", (float *)chain->settings, &floats));
    chain->count = floats / 2;
    if (!chain->count || integers != chain->count * fields)
        return ort.CreateStatus(STATUS_FAIL, "its steps are not valid");
    TRY(ort.KernelInfoGetAttribute_int64(info, "rank", &chain->rank));
    return ort.KernelInfoGetAttribute_int64(info, "mean", &chain->has_mean);
}

OrtStatus *create_chain(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *info, void **node) {
    Chain *chain = calloc(1, sizeof(Chain));
    if (!chain) return ort.CreateStatus(STATUS_FAIL, "out of memory");
    OrtStatus *status = read_attributes(chain, info);
    if (status) close_host(&chain->host), free(chain);
    else *node = chain;
    return status;
}

static OrtStatus *get_map(OrtKernelContext *context, long index, bool in_planes, Map *map) {
    Tensor x;
    TRY(get_input(context, index, &x));
    if (x.rank < 1 + in_planes || x.rank > 4) return ort.CreateStatus(STATUS_FAIL, "its input has the wrong rank");
    const int64_t *spatial = x.sizes + (in_planes ? 2 : 1);
    *map = (Map){x.data, x.rank > 1 ? x.sizes[0] : 1, x.rank > 2 ? spatial[0] : 1, x.rank > 3 ? spatial[1] : 1,
                 x.sizes[in_planes ? 1 : x.rank - 1]};
    return NULL;
}

static OrtStatus *get_weights(OrtKernelContext *context, long index, const float **data) {
    Tensor weights = {0};
    if (index) TRY(get_input(context, index, &weights));
    *data = weights.data;
    return NULL;
}

static OrtStatus *make_result(OrtKernelContext *context, long index, long rank, bool in_planes, Map *map) {
    int64_t sizes[] = {map->images, map->height, map->width, map->pitch};
    if ((rank < 4 && map->width != 1) || (rank < 3 && map->height != 1))
        return ort.CreateStatus(STATUS_FAIL, "its input is longer along an axis than the model declares");
    if (in_planes) sizes[1] = map->pitch, sizes[2] = map->height, sizes[3] = map->width;
    else sizes[rank - 1] = map->pitch;
    return get_output(context, index, sizes, rank, &map->data);
}

static OrtStatus *make_layer(const Chain *chain, OrtKernelContext *context, long index, Map in, Layer *l) {
    const Step *s = &chain->steps[index];
    *l = (Layer){*s, in, .epilogue = {s->activation, chain->settings[index][0], chain->settings[index][1]}};
    if (s->other) TRY(get_map(context, s->other, false, &l->other));
    TRY(get_weights(context, s->weights, &l->weights));
    TRY(get_weights(context, s->winograd, &l->winograd));
    TRY(get_weights(context, s->bias, &l->bias));
    TRY(get_weights(context, s->scale, &l->epilogue.scale));
    if (s->scale) l->epilogue.shift = l->epilogue.scale + s->out_pitch;
    return shape_layer(&chain->host, index, l);
}

/* A convolution does the plain sum that follows it, and a Relu after that, before it stores its result. */
static bool absorb_sum(Layer *before, const Layer *sum) {
    const bool is_plain = sum->step.kind == ADD && is_pixelwise(sum) && !sum->epilogue.scale;
    if (before->step.kind != DENSE || before->other.data || !is_plain || sum->epilogue.activation > RELU) return false;
    before->other = sum->other;
    before->epilogue.relu_after_sum = sum->epilogue.activation == RELU;
    return true;
}

/* Rows are summed apart and added here, in one order, whichever threads made them. */
static void average(const Map *map, const float *row_sums, float *mean) {
    typedef double wide __attribute__((vector_size(LANES * 8)));
    for (long image = 0; image < map->images; image++)
        for (long channel = 0; channel < map->pitch; channel += LANES) {
            wide sum = {0};
            for (long y = 0; y < map->height && map->width > 0; y++)
                sum += __builtin_convertvector(load(row_sums + (image * map->height + y) * map->pitch + channel), wide);
            store(mean + image * map->pitch + channel,
                  __builtin_convertvector(sum, vec) / (float)(map->height * map->width));
        }
}

OrtStatus *compute_chain(void *node, OrtKernelContext *context) {
    const Chain *chain = node;
    Layer layers[MAX_LAYERS];
    long count = 0;
    Map map;
    TRY(get_map(context, 0, chain->steps[0].kind == STEM || chain->steps[0].kind == FROM_PLANES, &map));
    for (long index = 0; index < chain->count; index++) {
        TRY(make_layer(chain, context, index, map, &layers[count]));
        map = layers[count].out;
        if (count == 0 || !absorb_sum(&layers[count - 1], &layers[count])) count++;
    }
    TRY(make_result(context, 0, chain->rank, layers[count - 1].step.kind == TO_PLANES, &map));
    layers[count - 1].out.data = map.data;

    Map mean = {NULL, map.images, 1, 1, map.pitch};
    float *row_sums = NULL;
    if (chain->has_mean) {
        TRY(make_result(context, 1, chain->rank, false, &mean));
        TRY(allocate(&chain->host, map.images * map.height * map.pitch, &row_sums));
    }
    OrtStatus *status = NULL;
    if (map.images * image_floats(&map) > 0) status = run_layers(&chain->host, context, layers, count, row_sums);
    if (chain->has_mean && !status) average(&map, row_sums, mean.data);
    release(&chain->host, row_sums);
    return status;
}
