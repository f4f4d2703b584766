/* The loss of a few sequences, -ln p(y|x), and its gradient.
 *
 * By a score, the gradient is the model's marginal less the gold label's indicator. Where labels
 * are missing the loss is ln Z - ln Z', with Z' over the paths that fit the known labels, and the
 * marginals of those paths take the indicator's place.
 *
 * Hazard: expected and observed counts are large and nearly equal, so they are subtracted at each
 * token, before single precision adds them up.
 */
#include "chain/train.h"

static trf_status list_linked(trf_learner *learner) {
    const trf_linear *layout = &learner->data->layout;
    const float *graph = learner->data->graph;
    const size_t first = (size_t)layout->offsets[layout->count];
    size_t capacity = 0, at = first;
    for (size_t cell = 0; cell < layout->labels * layout->stride; cell++) {
        const int has_weight = at < trf_linear_size(layout) && (size_t)layout->targets[at] == cell;
        if (!has_weight && graph[cell] == 0) continue;
        const size_t mirror =
            (layout->labels + cell % layout->stride) * layout->stride + cell / layout->stride;
        if (cell % layout->stride >= layout->labels) return TRF_INVALID;
        TRF_TRY(TRF_RESERVE(learner->linked, capacity, learner->linked_count + 1));
        learner->linked[learner->linked_count++] = (int32_t)cell;
        learner->transitions[cell] = learner->transitions[mirror] = graph[cell];
        if (has_weight) learner->mirrors[at++ - first] = (int32_t)mirror;
    }
    return at == trf_linear_size(layout) ? TRF_OK : TRF_INVALID;
}

trf_status trf_learner_open(trf_learner *learner, const trf_examples *data) {
    const trf_linear *layout = &data->layout;
    *learner = (trf_learner){
        .data = data,
        .transitions = trf_memory_zeros(2 * layout->labels * layout->stride, sizeof(float)),
        .side_pairs = trf_memory_zeros(2 * layout->labels * layout->stride, sizeof(float)),
        .mirrors = trf_memory_zeros(trf_linear_size(layout) - (size_t)layout->offsets[layout->count],
                                    sizeof(int32_t)),
        .bias = trf_memory_zeros(layout->stride, sizeof(float)),
    };
    if (!learner->transitions || !learner->side_pairs || !learner->mirrors || !learner->bias)
        return TRF_NO_MEMORY;
    for (size_t j = layout->columns; j < layout->stride; j++) learner->bias[j] = -INFINITY;
    TRF_TRY(list_linked(learner));
    TRF_TRY(trf_chain_open(&learner->chain, data->level, layout->labels, layout->stride));
    return trf_learner_prepare(learner);
}

void trf_learner_close(trf_learner *learner) {
    trf_chain_close(&learner->chain);
    trf_plan_free(&learner->made);
    free(learner->transitions);
    free(learner->side_pairs);
    free(learner->mirrors);
    free(learner->fragments);
    free(learner->linked);
    free(learner->bias);
    free(learner->cells);
    free(learner->own.dense);
}

trf_status trf_learner_prepare(trf_learner *learner) {
    return trf_chain_prepare(&learner->chain, learner->transitions, learner->linked,
                             learner->linked_count);
}

void trf_learner_load(trf_learner *learner, const float *weights, float scale) {
    const trf_linear *layout = &learner->data->layout;
    const int32_t *mirror = learner->mirrors;
    for (size_t at = (size_t)layout->offsets[layout->count]; at < trf_linear_size(layout); at++) {
        const int32_t cell = layout->targets[at];
        learner->transitions[cell] = learner->transitions[*mirror++] =
            learner->data->graph[cell] + scale * weights[at];
    }
    learner->chain.is_bounded = 0;
}

void trf_learner_spread_transitions(trf_learner *learner, float *target, float scale) {
    const trf_linear *layout = &learner->data->layout;
    const int32_t *mirror = learner->mirrors;
    double *pairs = learner->chain.pairs;
    float *sides = learner->side_pairs;
    trf_chain_collect(&learner->chain);
    for (size_t at = (size_t)layout->offsets[layout->count]; at < trf_linear_size(layout);
         at++, mirror++) {
        const int32_t cell = layout->targets[at];
        target[at] += scale * ((float)pairs[cell] + sides[cell] + sides[*mirror]);
        pairs[cell] = sides[cell] = sides[*mirror] = 0;
    }
}

static void add_row(float *row, const float *addend, size_t count) {
    for (size_t j = 0; j < count; j++) row[j] += addend[j];
}

trf_status trf_learner_score_plan(trf_learner *learner, const trf_plan *plan, const trf_table *weights,
                                  float scale) {
    const trf_linear *layout = &learner->data->layout;
    TRF_TRY(trf_cells_reserve(&learner->cells, &learner->cell_capacity,
                              2 * trf_linear_cells(layout, plan->length)));
    float *own = trf_linear_has_edges(layout) ? learner->cells + plan->length * layout->stride : NULL;
    learner->plan = plan;
    learner->run = (trf_sequence){plan->length, learner->cells, own, 1, 0};
    TRF_SIMD_PICK(learner->data->level, trf_linear_score)
    (layout, plan, weights, scale, learner->bias, learner->transitions, &learner->run);
    return TRF_OK;
}

trf_status trf_learner_score(trf_learner *learner, const trf_table *weights, float scale,
                             const int64_t *numbers, size_t count) {
    const trf_examples *data = learner->data;
    const size_t labels = data->layout.labels, stride = data->layout.stride;
    trf_fragment runs[TRF_GROUP];
    for (size_t i = 0; i < count; i++) {
        runs[i] = (trf_fragment){data->starts[numbers[i]], data->starts[numbers[i] + 1], numbers[i]};
        __builtin_prefetch(data->gold + runs[i].first), __builtin_prefetch(data->gold + runs[i].end);
    }
    const trf_plan *plan = learner->memo ? trf_memo_find(learner->memo, numbers, count) : NULL;
    if (!plan) {
        TRF_TRY(TRF_SIMD_PICK(data->level, trf_plan_make)(&learner->made, &data->layout, &data->tokens,
                                                          runs, count));
        plan = &learner->made;
        if (learner->memo) trf_memo_offer(learner->memo, numbers, count, plan);
    }
    TRF_TRY(trf_learner_score_plan(learner, plan, weights, scale));
    float *cells = learner->run.scores, *own = learner->run.transitions;
    for (size_t i = 0; i < count; i++) {
        const size_t length = (size_t)(runs[i].end - runs[i].first);
        learner->group[i] = (trf_sequence){length, cells, own, data->weights[numbers[i]], 0};
        add_row(cells, data->graph + labels * stride, labels);
        if (!data->local)
            add_row(cells + (length - 1) * stride, data->graph + (labels + 1) * stride, labels);
        for (const int32_t *gold = data->gold + runs[i].first; gold < data->gold + runs[i].end;
             gold++, cells += stride)
            if (*gold >= 0) cells[*gold] -= data->margins[*gold];
    }
    return TRF_OK;
}

double trf_learner_path_score(const trf_learner *learner, const trf_sequence *sequence,
                              const int32_t *path) {
    const size_t stride = learner->chain.stride;
    double score = sequence->scores[path[0]];
    for (size_t t = 1; t < sequence->length; t++) {
        const float *into = trf_chain_into(&learner->chain, sequence, t);
        score += (double)sequence->scores[t * stride + (size_t)path[t]] +
                 into[(size_t)path[t - 1] * stride + (size_t)path[t]];
    }
    return score;
}

static const int32_t *gold_of(const trf_learner *learner, int64_t number) {
    return learner->data->gold + learner->data->starts[number];
}

static int is_complete(const int32_t *gold, size_t length) {
    int32_t signs = 0;
    for (size_t t = 0; t < length; t++) signs |= gold[t];
    return signs >= 0;
}

void trf_learner_subtract_gold(trf_learner *learner, trf_sequence *sequence, const int32_t *gold) {
    trf_chain *chain = &learner->chain;
    for (size_t t = 0; t < sequence->length; t++) {
        sequence->scores[t * chain->stride + (size_t)gold[t]] -= sequence->weight;
        if (!t) continue;
        size_t cell = (size_t)gold[t - 1] * chain->stride + (size_t)gold[t];
        chain->pairs[cell] -= sequence->weight;
        if (sequence->transitions)
            sequence->transitions[t * chain->labels * chain->stride + cell] -= sequence->weight;
    }
}

/* A copy of the sequence, with the opposite weight, that allows only the labels that may be gold. */
static trf_sequence clamp(const trf_learner *learner, const trf_sequence *sequence,
                          const int32_t *gold) {
    const trf_linear *layout = &learner->data->layout;
    const size_t shift = trf_linear_cells(layout, learner->run.length), stride = layout->stride;
    trf_sequence copy = {sequence->length, sequence->scores + shift,
                         sequence->transitions ? sequence->transitions + shift : NULL,
                         -sequence->weight, 0};
    memcpy(copy.scores, sequence->scores, trf_linear_cells(layout, copy.length) * sizeof(float));
    for (size_t t = 0; t < copy.length; t++) {
        float *row = copy.scores + t * stride;
        if (gold[t] < 0)
            add_row(row, learner->data->candidates + (size_t)(-1 - gold[t]) * stride, layout->labels);
        else
            for (int32_t j = 0; j < (int32_t)stride; j++) row[j] = j == gold[t] ? row[j] : -INFINITY;
    }
    return copy;
}

/* A MEMM's marginals: each step is a softmax, given the gold label before it. */
static void local_posteriors(trf_chain *chain, trf_sequence *sequence, const int32_t *gold) {
    const size_t stride = chain->stride, cells = chain->labels * stride;
    for (size_t t = 0; t < sequence->length; t++) {
        float *row = sequence->scores + t * stride;
        size_t from = t ? (size_t)gold[t - 1] * stride : 0;
        if (t) add_row(row, trf_chain_into(chain, sequence, t) + from, stride);
        sequence->log_z += TRF_SIMD_PICK(chain->level, trf_log_softmax)(row, stride, sequence->weight);
        for (size_t j = 0; t && j < stride; j++) chain->pairs[from + j] += row[j];
        if (sequence->transitions) {
            float *own = memset(sequence->transitions + t * cells, 0, cells * sizeof(float));
            memcpy(own + from, row, stride * sizeof(float));
        }
    }
}

static void marginals_to_variances(trf_sequence *sequence, size_t cells) {
    float inverse = 1 / sequence->weight;
    for (size_t k = 0; k < cells; k++) sequence->scores[k] *= 1 - sequence->scores[k] * inverse;
}

trf_status trf_learner_differentiate(trf_learner *learner, const int64_t *numbers, size_t count,
                                     trf_statistic statistic, trf_table *target, float scale) {
    const trf_examples *data = learner->data;
    trf_chain *chain = &learner->chain;
    trf_sequence *group = learner->group, clamped[TRF_GROUP], *twins[TRF_GROUP] = {0};
    size_t clamped_count = 0;
    for (size_t i = 0; i < count && statistic == TRF_GRADIENT; i++) {
        const int32_t *gold = gold_of(learner, numbers[i]);
        if (is_complete(gold, group[i].length))
            learner->loss -= group[i].weight * trf_learner_path_score(learner, group + i, gold);
        else *(twins[i] = clamped + clamped_count++) = clamp(learner, group + i, gold);
    }
    if (clamped_count) TRF_TRY(trf_chain_posteriors(chain, clamped, clamped_count, NULL));
    if (statistic != TRF_OBSERVED && !data->local)
        TRF_TRY(trf_chain_posteriors(chain, group, count, NULL));

    for (size_t i = 0; i < count; i++) {
        const int32_t *gold = gold_of(learner, numbers[i]);
        size_t cells = trf_linear_cells(&data->layout, group[i].length);
        if (statistic == TRF_OBSERVED) memset(group[i].scores, 0, cells * sizeof(float));
        else if (data->local) local_posteriors(chain, group + i, gold);
        learner->loss += group[i].weight * (group[i].log_z - (twins[i] ? twins[i]->log_z : 0));
        if (statistic == TRF_CURVATURE) marginals_to_variances(group + i, cells);
        else if (twins[i]) add_row(group[i].scores, twins[i]->scores, cells);
        else if (is_complete(gold, group[i].length)) trf_learner_subtract_gold(learner, group + i, gold);
    }
    if (statistic == TRF_CURVATURE) trf_plan_square(&learner->made);
    TRF_SIMD_PICK(data->level, trf_linear_spread)(&data->layout, learner->plan, target, scale,
                                                  &learner->run);
    return TRF_OK;
}
