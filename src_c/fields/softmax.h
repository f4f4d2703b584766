/* From scores, which are logarithms and may be −∞, to a distribution over a few states. */
#ifndef TRF_SOFTMAX_H
#define TRF_SOFTMAX_H

#include <math.h>

#include "core/rng.h"

/* The first of the highest. */
static inline size_t trf_softmax_best(const double *scores, size_t count) {
    size_t best = 0;
    for (size_t s = 1; s < count; s++) best = scores[s] > scores[best] ? s : best;
    return best;
}

/* Replace the scores by exp(score − highest), which cannot overflow, and return their sum.
 * If every score is −∞, the results and their sum are 0. */
static inline double trf_softmax_shift(double *scores, size_t count, double *highest) {
    size_t best = trf_softmax_best(scores, count);
    double top = *highest = scores[best], sum = 0;
    for (size_t s = 0; s < count; s++)
        sum += scores[s] = top == -INFINITY ? 0 : s == best ? 1 : exp(scores[s] - top);
    return sum;
}

/* Replace the scores by probabilities, and return ln Σ exp(score). */
static inline double trf_softmax(double *scores, size_t count) {
    double highest, sum = trf_softmax_shift(scores, count, &highest);
    if (sum == 0) return -INFINITY;
    for (size_t s = 0; s < count; s++) scores[s] /= sum;
    return highest + log(sum);
}

/* Draw a state, uniformly if none is possible. The scores are overwritten. */
static inline size_t trf_softmax_draw(double *scores, size_t count, trf_rng *rng) {
    double highest, sum = trf_softmax_shift(scores, count, &highest);
    if (sum == 0) return trf_rng_below(rng, count);
    double target = trf_rng_uniform(rng) * sum, reached = 0;
    size_t state = 0;
    for (size_t s = 0; s + 1 < count; s++) state += (reached += scores[s]) <= target;
    return state;
}

#endif
