#include "trf/training/joint.h"

void TRF_SIMD(trf_joint_pull)(float *restrict weights, const float *restrict scales,
                                 const float *restrict means, size_t count, float gain,
                                 float penalty) {
    for (size_t i = 0; i < count; i++)
        weights[i] += gain * scales[i] * (means[i] - penalty * weights[i]);
}
