/* Joint SA's step for the weights of the sparse features:
 *
 *     λ += gain · scale · (the text's mean of f - the samples' mean of f - penalty · λ).
 *
 * The samples touch few features, and the other two terms touch all. So the features are dealt into
 * slices, and each step gives one slice those terms for as many steps as there are slices.
 */
#ifndef TRF_JOINT_H
#define TRF_JOINT_H

#include "trf/field.h"

typedef struct {
    float gain;
    const float *scales; /* [features], 0 for those that stay as they are. */
    const float *pulls;  /* [features], scale · the text's mean. */
    const float *decays; /* [features], scale · penalty. */
    size_t features;
    int32_t slice, slices;
    float *averages; /* [features], or NULL. The slice's move this share of the way to λ. */
    float share;

    int32_t count, width;
    const int32_t *sentences; /* [count][width], as chains keep them. */
    const double *importances; /* [count], which sum to about 1. */
} trf_joint_step;

/* The result does not depend on the number of threads. */
TRF_SIMD_DECLARE(trf_status, trf_joint_ascend, const trf_field *field, const trf_joint_step *step,
                 int threads);

#endif
