/* The (attribute, target) pairs that occur in training data. */
#ifndef TRF_PAIRS_H
#define TRF_PAIRS_H

#include "chain/linear.h"

typedef struct {
    int64_t *keys; /* [count] attribute·2^32 + target, rising. The caller frees both arrays. */
    double *sums;  /* [count] Σ weight·value over the pair's occurrences. */
    size_t count, key_capacity, sum_capacity;
} trf_pairs;

/* `targets` [length, 2] gives each token's target for attributes whose `is_edge` is 0 and 1. Each
 * is below `target_count`, or negative for none. `weights` has one number for each token. */
trf_status trf_pairs_count(trf_pairs *pairs, const trf_tokens *tokens, size_t length,
                           const int32_t *targets, const float *weights, const uint8_t *is_edge,
                           size_t attribute_count, size_t target_count);

#endif
