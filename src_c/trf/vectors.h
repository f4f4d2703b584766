/* Low-rank pair potentials, in which words meet through short vectors.
 *
 * The words behind a position sum to H = Σ_d gate_d ⊙ (in[word] + in[its class]), and the word at
 * the position gains (out[word] + out[its class]) · H: a sum of potentials on pairs.
 *
 * These terms also move the local normalisers, which bend with H. The counterweight that cancels
 * them has a slope in H for the last word and for the class, and one layer of rectified units.
 *
 * A fitted counterweight is wrong far from the data, and words that call for one another take H
 * there. So a fence takes weight away in step with H's Mahalanobis distance past a radius.
 */
#ifndef TRF_VECTORS_H
#define TRF_VECTORS_H

#include <math.h>

#include "core/vec.h"
#include "trf/layout.h"

typedef struct {
    float summary[TRF_MAX_RANK]; /* H */
    float units[TRF_MAX_RANK];
    float trespass; /* How far H is past the fence. */
} trf_history;

TRF_INLINE float trf_dot(const float *a, const float *b, int size) {
    trf_vec sum = {0};
    for (int i = 0; i < size; i += TRF_LANES) sum += trf_load(a + i) * trf_load(b + i);
    return trf_sum_lanes(sum);
}

/* The offset of a word's row, or of class c's as word number `words + c`. */
TRF_INLINE size_t trf_row(const trf_layout *layout, int32_t symbol) {
    return (size_t)symbol * layout->vectors.rank;
}

TRF_INLINE size_t trf_class_row(const trf_layout *layout, int32_t class) {
    return trf_row(layout, layout->words + class);
}

/* A word counts once, where it is nearest. Otherwise one that calls for itself would do so ever
 * more loudly as it was repeated. */
TRF_INLINE int trf_is_repeated(const int32_t *at, int distance) {
    int repeated = 0;
    for (int d = 1; d < distance; d++) repeated |= at[-d] == at[-distance];
    return repeated;
}

static inline void trf_summarise(const trf_layout *layout, const int32_t *at, int depth,
                                 trf_history *history) {
    const trf_vectors *v = &layout->vectors;
    memset(history->summary, 0, v->rank * sizeof(float));
    for (int d = 1; d <= depth && d <= v->reach; d++) {
        if (trf_is_repeated(at, d)) continue;
        const float *word = v->inputs + trf_row(layout, at[-d]);
        const float *class = v->inputs + trf_class_row(layout, layout->class_of[at[-d]]);
        const float *gate = v->gates + trf_row(layout, d - 1);
        for (int i = 0; i < v->rank; i += TRF_LANES) {
            trf_vec term = trf_load(gate + i) * (trf_load(word + i) + trf_load(class + i));
            trf_store(history->summary + i, trf_load(history->summary + i) + term);
        }
    }
}

/* `size` outputs of a matrix that has a row for each element of H, and then a row of biases. */
TRF_INLINE void trf_transform(const float *matrix, const float *summary, int rank, int size,
                              float floor, float *outputs) {
    for (int u = 0; u < size; u += TRF_LANES) {
        /* Four running sums hide the latency of a multiply-add. */
        trf_vec sums[4] = {trf_load(matrix + (size_t)rank * size + u)};
        for (int i = 0; i < rank; i += 4)
            for (int j = 0; j < 4; j++)
                sums[j] += summary[i + j] * trf_load(matrix + (i + j) * size + u);
        trf_vec sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        trf_store(outputs + u, trf_max(sum, trf_splat(floor)));
    }
}

static inline void trf_rectify(const trf_vectors *v, trf_history *history) {
    float whitened[TRF_MAX_RANK];
    trf_transform(v->hidden, history->summary, v->rank, v->units, 0, history->units);
    trf_transform(v->fence, history->summary, v->rank, v->rank, -INFINITY, whitened);
    history->trespass = fmaxf(sqrtf(trf_dot(whitened, whitened, v->rank)) - *v->radius, 0);
}

/* One counterweight: `row` of the slopes and `head` of the heads. */
TRF_INLINE float trf_counterweight(const trf_vectors *v, const trf_history *history, size_t row,
                                   int32_t head) {
    return trf_dot(v->slopes + row, history->summary, v->rank) +
           trf_dot(v->heads + (size_t)head * v->units, history->units, v->units);
}

/* All that the vectors give to the words of `class` alike. */
static inline float trf_class_pairs(const trf_layout *layout, const trf_history *history,
                                    int32_t last_word, int32_t class) {
    const trf_vectors *v = &layout->vectors;
    return trf_dot(v->outputs + trf_class_row(layout, class), history->summary, v->rank) +
           trf_counterweight(v, history, trf_row(layout, last_word), layout->classes) +
           trf_counterweight(v, history, trf_class_row(layout, class), class) - history->trespass;
}

/* All that the vectors give to the symbol at `at`. */
static inline float trf_pairs(const trf_layout *layout, const int32_t *at, int depth) {
    const trf_vectors *v = &layout->vectors;
    if (!v->rank) return 0;
    trf_history history;
    trf_summarise(layout, at, depth, &history);
    trf_rectify(v, &history);
    return trf_class_pairs(layout, &history, at[-1], layout->class_of[*at]) +
           trf_dot(v->outputs + trf_row(layout, *at), history.summary, v->rank);
}

/* Add out · H to the scores of `count` symbols, from number `first` on. */
static inline void trf_add_pairs(const trf_layout *layout, const trf_history *history,
                                 int32_t first, int count, float *scores) {
    const trf_vectors *v = &layout->vectors;
    for (int i = 0; v->rank && i < count; i++)
        scores[i] += trf_dot(v->outputs + trf_row(layout, first + i), history->summary, v->rank);
}

#endif
