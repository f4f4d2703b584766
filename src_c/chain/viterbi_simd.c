/* Viterbi's recurrence, with vectors across labels:
 *
 *     in_t(j) = max_i δ_{t-1}(i) + T(i,j)        δ_t(j) = score_t(j) + in_t(j)
 *
 * It keeps in_t and no back-pointers, for a path needs only one of them at each position.
 *
 * Hazard: δ grows along the sequence until single precision hides the differences, so each row is
 * taken relative to the maximum of the row before.
 */
#include "chain/chain.h"

enum { MAX_VECTORS = 4 };

/* The best of `count` sources, or of the first `count` labels, for `width` vectors of labels. */
TRF_INLINE trf_vec relax(const float *previous, const float *into, size_t stride,
                         const int32_t *sources, size_t count, float shift, float *delta, float *in,
                         const int width) {
    trf_vec best[MAX_VECTORS], other[MAX_VECTORS], top = trf_splat(-INFINITY);
    for (int v = 0; v < width; v++) best[v] = other[v] = top;
    /* The sources are taken from both ends at once, so that neither maximum waits for the other. */
    for (size_t k = 0; 2 * k < count; k++) {
        const size_t i = sources ? (size_t)sources[k] : k,
                     j = sources ? (size_t)sources[count - 1 - k] : count - 1 - k;
        for (int v = 0; v < width; v++) {
            best[v] = trf_max(previous[i] + trf_load(into + i * stride + v * TRF_LANES), best[v]);
            other[v] = trf_max(previous[j] + trf_load(into + j * stride + v * TRF_LANES), other[v]);
        }
    }
    for (int v = 0; v < width; v++) {
        best[v] = trf_max(best[v], other[v]);
        trf_vec score = trf_load(delta + v * TRF_LANES) + (best[v] - shift);
        trf_store(delta + v * TRF_LANES, score);
        trf_store(in + v * TRF_LANES, best[v]);
        top = trf_max(top, score);
    }
    return top;
}

/* One position. Gives the maximum of its δ. */
TRF_INLINE float advance(const trf_chain *chain, const float *into, const int32_t *sources,
                         size_t count, float shift, float *delta, float *in) {
    const size_t stride = chain->stride;
    const float *previous = delta - stride;
    trf_vec top = trf_splat(-INFINITY);
    for (size_t j = 0; j < chain->labels; j += MAX_VECTORS * TRF_LANES) {
#define RELAX(width) relax(previous, into + j, stride, sources, count, shift, delta + j, in + j, width)
        const size_t left = (chain->labels - j + TRF_LANES - 1) / TRF_LANES;
        top = trf_max(top, left == 1   ? RELAX(1)
                           : left == 2 ? RELAX(2)
                           : left == 3 ? RELAX(3)
                                       : RELAX(4));
    }
    return trf_max_lanes(top);
}

static void bound_transitions(trf_chain *chain) {
    for (size_t i = 0; i < chain->labels; i++) {
        const float *row = chain->transitions + i * chain->stride;
        trf_vec low = trf_load(row), high = low;
        for (size_t j = TRF_LANES; j < chain->stride; j += TRF_LANES) {
            low = trf_min(low, trf_load(row + j));
            high = trf_max(high, trf_load(row + j));
        }
        chain->lowest[i] = -trf_max_lanes(-low), chain->highest[i] = trf_max_lanes(high);
    }
    chain->is_bounded = 1;
}

/* A state wins no successor if its best transition leaves it behind another's worst. */
TRF_INLINE size_t choose_sources(const trf_chain *chain, const float *previous, int32_t *sources) {
    trf_vec sure = trf_splat(-__FLT_MAX__);
    size_t count = 0;
    for (size_t i = 0; i < chain->labels; i += TRF_LANES)
        sure = trf_max(trf_load(previous + i) + trf_load(chain->lowest + i), sure);
    const float least = trf_max_lanes(sure);
    for (size_t i = 0; i < chain->labels; i += TRF_LANES) {
        unsigned kept = trf_bits_of(trf_load(previous + i) + trf_load(chain->highest + i) >= least);
        if (chain->labels - i < TRF_LANES) kept &= (1u << (chain->labels - i)) - 1;
        for (; kept; kept &= kept - 1) sources[count++] = (int32_t)i + __builtin_ctz(kept);
    }
    return count;
}

void TRF_SIMD(trf_viterbi_forward)(trf_chain *chain, trf_sequence *sequence) {
    enum { PRUNE_FROM = 40 }; /* With fewer labels, choosing sources costs more than it saves. */
    const size_t labels = chain->labels, stride = chain->stride;
    const int prune = labels >= PRUNE_FROM && !sequence->transitions;
    int32_t *sources = (int32_t *)chain->work + sequence->length * stride;
    float *delta = sequence->scores, *in = chain->work, shift = -INFINITY;
    if (prune && !chain->is_bounded) bound_transitions(chain);
    for (size_t i = 0; i < labels; i++) shift = delta[i] > shift ? delta[i] : shift;
    for (size_t t = 1; t < sequence->length; t++) {
        const float *into = trf_chain_into(chain, sequence, t);
        const size_t count = prune ? choose_sources(chain, delta, sources) : labels;
        delta += stride, in += stride;
        shift = prune ? advance(chain, into, sources, count, shift, delta, in)
                      : advance(chain, into, NULL, count, shift, delta, in);
    }
}

/* The first i at which δ(i) + column(i) is `best`, or the last label. */
TRF_INLINE size_t source_of(const float *delta, const float *column, float best, size_t labels) {
    for (size_t i = 0; i < labels; i += TRF_LANES) {
        const unsigned found = trf_bits_of(trf_load(delta + i) + trf_load(column + i) == best);
        if (found)
            return i + (size_t)__builtin_ctz(found) < labels ? i + (size_t)__builtin_ctz(found)
                                                             : labels - 1;
    }
    return labels - 1;
}

void TRF_SIMD(trf_viterbi_trace)(const trf_chain *chain, const trf_sequence *sequence, int32_t *path,
                                 size_t position) {
    const size_t labels = chain->labels, stride = chain->stride;
    const float *columns = sequence->transitions ? NULL : chain->columns;
    for (size_t t = position, label = (size_t)path[t]; t > 0; path[--t] = (int32_t)label) {
        const float *delta = sequence->scores + (t - 1) * stride, best = chain->work[t * stride + label];
        if (columns) {
            label = source_of(delta, columns + label * stride, best, labels);
            continue;
        }
        const float *into = trf_chain_into(chain, sequence, t) + label;
        for (label = 0; label + 1 < labels && delta[label] + into[label * stride] != best;) label++;
    }
}
