/* The dense half of a step of joint SA. */
#ifndef TRF_JOINT_H
#define TRF_JOINT_H

#include "trf/field.h"

/* weights += gain · scales · (means - penalty · weights) */
TRF_SIMD_DECLARE(void, trf_joint_pull, float *weights, const float *scales, const float *means,
                 size_t count, float gain, float penalty);

#endif
