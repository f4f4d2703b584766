/* Held-out smoothing of q: a weight becomes scale · weight + shift, with a scale and a shift for
 * each bin of features.
 *
 * Every node of the tree is in a band, by its count in the training text. The bin of a group or a
 * word is its table, its level, its owner's band and its own.
 */
#ifndef TRF_SMOOTHING_H
#define TRF_SMOOTHING_H

#include "core/simd.h"
#include "trf/field.h"

typedef struct {
    float scale, shift;
} trf_change;

typedef struct {
    const uint8_t *bands; /* [features], the same throughout a whole row of groups. */
    int32_t band_count;
    const trf_change *changes; /* [tables][groups, words][bands][bands] */
    trf_change *slopes;        /* Likewise. The loss's gradient is added to it. */
    double loss;               /* Out: minus the log-likelihood under the changed weights. */
} trf_smoothing;

/* The loss and its slopes on stream[1 .. count]. The field stays as it is. */
TRF_SIMD_DECLARE(trf_status, trf_smoothing_evaluate, const trf_field *field,
                 trf_smoothing *smoothing, const int32_t *stream, size_t count);

#endif
