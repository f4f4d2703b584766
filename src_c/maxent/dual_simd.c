/* Stochastic dual coordinate ascent (SDCA: Shalev-Shwartz and Zhang, 2013). Each example holds a
 * distribution q over the labels, and the weights are always
 *
 *   w = sum_examples count x (observed - q) / (2 l2).
 *
 * A step gives one example the q that its own new scores agree with:
 *
 *   q' = softmax(scores - c (q' - q)),  c = count |x|^2 / (2 l2),
 *
 * so there is no step size to choose. The duality gap is sum count KL(q || softmax(scores)).
 * Hazard: Newton's method for ln q' overshoots upwards, where exp is steep, so rises are limited.
 */
#include "maxent/maxent.h"

#include <math.h>

#include "core/dvec.h"

enum { BLOCK = TRF_DUAL_BLOCK, MAX_NEWTON_STEPS = 40 };
static const double MAX_RISE = 1.5, CLOSE_ENOUGH = 0.05; /* Both are in nats. */

typedef float block __attribute__((vector_size(4 * BLOCK), aligned(4), may_alias));

/* Shift `logs` so that they are those of a distribution, and put that in `q`. */
TRF_INLINE void normalize(double *restrict logs, double *restrict q, size_t labels, size_t width) {
    double best = logs[0], z = 0;
    for (size_t y = 0; y < labels; y++) best = logs[y] > best ? logs[y] : best;
    for (size_t y = 0; y < width; y++) q[y] = trf_dexp(logs[y] - best);
    for (size_t y = 0; y < labels; y++) z += q[y];
    const double shift = best + log(z), scale = 1 / z;
    for (size_t y = 0; y < width; y++) logs[y] -= shift, q[y] *= scale;
}

/* Solve ln q + c q = aim - mu, where mu makes q add up to 1, from the given q and its logs. */
TRF_INLINE void solve(const double *restrict aim, double c, double *restrict logs, double *restrict q,
                      size_t labels, size_t width) {
    for (int step = 0; step < MAX_NEWTON_STEPS; step++) {
        double above = 0, below = 0, largest = 0;
        for (size_t y = 0; y < labels; y++) {
            const double share = q[y] / (1 + c * q[y]);
            above += share * (aim[y] - logs[y] - c * q[y]);
            below += share;
        }
        for (size_t y = 0; y < labels; y++) {
            const double miss = aim[y] - logs[y] - c * q[y] - above / below, move = miss / (1 + c * q[y]);
            logs[y] += move < MAX_RISE ? move : MAX_RISE;
            largest = fabs(miss) > largest ? fabs(miss) : largest;
        }
        normalize(logs, q, labels, width);
        if (largest < CLOSE_ENOUGH) break;
    }
}

void TRF_SIMD(trf_maxent_ascend_through)(const trf_maxent *m, trf_maxent_dual *dual,
                                         float *restrict scores, double *restrict room) {
    const trf_sparse x = m->matrix;
    const size_t labels = m->pairs.labels, width = dual->width;
    double *aim = room, *logs = room + width, *q = room + 2 * width;
    for (size_t k = 0; k < dual->count; k++) {
        const size_t row = (size_t)dual->order[k], next = (size_t)dual->order[k + (k + 1 < dual->count)];
        for (int64_t at = x.offsets[next]; at < x.offsets[next + 1]; at += 8) {
            __builtin_prefetch(x.indices + at);
            if (x.values) __builtin_prefetch(x.values + at);
        }
        const int64_t first = x.offsets[row], end = x.offsets[row + 1];
        float square = 0, *held = dual->distributions + k * labels;
        for (size_t y = 0; y < width; y += BLOCK) {
            block sum = {0};
            square = 0;
            for (int64_t at = first; at < end; at++) {
                const float value = x.values ? (float)x.values[at] : 1;
                sum += value * *(const block *)(dual->weights + (size_t)x.indices[at] * width + y);
                square += value * value;
            }
            *(block *)(scores + y) = sum;
        }
        const double count = m->targets.counts[row], reach = count / (2 * dual->l2), c = reach * square;
        for (size_t y = 0; y < width; y++) logs[y] = scores[y];
        normalize(logs, q, labels, width);
        for (size_t y = 0; y < labels; y++) {
            aim[y] = logs[y] + c * held[y];
            dual->gap += count * (held[y] > 0 ? held[y] * (log(held[y]) - logs[y]) : 0);
        }
        dual->loss -= count * logs[m->targets.gold[row]];
        solve(aim, c, logs, q, labels, width);
        for (size_t y = 0; y < labels; y++) {
            const float now = q[y] > 1e-20 ? (float)q[y] : 0; /* Subnormal floats are slow. */
            scores[y] = (float)(reach * (held[y] - now));
            held[y] = now;
        }
        for (size_t y = 0; y < width; y += BLOCK) {
            const block change = *(const block *)(scores + y);
            for (int64_t at = first; at < end; at++) {
                const float value = x.values ? (float)x.values[at] : 1;
                *(block *)(dual->weights + (size_t)x.indices[at] * width + y) += value * change;
            }
        }
    }
}
