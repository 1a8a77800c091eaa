/* Runs a line of layers so that the maps between them stay in the cache, on as many threads as pays.
 *
 * A stage is a layer with the in-place layers that follow it. The line is cut into runs of stages; only a run's last
 * map is stored whole. Each worker takes a band of that map's rows, and asks the stage before for just the rows that
 * the next stripe reads. Rows that two bands both read are computed twice. */
#include "product.h"

#define RUN_WEIGHTS 150000 /* floats: a run's weights are used again for each stripe, so they must stay in the cache \
                            */

typedef struct {
    Layer *layer, *end; /* the leading layer, and the one after its last follower */
    long capacity;      /* the rows of its buffer */
} Stage;

typedef struct {
    Stage *stages;
    long count;
    float *row_sums, *workspace;
    long scratch, floats_per_worker;
    long workers, bands, parts; /* a job is one band of rows in one part of the channels */
    long next_job;
} Run;

/* A worker's view of one stage's result: `data` holds the rows from `first` to `done`. */
typedef struct {
    float *data;
    long first, done, end, keep; /* `end` is that of the band; rows before `keep` are no longer needed */
} Buffer;

typedef struct {
    const Run *run;
    Buffer buffers[MAX_LAYERS];
    float *scratch;
    long image, from, to;
} Worker;

static float *image_of(const Map *map, long image) {
    return map->data && map->images > 1 ? map->data + image * image_floats(map) : map->data;
}

static Rows in_whole_units(const Layer *l, Rows rows) {
    return (Rows){rows.first / l->unit * l->unit, MIN(round_up(rows.end, l->unit), l->out.height)};
}

static void add_up_rows(const Layer *l, const Stripe *stripe, float *sums) {
    const long pitch = l->out.pitch, width = l->out.width;
    for (long y = 0; y < stripe->end - stripe->y; y++)
        for (long channel = stripe->from; channel < stripe->to; channel += LANES) {
            const float *pixel = stripe->out + y * width * pitch + channel;
            vec parts[4] = {all(0), all(0), all(0), all(0)};
            long x = 0;
            for (; x + 4 <= width; x += 4)
                UNROLLED(i, 4) parts[i] += load(pixel + (x + i) * pitch);
            for (; x < width; x++) parts[0] += load(pixel + x * pitch);
            store(sums + y * pitch + channel, (parts[0] + parts[1]) + (parts[2] + parts[3]));
        }
}

/* Moves the rows that are still needed to the front: when it must, or when that is cheap and saves cache. */
static void make_room(const Stage *stage, Buffer *b, long end) {
    const long keep = MIN(b->keep, b->done), line = row_floats(&stage->layer->out);
    if (keep <= b->first || (end - b->first <= stage->capacity && 4 * (b->done - keep) > b->done - b->first)) return;
    memmove(b->data, b->data + (keep - b->first) * line, (b->done - keep) * line * sizeof(float));
    b->first = keep;
}

/* What is asked for, if that is near the best stripe; never more than two of those. */
static long rows_to_make(const Layer *l, long asked) {
    if (2 * asked <= l->stripe) return l->stripe;
    return round_up(divide_up(asked, MAX(1, (asked + l->stripe / 2) / l->stripe)), l->unit);
}

static void produce(Worker *w, long index, long until) {
    const Stage *stage = &w->run->stages[index];
    const Layer *l = stage->layer;
    const bool is_last = index == w->run->count - 1;
    Buffer *b = &w->buffers[index];
    while (b->done < until) {
        const long y = b->done, end = MIN(y + rows_to_make(l, until - y), b->end);
        Stripe stripe = {.y = y, .end = end, .scratch = w->scratch, .to = l->out.pitch};
        if (is_last) stripe.from = w->from, stripe.to = w->to;
        if (index == 0) {
            stripe.in = image_of(&l->in, w->image);
        } else {
            const Rows read = rows_read(l, (Rows){y, end});
            b[-1].keep = read.first;
            produce(w, index - 1, read.end);
            stripe.in = b[-1].data, stripe.in_y = b[-1].first;
        }
        if (!is_last) make_room(stage, b, end);
        stripe.out = b->data + (y - b->first) * (l->step.kind == TO_PLANES ? l->out.width : row_floats(&l->out));
        for (const Layer *each = l; each < stage->end; each++) {
            stripe.other = image_of(&each->other, w->image);
            each->kernel(each, &stripe);
            stripe.in = stripe.out, stripe.in_y = y;
        }
        if (is_last && w->run->row_sums)
            add_up_rows(l, &stripe, w->run->row_sums + (w->image * l->out.height + y) * l->out.pitch);
        b->done = end;
    }
}

static void compute_band(Worker *w, Rows band) {
    const long last = w->run->count - 1;
    Rows rows = band;
    for (long index = last; index >= 0; index--) {
        const Layer *l = w->run->stages[index].layer;
        Buffer *b = &w->buffers[index];
        rows = in_whole_units(l, rows);
        b->first = b->done = b->keep = rows.first, b->end = rows.end;
        rows = rows_read(l, rows);
    }
    w->buffers[last].data = image_of(&w->run->stages[last].end[-1].out, w->image);
    w->buffers[last].first = 0;
    produce(w, last, band.end);
}

static long units_per_image(const Layer *l) { return divide_up(l->out.height, l->unit); }

static void work(void *shared, size_t number) {
    Run *run = shared;
    const Layer *last = run->stages[run->count - 1].layer;
    float *workspace = run->workspace + number * run->floats_per_worker;
    Worker w = {run, .scratch = take_part(&workspace, run->scratch), .to = last->out.pitch};
    for (long i = 0; i < run->count - 1; i++)
        w.buffers[i].data = take_part(&workspace, run->stages[i].capacity * row_floats(&run->stages[i].layer->out));
    const long per_image = units_per_image(last), units = last->out.images * per_image;
    for (long job; (job = __atomic_fetch_add(&run->next_job, 1, __ATOMIC_RELAXED)) < run->bands * run->parts;) {
        const long band = job / run->parts, part = job % run->parts, end = units * (band + 1) / run->bands;
        if (run->parts > 1) {
            const long panels = panel_count(last->out.pitch);
            w.from = panel_start(last->out.pitch, panels * part / run->parts);
            w.to = panel_start(last->out.pitch, panels * (part + 1) / run->parts);
        }
        for (long unit = units * band / run->bands; unit < end; unit = (w.image + 1) * per_image) {
            w.image = unit / per_image;
            const long stop = MIN(end - w.image * per_image, per_image) * last->unit;
            compute_band(&w, (Rows){unit % per_image * last->unit, MIN(stop, last->out.height)});
        }
    }
}

static double row_cycles(const Stage *stage) {
    double cycles = 0;
    for (const Layer *l = stage->layer; l < stage->end; l++) cycles += l->cycles;
    return cycles;
}

static double total_cycles(const Stage *stages, long count) {
    double cycles = 0;
    for (long i = 0; i < count; i++) {
        const Layer *l = stages[i].layer;
        cycles += row_cycles(&stages[i]) * l->out.images * l->out.height + l->weight_floats / 4;
    }
    return cycles;
}

static bool can_share_channels(const Stage *stages, long count) {
    return count == 1 && stages->layer->step.kind == DENSE && stages->layer->step.groups == 1;
}

/* How long the busiest worker takes over these stages as one run, with the rows that it computes twice. */
static double elapsed_cycles(const Host *host, const Stage *stages, long count) {
    const Layer *last = stages[count - 1].layer;
    const double total = total_cycles(stages, count);
    const long workers = workers_for(host, total), per_image = units_per_image(last);
    if (last->out.images % workers == 0) return total / workers;
    const long units = divide_up(last->out.images * per_image, workers), rest = units % per_image * last->unit;
    double cycles = total / last->out.images * (units / per_image);
    const long start = workers == 2 ? 0 : MAX(0, last->out.height - rest) / 2; /* a middle band has two borders */
    Rows rows = {start, start + rest};
    for (long i = count - 1; i >= 0 && rest > 0; i--) {
        rows = in_whole_units(stages[i].layer, rows);
        cycles += row_cycles(&stages[i]) * (rows.end - rows.first) + stages[i].layer->weight_floats / 4;
        rows = rows_read(stages[i].layer, rows);
    }
    if (can_share_channels(stages, count)) cycles = MIN(cycles, total / MIN(workers, panel_count(last->out.pitch)));
    return cycles;
}

/* How many of the stages to take as one run. */
static long run_length(const Host *host, const Stage *stages, long count) {
    long length = 1, weights = stages->layer->weight_floats;
    for (; length < count; length++) {
        const Map *between = &stages[length].layer->in;
        weights += stages[length].layer->weight_floats;
        if (weights > RUN_WEIGHTS) break;
        if (host->threads == 1) continue;
        const double storing = WORKER_CYCLES / 4 + between->images * image_floats(between) / (4. * host->threads);
        const double apart = elapsed_cycles(host, stages, length) + storing + elapsed_cycles(host, stages + length, 1);
        if (elapsed_cycles(host, stages, length + 1) > apart) break;
    }
    return length;
}

/* Where no pixel depends on its place, all make one column, which divides evenly and gives long products. */
static void flatten(Layer *first, Layer *end) {
    for (const Layer *l = first; l < end; l++)
        if (!is_pixelwise(l)) return;
    for (Layer *l = first; l < end; l++) {
        const long pixels = l->out.images * l->out.height * l->out.width;
        l->cycles /= l->out.width, l->stripe *= l->out.width;
        l->in = (Map){l->in.data, 1, pixels, 1, l->in.pitch};
        l->out = (Map){l->out.data, 1, pixels, 1, l->out.pitch};
        l->other = (Map){l->other.data, 1, pixels, 1, l->other.pitch};
    }
}

/* Workers share out the channels where that saves them more in weights than it costs them in input. */
static void share_out(const Host *host, Run *run) {
    const Layer *last = run->stages[run->count - 1].layer;
    const long units = last->out.images * units_per_image(last);
    run->workers = workers_for(host, total_cycles(run->stages, run->count)), run->parts = 1;
    if (run->workers > 1 && can_share_channels(run->stages, run->count)) {
        const long panels = panel_count(last->out.pitch), input = last->in.images * image_floats(&last->in);
        if (units < run->workers || last->weight_floats > input * last->unit * last->unit)
            run->parts = MIN(panels, last->unit > 1 || panels < 4 * run->workers ? run->workers : 4 * run->workers);
    }
    run->bands = MIN(units, divide_up(run->workers, run->parts));
    run->workers = MIN(run->workers, run->bands * run->parts);
}

static OrtStatus *run_stages(const Host *host, OrtKernelContext *context, Stage *stages, long count, float *row_sums) {
    Run run = {stages, count, row_sums};
    if (!row_sums) flatten(stages->layer, stages[count - 1].end);
    share_out(host, &run);
    for (long i = 0; i < count; i++) {
        const Layer *l = stages[i].layer;
        run.scratch = MAX(run.scratch, l->scratch);
        if (i == count - 1) break;
        const Layer *next = stages[i + 1].layer;
        stages[i].capacity = MIN(l->out.height, most_rows_read(next, 2 * next->stripe) + 2 * l->stripe);
        run.floats_per_worker += part_size(stages[i].capacity * row_floats(&l->out));
    }
    run.floats_per_worker += part_size(run.scratch);
    TRY(allocate(host, times(run.workers, run.floats_per_worker), &run.workspace));
    OrtStatus *status = in_parallel(context, run.workers, work, &run);
    release(host, run.workspace);
    return status;
}

OrtStatus *run_layers(const Host *host, OrtKernelContext *context, Layer *layers, long count, float *row_sums) {
    Stage stages[MAX_LAYERS];
    long total = 0;
    for (Layer *l = layers; l < layers + count; l++) {
        if (!l->in_place) stages[total++].layer = l;
        stages[total - 1].end = l + 1;
    }
    OrtStatus *status = NULL;
    float *input = NULL; /* of the current run, if it is ours to free */
    for (long first = 0, length; first < total && !status; first += length) {
        length = run_length(host, stages + first, total - first);
        const bool is_last = first + length == total;
        Map *result = &stages[first + length - 1].end[-1].out;
        float *between = NULL;
        if (!is_last && !(status = allocate(host, result->images * image_floats(result), &between)))
            result->data = stages[first + length].layer->in.data = between;
        if (!status) status = run_stages(host, context, stages + first, length, is_last ? row_sums : NULL);
        release(host, input);
        input = between;
    }
    release(host, input);
    return status;
}
