/* Random numbers: a hashed counter (SplitMix64). A stream's whole state is one integer, so each
 * chain can own one and a checkpoint can store it. */
#ifndef TRF_RNG_H
#define TRF_RNG_H

#include "core/hash.h"

typedef uint64_t trf_rng;

static inline trf_rng trf_rng_start(uint64_t seed, uint64_t stream) {
    return trf_hash_mix(trf_hash_mix(seed + TRF_GOLDEN) + stream);
}

static inline uint64_t trf_rng_bits(trf_rng *rng) { return trf_hash_mix(*rng += TRF_GOLDEN); }

/* Uniform on [0, 1). */
static inline double trf_rng_uniform(trf_rng *rng) {
    return (double)(int64_t)(trf_rng_bits(rng) >> 11) * 0x1p-53;
}

/* Uniform on 0 .. count - 1. */
static inline size_t trf_rng_below(trf_rng *rng, size_t count) {
    return trf_hash_slot(trf_rng_bits(rng), count);
}

#endif
