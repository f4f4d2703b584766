/* Scoring from one flat hash table, which is stored in the model file and read in place.
 *
 * A bucket is one cache line. It keeps 32 bits of each key, so about one look-up in a billion
 * takes another feature's weight. A full bucket spills into the next.
 */
#ifndef TRF_SCORER_H
#define TRF_SCORER_H

#include "core/simd.h"
#include "core/status.h"
#include "trf/potentials/potential.h"
#include "trf/scoring/compact.h"

#define TRF_BUCKET_SIZE 8
/* Buckets after the `size` that keys hash to. The very last is empty, and ends every search. */
#define TRF_SPILL_BUCKETS 32

typedef struct {
    uint32_t checks[TRF_BUCKET_SIZE]; /* Filled from the front; 0 where empty. */
    float weights[TRF_BUCKET_SIZE];
} trf_bucket;

static inline uint32_t trf_home(uint64_t scattered, size_t size) {
    return (uint32_t)((scattered >> 32) * (uint32_t)size >> 32);
}

static inline uint32_t trf_check(uint64_t scattered) { return (uint32_t)scattered | 1; }

/* Add features to a table that has room for them. A feature is found only if the context and the
 * group above it are there too. */
trf_status trf_scorer_add(trf_bucket *buckets, size_t size, const uint64_t *keys,
                          const float *weights, size_t count);

typedef struct {
    trf_layout layout;
    trf_potentials potentials;
    const trf_bucket *buckets; /* NULL if the features are in `compact`. */
    size_t size;
    trf_compact compact;
} trf_scorer;

/* s(w | h) for each of at[0 .. count). `depth` symbols can be read behind the first: as many as its
 * sentence has, or TRF_MAX_REACH. A position's score does not depend on how a text is cut. */
TRF_SIMD_DECLARE(void, trf_scorer_run, const trf_scorer *scorer, const int32_t *at, int depth,
                 size_t count, float *scores);

#endif
