/* The features of a stream, and the dense half of a step of joint SA. */
#ifndef TRF_FEATURES_H
#define TRF_FEATURES_H

#include "core/simd.h"
#include "trf/field.h"

/* List the features that hold at each of stream[1 .. count], in at most 3 · taps · count places.
 * Those of position t end at ends[t]. */
TRF_SIMD_DECLARE(void, trf_features_list, const trf_field *field, const int32_t *stream,
                 size_t count, int32_t *features, int64_t *ends);

/* s(w | h) for each of stream[1 .. count]. It is slower than the scorer, but needs no table. */
TRF_SIMD_DECLARE(void, trf_features_add, const trf_field *field, const int32_t *stream,
                 size_t count, float *potentials);

/* weights += gain · scales · (means - penalty · weights) */
TRF_SIMD_DECLARE(void, trf_features_pull, float *weights, const float *scales, const float *means,
                 size_t count, float gain, float penalty);

#endif
