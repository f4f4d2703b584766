/* The products in pairs are |Σ v|² - Σ |v|², so they cost one addition for each word. */
#include <math.h>

#include "core/vec.h"
#include "trf/potentials/sentence.h"

enum { CHUNK = 128, AHEAD = 32, VECTORS = TRF_PAD / TRF_LANES };

/* Add some words' vectors to `sum`, and give their squares. */
TRF_INLINE trf_vec add_vectors(const float *const *rows, int count, int rank, float *sum) {
    trf_vec squares = {0};
    for (int k = 0; k < rank; k += TRF_PAD) {
        trf_vec sums[VECTORS], own[VECTORS] = {0};
        memcpy(sums, sum + k, sizeof sums);
        for (int t = 0; t < count; t++)
            for (int v = 0; v < VECTORS; v++) {
                const trf_vec part = trf_load(rows[t] + k + v * TRF_LANES);
                sums[v] += part;
                own[v] += part * part;
            }
        memcpy(sum + k, sums, sizeof sums);
        for (int v = 0; v < VECTORS; v++) squares += own[v];
    }
    return squares;
}

void TRF_SIMD(trf_topic_run)(const int32_t *words, const int64_t *offsets, size_t count,
                             const float *vectors, int rank, double *agreements) {
    trf_seen seen = {0};
    for (size_t i = 0; i < count; i++) {
        const int32_t *sentence = words + offsets[i];
        const int64_t length = offsets[i + 1] - offsets[i], left = offsets[count] - offsets[i];
        float sum[TRF_MAX_TOPICS] = {0};
        trf_vec squares = {0};
        for (int64_t t = 0; t < length;) {
            const float *rows[CHUNK];
            int distinct = 0;
            for (; t < length && distinct < CHUNK; t++) {
                rows[distinct] = vectors + (size_t)sentence[t] * rank;
                const float *later = vectors + (size_t)sentence[t < left - AHEAD ? t + AHEAD : t] * rank;
                __builtin_prefetch(later);
                __builtin_prefetch(later + rank - 1);
                distinct += !trf_seen_add(&seen, sentence, t);
            }
            squares += add_vectors(rows, distinct, rank, sum);
        }
        const double own = trf_sum_lanes(squares);
        agreements[i] = (trf_dot(sum, sum, rank) - own) / sqrt(own + 1);
    }
}
