/* The products in pairs are |Σ v|² - Σ |v|², so they cost one addition for each word. */
#include <math.h>

#include "core/vec.h"
#include "trf/potentials/sentence.h"

enum { AHEAD = 8 };

void TRF_SIMD(trf_topic_run)(const int32_t *words, const int64_t *offsets, size_t count,
                             const float *vectors, int rank, double *agreements) {
    for (size_t i = 0; i < count; i++) {
        float sum[TRF_MAX_TOPICS];
        trf_vec squares = {0};
        trf_seen seen = {0};
        memset(sum, 0, rank * sizeof *sum);
        for (int64_t at = offsets[i]; at < offsets[i + 1]; at++) {
            for (int k = 0; k < rank && at + AHEAD < offsets[count]; k += 16)
                __builtin_prefetch(vectors + (size_t)words[at + AHEAD] * rank + k);
            if (trf_seen_add(&seen, words + offsets[i], at - offsets[i])) continue;
            const float *vector = vectors + (size_t)words[at] * rank;
            for (int k = 0; k < rank; k += TRF_LANES) {
                const trf_vec part = trf_load(vector + k);
                trf_store(sum + k, trf_load(sum + k) + part);
                squares += part * part;
            }
        }
        const double own = trf_sum_lanes(squares);
        agreements[i] = (trf_dot(sum, sum, rank) - own) / sqrt(own + 1);
    }
}
