/* A finished low-rank potential's two matrices, in 16 bits: see low_rank_simd.c.
 *
 * Their columns are in strips, the hidden units' and then the whitening's. A column is scaled to
 * the length TRF_FIXED_LENGTH, and so is H, so that no sum of products can overflow 32 bits.
 */
#ifndef TRF_SCORING_LOW_RANK_H
#define TRF_SCORING_LOW_RANK_H

#include "trf/potentials/low_rank.h"

enum { TRF_STRIP = 32, TRF_FIXED_LENGTH = 32000, STRIPS = RADIUS + 1 /* One more of its arrays. */ };

typedef struct {
    _Alignas(64) int16_t pairs[MAX_RANK / 2][TRF_STRIP][2]; /* Two rows' weights stand together. */
    float scales[TRF_STRIP], biases[TRF_STRIP];
    int32_t pair_count; /* The rest are zeros, as half of a triangular whitening is. */
} trf_strip;

/* Give the potential the strips that `add_scores` needs. NULL if there is no memory; otherwise
 * release them with free(). */
trf_strip *trf_low_rank_round(trf_potential *potential);

#endif
