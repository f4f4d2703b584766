/* Binary units, a vector at a time. For *_simd.c files. */
#ifndef TRF_LOGISTIC_H
#define TRF_LOGISTIC_H

#include "core/rng.h"
#include "core/vec.h"

TRF_INLINE trf_vec trf_logistic(trf_vec x) { return 1.0f / (1.0f + trf_exp(-x)); }

/* Uniform on (0, 1), symmetric about a half, in a form that compilers vectorise. */
TRF_INLINE float trf_logistic_uniform(trf_rng *rng) {
    return ((float)(int32_t)(trf_rng_bits(rng) >> 41) + 0.5f) * 0x1p-23f;
}

#endif
