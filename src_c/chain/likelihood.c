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
} request;

static trf_status open_table(trf_table *table, const trf_layout *layout) {
    table->sparse = trf_memory_zeros(trf_layout_size(layout), sizeof(float));
    table->dense = trf_memory_zeros(layout->dense * layout->stride, sizeof(float));
    return table->sparse && table->dense ? TRF_OK : TRF_NO_MEMORY;
}

trf_status trf_likelihood_open(trf_likelihood *likelihood, const trf_examples *data, int threads) {
    *likelihood = (trf_likelihood){.data = data};
    if (!(likelihood->learners = calloc((size_t)threads, sizeof(trf_learner)))) return TRF_NO_MEMORY;
    likelihood->threads = threads;
    for (int i = 0; i < threads; i++) {
        TRF_TRY(trf_learner_open(likelihood->learners + i, data));
        TRF_TRY(open_table(&likelihood->learners[i].gradient, &data->layout));
    }
    return open_table(&likelihood->weights, &data->layout);
}

void trf_likelihood_close(trf_likelihood *likelihood) {
    for (int i = 0; i < likelihood->threads; i++) trf_learner_close(likelihood->learners + i);
    free(likelihood->learners);
    free(likelihood->weights.sparse);
    free(likelihood->weights.dense);
    *likelihood = (trf_likelihood){0};
}

/* A member's share of the dense rows, and of the weights after them. */
typedef struct {
    size_t first_row, last_row, first, last;
} share;

static share share_of(const trf_layout *layout, int member, int members) {
    size_t skipped = (size_t)layout->offsets[layout->dense], rest = trf_layout_size(layout) - skipped;
    return (share){trf_team_share(layout->dense, member, members),
                   trf_team_share(layout->dense, member + 1, members),
                   skipped + trf_team_share(rest, member, members),
                   skipped + trf_team_share(rest, member + 1, members)};
}

static void take_weights(const trf_layout *layout, share own, const double *weights, trf_table *table) {
    for (size_t row = own.first_row; row < own.last_row; row++) {
        float *dense = table->dense + row * layout->stride;
        for (int32_t at = layout->offsets[row]; at < layout->offsets[row + 1]; at++)
            dense[layout->targets[at]] = (float)weights[at];
    }
    for (size_t at = own.first; at < own.last; at++) table->sparse[at] = (float)weights[at];
}

static void add_gradient(const trf_layout *layout, share own, const trf_table *table, double *result) {
    for (size_t row = own.first_row; row < own.last_row; row++) {
        const float *dense = table->dense + row * layout->stride;
        for (int32_t at = layout->offsets[row]; at < layout->offsets[row + 1]; at++)
            result[at] += dense[layout->targets[at]];
    }
    for (size_t at = own.first; at < own.last; at++) result[at] += table->sparse[at];
}

static trf_status learn(const request *job, trf_learner *learner, size_t member, size_t members) {
    const trf_layout *layout = &learner->data->layout;
    const trf_table *weights = &job->likelihood->weights;
    const size_t size = layout->first_edge < layout->count ? 1 : TRF_GROUP;
    learner->loss = 0;
    memset(learner->gradient.sparse, 0, trf_layout_size(layout) * sizeof(float));
    memset(learner->gradient.dense, 0, layout->dense * layout->stride * sizeof(float));
    memset(learner->chain.pairs, 0, layout->labels * layout->stride * sizeof(double));
    trf_learner_load(learner, weights->sparse, 1);
    trf_chain_prepare(&learner->chain, learner->transitions, learner->counted);
    for (size_t first = member * size; first < job->count; first += members * size) {
        const int64_t *numbers = job->order + first;
        size_t count = job->count - first < size ? job->count - first : size;
        TRF_TRY(trf_learner_score(learner, weights, 1, numbers, count));
        TRF_TRY(trf_learner_differentiate(learner, numbers, count, job->statistic,
                                          &learner->gradient, 1));
    }
    trf_chain_collect(&learner->chain);
    for (size_t at = (size_t)layout->offsets[layout->count]; at < trf_layout_size(layout); at++)
        learner->gradient.sparse[at] = (float)learner->chain.pairs[layout->targets[at]];
    return TRF_OK;
}

static void evaluate(void *shared, trf_team *team, int member, int members) {
    const request *job = shared;
    trf_learner *learners = job->likelihood->learners;
    const trf_layout *layout = &job->likelihood->data->layout;
    const share own = share_of(layout, member, members);
    take_weights(layout, own, job->weights, &job->likelihood->weights);
    trf_team_meet(team);
    learners[member].status = learn(job, learners + member, (size_t)member, (size_t)members);
    size_t first = (size_t)layout->offsets[own.first_row], last = (size_t)layout->offsets[own.last_row];
    memset(job->result + first, 0, (last - first) * sizeof(double));
    memset(job->result + own.first, 0, (own.last - own.first) * sizeof(double));
    trf_team_meet(team);
    for (int i = 0; i < members; i++) add_gradient(layout, own, &learners[i].gradient, job->result);
}

trf_status trf_likelihood_evaluate(trf_likelihood *likelihood, const double *weights,
                                   const int64_t *order, size_t count, trf_statistic statistic,
                                   double *result, double *loss) {
    request job = {likelihood, weights, order, count, statistic, result};
    TRF_TRY(trf_team_run(likelihood->threads, evaluate, &job));
    *loss = 0;
    for (int i = 0; i < likelihood->threads; i++) {
        TRF_TRY(likelihood->learners[i].status);
        *loss += likelihood->learners[i].loss;
    }
    return TRF_OK;
}
