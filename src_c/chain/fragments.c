/* A stochastic gradient from the tokens that are still in doubt.
 *
 * After a few passes most tokens are all but sure of their gold labels, and their gradients are
 * nearly 0. So each token has a chance of being looked at. The rest are held at gold, which cuts the
 * chain into short fragments. The rivals of a token that had the chance c are raised by ln(1/c), so
 * that a rival path, which needs all its tokens, weighs as much on average as it would in the whole.
 *
 * Hazard: a probability stops at 1 however it is raised, so the estimate is a little short. It may
 * only choose where an exact method starts.
 */
#include "chain/train.h"
#include "core/hash.h"

/* A token whose rivals have this much mass is always looked at. Below it the chance falls as a root,
 * since rival paths often need two tokens. */
static const float FULL_DOUBT = 0.05f, MIN_CHANCE = 0.1f;

static int is_drawn(const trf_steps *steps, int64_t token) {
    const uint64_t bits = trf_hash_mix(steps->seed + (uint64_t)token);
    return (float)(int32_t)(bits >> 40) * 0x1p-24f < steps->chances[token];
}

/* List the runs of drawn tokens, the longest first, so that those which share a vector end together. */
static size_t draw(const trf_examples *data, const trf_steps *steps, const int64_t *numbers,
                   size_t count, size_t skipped, trf_fragment *fragments) {
    trf_fragment runs[TRF_GROUP];
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        const int64_t first = data->starts[numbers[i]] + (int64_t)skipped,
                      end = data->starts[numbers[i] + 1];
        runs[i] = (trf_fragment){first, end - first < TRF_STEP_LENGTH ? end : first + TRF_STEP_LENGTH,
                                 numbers[i]};
        trf_fetch(steps->chances + first, steps->chances + runs[i].end);
        trf_fetch(data->gold + first, data->gold + runs[i].end);
        trf_fetch(data->tokens.offsets + first, data->tokens.offsets + runs[i].end);
    }
    for (size_t i = 0; i < count; i++) {
        const int64_t first = runs[i].first, end = runs[i].end;
        int64_t edges[TRF_STEP_LENGTH + 2];
        int edge_count = 0, was_drawn = 0;
        for (int64_t token = first; token < end; token++) {
            const int drawn = is_drawn(steps, token);
            edges[edge_count] = token;
            edge_count += drawn != was_drawn, was_drawn = drawn;
        }
        edges[edge_count] = end;
        for (int k = 0; k < edge_count; k += 2) {
            const int64_t length = edges[k + 1] - edges[k];
            size_t at = found++;
            for (; at && fragments[at - 1].end - fragments[at - 1].first < length; at--)
                fragments[at] = fragments[at - 1];
            fragments[at] = (trf_fragment){edges[k], edges[k + 1], numbers[i]};
        }
    }
    return found;
}

/* The rows of the learner's transitions for the gold labels before and after a fragment; or -1. */
static void find_sides(const trf_examples *data, trf_fragment fragment, ptrdiff_t sides[2]) {
    const int64_t *bounds = data->starts + fragment.sequence;
    sides[0] = fragment.first > bounds[0] ? data->gold[fragment.first - 1] : -1;
    sides[1] = fragment.end < bounds[1] ? (ptrdiff_t)data->layout.labels + data->gold[fragment.end] : -1;
}

static float *end_row(const trf_sequence *sequence, size_t stride, int side) {
    return sequence->scores + (side ? sequence->length - 1 : 0) * stride;
}

/* Add to the scores what the gold neighbours, the margins and the chances give. */
static void condition(const trf_learner *learner, const trf_steps *steps, trf_fragment fragment,
                      trf_sequence *sequence) {
    const trf_examples *data = learner->data;
    const size_t labels = data->layout.labels, stride = data->layout.stride;
    ptrdiff_t sides[2];
    find_sides(data, fragment, sides);
    for (int side = 0; side < 2; side++) {
        const float *row = sides[side] < 0 ? data->graph + (labels + (size_t)side) * stride
                                           : learner->transitions + (size_t)sides[side] * stride;
        trf_add_scaled(end_row(sequence, stride, side), row, 1, (int)stride);
    }
    float *scores = sequence->scores;
    for (int64_t token = fragment.first; token < fragment.end; token++, scores += stride)
        scores[data->gold[token]] += logf(steps->chances[token]) - data->margins[data->gold[token]];
}

/* From the residuals: the gradient of the transitions at the two ends, and the tokens' next chances. */
static void conclude(trf_learner *learner, const trf_steps *steps, trf_fragment fragment,
                     const trf_sequence *sequence) {
    const trf_examples *data = learner->data;
    const size_t stride = data->layout.stride;
    ptrdiff_t sides[2];
    find_sides(data, fragment, sides);
    for (int side = 0; side < 2; side++)
        if (sides[side] >= 0)
            trf_add_scaled(learner->side_pairs + (size_t)sides[side] * stride,
                           end_row(sequence, stride, side), 1, (int)stride);
    const float *residuals = sequence->scores;
    for (int64_t token = fragment.first; token < fragment.end; token++, residuals += stride) {
        const float chance = steps->chances[token];
        const float raised = -residuals[data->gold[token]] / sequence->weight;
        /* The rivals' mass had they not been raised. It is averaged with what the chance stood for. */
        const float doubt = raised * chance / (1.001f - raised + raised * chance);
        const float square = (chance * chance + doubt * (1 / FULL_DOUBT)) / 2;
        steps->chances[token] = square < MIN_CHANCE * MIN_CHANCE ? MIN_CHANCE
                                : square < 1                     ? sqrtf(square)
                                                                 : 1;
    }
}

/* Replace the scores of at most TRF_GROUP fragments by their residuals. */
static trf_status differentiate(trf_learner *learner, const trf_steps *steps,
                                const trf_fragment *fragments, size_t count) {
    trf_chain *chain = &learner->chain;
    trf_sequence *group = learner->group;
    double gold_scores[TRF_GROUP];
    for (size_t i = 0; i < count; i++) {
        condition(learner, steps, fragments[i], group + i);
        gold_scores[i] =
            trf_learner_path_score(learner, group + i, learner->data->gold + fragments[i].first);
    }
    if (steps->has_beam)
        TRF_TRY(
            trf_cells_reserve(&chain->work, &chain->work_capacity, TRF_STEP_LENGTH * TRF_BEAM_CELLS));
    else TRF_TRY(trf_chain_posteriors(chain, group, count, NULL));
    for (size_t i = 0; i < count; i++) {
        const int32_t *gold = learner->data->gold + fragments[i].first;
        if (steps->has_beam) TRF_SIMD_PICK(chain->level, trf_beam_residuals)(chain, group + i, gold);
        else trf_learner_subtract_gold(learner, group + i, gold);
        if (steps->has_beam && !isfinite(group[i].log_z)) continue;
        learner->loss += group[i].weight * (group[i].log_z - gold_scores[i]);
        conclude(learner, steps, fragments[i], group + i);
    }
    return TRF_OK;
}

trf_status trf_learner_sample(trf_learner *learner, const trf_steps *steps, const int64_t *numbers,
                              size_t count, size_t skipped, float scale, float step) {
    const trf_examples *data = learner->data;
    const trf_linear *layout = &data->layout;
    TRF_TRY(TRF_RESERVE(learner->fragments, learner->fragment_capacity, count * TRF_STEP_LENGTH / 2));
    const trf_fragment *fragments = learner->fragments;
    const size_t found = draw(data, steps, numbers, count, skipped, learner->fragments);
    if (!found) return TRF_OK;
    TRF_TRY(TRF_SIMD_PICK(data->level, trf_plan_make)(&learner->made, layout, &data->tokens, fragments,
                                                      found));
    TRF_TRY(trf_learner_score_plan(learner, &learner->made, &learner->own, scale));
    float *scores = learner->run.scores;
    for (size_t first = 0; first < found; first += TRF_GROUP) {
        const size_t size = found - first < TRF_GROUP ? found - first : TRF_GROUP;
        for (size_t i = 0; i < size; i++) {
            const trf_fragment each = fragments[first + i];
            const size_t length = (size_t)(each.end - each.first);
            learner->group[i] = (trf_sequence){length, scores, NULL, data->weights[each.sequence], 0};
            scores += length * layout->stride;
        }
        TRF_TRY(differentiate(learner, steps, fragments + first, size));
    }
    TRF_SIMD_PICK(data->level, trf_linear_spread)(layout, learner->plan, &learner->own, step,
                                                  &learner->run);
    return TRF_OK;
}
