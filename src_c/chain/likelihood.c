/* The whole data's loss and gradient. Each thread has a fixed share of the sequences and a gradient
 * of its own, and these are added in order, so that the result does not depend on timing. */
#include "chain/train.h"
#include "core/team.h"

typedef struct {
    trf_likelihood *likelihood;
    const double *weights;
    const int64_t *order;
    size_t count;
    trf_statistic statistic;
    double *result;
    const trf_steps *steps; /* NULL, unless the weights are to descend. */
} request;

/* One block, which is freed through `dense`. It is read at random, so huge pages are worth some waste.
 */
static trf_status open_table(trf_table *table, const trf_linear *layout) {
    enum { MIN_HUGE = (4 << 20) / sizeof(float) };
    const size_t cells = layout->dense * layout->stride, size = cells + trf_linear_size(layout);
    if (!(table->dense = trf_memory_zeros(size > MIN_HUGE / 2 && size < MIN_HUGE ? MIN_HUGE : size,
                                          sizeof(float))))
        return TRF_NO_MEMORY;
    table->sparse = table->dense + cells;
    return TRF_OK;
}

trf_status trf_likelihood_open(trf_likelihood *likelihood, const trf_examples *data, int threads,
                               size_t memo_bytes) {
    *likelihood = (trf_likelihood){.data = data};
    TRF_TRY(trf_memo_open(&likelihood->memo, data->sequences, memo_bytes));
    if (!(likelihood->learners = calloc((size_t)threads, sizeof(trf_learner)))) return TRF_NO_MEMORY;
    likelihood->threads = threads;
    for (int i = 0; i < threads; i++) {
        TRF_TRY(trf_learner_open(likelihood->learners + i, data));
        TRF_TRY(open_table(&likelihood->learners[i].own, &data->layout));
    }
    return open_table(&likelihood->weights, &data->layout);
}

void trf_likelihood_close(trf_likelihood *likelihood) {
    for (int i = 0; i < likelihood->threads; i++) trf_learner_close(likelihood->learners + i);
    trf_memo_close(&likelihood->memo);
    free(likelihood->learners);
    free(likelihood->weights.dense);
    *likelihood = (trf_likelihood){0};
}

/* A member's share of the dense rows, and of the weights after them. */
typedef struct {
    size_t first_row, last_row, first, last;
} share;

static share share_of(const trf_linear *layout, int member, int members) {
    size_t skipped = (size_t)layout->offsets[layout->dense], rest = trf_linear_size(layout) - skipped;
    return (share){trf_team_share(layout->dense, member, members),
                   trf_team_share(layout->dense, member + 1, members),
                   skipped + trf_team_share(rest, member, members),
                   skipped + trf_team_share(rest, member + 1, members)};
}

static void take_weights(const trf_linear *layout, share own, const double *weights, trf_table *table) {
    const float not_zero = 1e-30f; /* Too small to count, but it shows that the pair has a weight. */
    for (size_t row = own.first_row; row < own.last_row; row++) {
        float *dense = table->dense + row * layout->stride;
        for (int32_t at = layout->offsets[row]; at < layout->offsets[row + 1]; at++)
            dense[layout->targets[at]] = (float)weights[at] + not_zero;
    }
    for (size_t at = own.first; at < own.last; at++) table->sparse[at] = (float)weights[at];
}

/* result = scale·table, plus what it holds unless this table `is_first`. */
TRF_INLINE void add_table(const trf_linear *layout, share own, const trf_table *table, double scale,
                          double *result, const int is_first) {
    for (size_t row = own.first_row; row < own.last_row; row++) {
        const float *dense = table->dense + row * layout->stride;
        for (int32_t at = layout->offsets[row]; at < layout->offsets[row + 1]; at++)
            result[at] = (is_first ? 0 : result[at]) + scale * dense[layout->targets[at]];
    }
    for (size_t at = own.first; at < own.last; at++)
        result[at] = (is_first ? 0 : result[at]) + scale * table->sparse[at];
}

static size_t group_size(const trf_linear *layout) {
    return trf_linear_has_edges(layout) ? 1 : TRF_GROUP;
}

static trf_status differentiate(const request *job, trf_learner *learner, size_t member,
                                size_t members) {
    const trf_linear *layout = &learner->data->layout;
    const trf_table *weights = &job->likelihood->weights;
    const size_t size = group_size(layout);
    memset(learner->own.sparse, 0, trf_linear_size(layout) * sizeof(float));
    trf_learner_load(learner, weights->sparse, 1);
    TRF_TRY(trf_learner_prepare(learner));
    for (size_t first = member * size; first < job->count; first += members * size) {
        const int64_t *numbers = job->order + first;
        size_t count = job->count - first < size ? job->count - first : size;
        TRF_TRY(trf_learner_score(learner, weights, 1, numbers, count));
        TRF_TRY(trf_learner_differentiate(learner, numbers, count, job->statistic, &learner->own, 1));
    }
    trf_learner_spread_transitions(learner, learner->own.sparse, 1);
    return TRF_OK;
}

/* Take this member's steps. Its weights are `scale` times its table, so that they shrink at no cost. */
static trf_status descend(const request *job, trf_learner *learner, size_t member, size_t members) {
    const trf_linear *layout = &learner->data->layout;
    const trf_steps *steps = job->steps;
    const double gain = steps->gain * (double)members;
    trf_table *own = &learner->own;
    double scale = 1;
    take_weights(layout, share_of(layout, 0, 1), job->weights, own);
    /* With hundreds of labels, preparing the transitions costs more than a step, so steps share it. */
    const size_t sharing = layout->labels < 200 ? 1 : 4;
    size_t taken = 0;
    float step = 0;
    for (size_t k = member; k < job->count; k += members) {
        const int64_t *numbers = job->order + steps->bounds[2 * k], *starts = learner->data->starts;
        const size_t count = (size_t)(steps->bounds[2 * k + 1] - steps->bounds[2 * k]);
        if (!count || count > group_size(layout)) return TRF_INVALID;
        const size_t longest = (size_t)(starts[numbers[0] + 1] - starts[numbers[0]]),
                     length = steps->chances ? TRF_STEP_LENGTH : longest;
        for (size_t done = 0; done < longest; done += length) {
            step = (float)(-gain / scale);
            if (taken++ % sharing == 0) {
                trf_learner_load(learner, own->sparse, (float)scale);
                if (!steps->has_beam) TRF_TRY(trf_learner_prepare(learner));
            }
            if (steps->chances) {
                TRF_TRY(trf_learner_sample(learner, steps, numbers, count, done, (float)scale, step));
            } else {
                TRF_TRY(trf_learner_score(learner, own, (float)scale, numbers, count));
                TRF_TRY(trf_learner_differentiate(learner, numbers, count, TRF_GRADIENT, own, step));
            }
            if (taken % sharing == 0) trf_learner_spread_transitions(learner, own->sparse, step);
            const double part = fmin((double)length, (double)(longest - done)) / (double)longest;
            scale /= 1 + gain * steps->decay * (double)count * part;
        }
    }
    if (taken % sharing) trf_learner_spread_transitions(learner, own->sparse, step);
    learner->own_scale = scale / (double)members;
    return TRF_OK;
}

static void work(void *shared, trf_team *team, int member, int members) {
    const request *job = shared;
    trf_learner *learners = job->likelihood->learners, *learner = learners + member;
    const trf_linear *layout = &job->likelihood->data->layout;
    const share own = share_of(layout, member, members);
    if (!job->steps) take_weights(layout, own, job->weights, &job->likelihood->weights);
    memset(learner->own.dense, 0, layout->dense * layout->stride * sizeof(float));
    trf_team_meet(team);
    learner->loss = 0, learner->own_scale = 1;
    learner->memo =
        job->statistic == TRF_CURVATURE && learner->data->tokens.values ? NULL : &job->likelihood->memo;
    learner->own.keeps_zeros =
        job->steps && (size_t)layout->offsets[layout->dense] < layout->dense * layout->labels;
    learner->status =
        (job->steps ? descend : differentiate)(job, learner, (size_t)member, (size_t)members);
    trf_team_meet(team);
    add_table(layout, own, &learners->own, learners->own_scale, job->result, 1);
    for (int i = 1; i < members; i++)
        add_table(layout, own, &learners[i].own, learners[i].own_scale, job->result, 0);
}

static trf_status run(request *job, int threads, double *loss) {
    trf_likelihood *likelihood = job->likelihood;
    if (likelihood->was_descending != (job->steps != NULL)) trf_memo_clear(&likelihood->memo);
    likelihood->was_descending = job->steps != NULL;
    TRF_TRY(trf_team_run(threads, work, job));
    *loss = 0;
    for (int i = 0; i < threads; i++) {
        TRF_TRY(likelihood->learners[i].status);
        *loss += likelihood->learners[i].loss;
    }
    return TRF_OK;
}

trf_status trf_likelihood_evaluate(trf_likelihood *likelihood, const double *weights,
                                   const int64_t *order, size_t count, trf_statistic statistic,
                                   double *result, double *loss) {
    request job = {likelihood, weights, order, count, statistic, result, NULL};
    return run(&job, likelihood->threads, loss);
}

trf_status trf_likelihood_descend(trf_likelihood *likelihood, double *weights, const int64_t *order,
                                  const trf_steps *steps, double *loss) {
    request job = {likelihood, weights, order, steps->count, TRF_GRADIENT, weights, steps};
    return run(&job, likelihood->threads < steps->threads ? likelihood->threads : steps->threads, loss);
}
