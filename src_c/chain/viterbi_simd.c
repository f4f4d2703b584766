/* Viterbi's recurrence, with vectors across labels:
 *
 *     δ_t(j) = score_t(j) + max_i δ_{t-1}(i) + T(i,j)
 *
 * Hazard: δ grows along the sequence until single precision hides the differences, so each row is
 * taken relative to the maximum of the row before.
 */
#include "chain/chain.h"

/* The best of `count` sources for `width` vectors of labels from j on. Ties go to the first. */
TRF_INLINE trf_vec relax(const float *previous, const float *into, size_t stride,
                         const int32_t *sources, size_t count, float shift, float *delta,
                         int32_t *back, size_t j, const int width) {
    trf_vec best[2] = {trf_splat(-INFINITY), trf_splat(-INFINITY)}, top = best[0];
    trf_ivec from[2] = {{0}, {0}};
    for (size_t k = 0; k < count; k++) {
        int32_t i = sources[k];
        for (int v = 0; v < width; v++) {
            trf_vec score = previous[i] + trf_load(into + (size_t)i * stride + j + v * TRF_LANES);
            trf_ivec better = score > best[v];
            from[v] = (better & i) | (~better & from[v]);
            best[v] = trf_max(score, best[v]);
        }
    }
    for (int v = 0; v < width; v++, j += TRF_LANES) {
        trf_vec score = trf_load(delta + j) + (best[v] - shift);
        trf_store(delta + j, score);
        memcpy(back + j, &from[v], sizeof from[v]);
        top = trf_max(top, score);
    }
    return top;
}

/* How far below the best state another can be and still win a successor: the range of T. */
static float reach_of(const trf_chain *chain, const float *transitions) {
    trf_vec low = {0}, high = {0};
    for (size_t cell = 0; cell < chain->labels * chain->stride; cell += TRF_LANES) {
        low = trf_min(low, trf_load(transitions + cell));
        high = trf_max(high, trf_load(transitions + cell));
    }
    return trf_max_lanes(high) + trf_max_lanes(-low);
}

void TRF_SIMD(trf_viterbi_forward)(const trf_chain *chain, trf_sequence *sequence) {
    enum { PRUNE_FROM = 64 }; /* With fewer labels, choosing sources costs more than it saves. */
    const size_t labels = chain->labels, stride = chain->stride;
    const int prune = labels >= PRUNE_FROM && !sequence->transitions;
    const float reach = prune ? reach_of(chain, chain->transitions) : 0;
    int32_t *back = (int32_t *)chain->work, *sources = back + sequence->length * stride;
    float *delta = sequence->scores, shift = -INFINITY;
    size_t count = labels;
    for (size_t i = 0; i < labels; i++) {
        sources[i] = (int32_t)i;
        shift = delta[i] > shift ? delta[i] : shift;
    }
    for (size_t t = 1; t < sequence->length; t++) {
        const float *previous = delta, *into = trf_chain_into(chain, sequence, t);
        delta += stride, back += stride;
        if (prune) {
            count = 0;
            for (size_t i = 0; i < labels; i++) {
                sources[count] = (int32_t)i;
                count += previous[i] >= shift - reach;
            }
        }
        trf_vec top = trf_splat(-INFINITY);
        size_t j = 0;
        for (; j + 2 * TRF_LANES <= stride; j += 2 * TRF_LANES)
            top = trf_max(top, relax(previous, into, stride, sources, count, shift, delta, back, j, 2));
        if (j < stride)
            top = trf_max(top, relax(previous, into, stride, sources, count, shift, delta, back, j, 1));
        shift = trf_max_lanes(top);
    }
}
