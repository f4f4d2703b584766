#include "trf/scoring/scorer.h"

enum { AHEAD = 16 };

trf_status trf_scorer_add(trf_bucket *buckets, size_t size, const uint64_t *keys,
                          const float *weights, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count)
            __builtin_prefetch(buckets + trf_home(trf_scatter(keys[i + AHEAD]), size));
        uint64_t scattered = trf_scatter(keys[i]);
        size_t at = trf_home(scattered, size), free = 0;
        while (buckets[at].checks[TRF_BUCKET_SIZE - 1])
            if (++at == size + TRF_SPILL_BUCKETS - 1) return TRF_TOO_LARGE;
        while (buckets[at].checks[free]) free++;
        buckets[at].checks[free] = trf_check(scattered);
        buckets[at].weights[free] = weights[i];
    }
    return TRF_OK;
}
