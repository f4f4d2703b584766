#include "trf/features.h"

#include "trf/conditional.h"

void TRF_SIMD(trf_features_list)(const trf_field *field, const int32_t *stream, size_t count,
                                 int32_t *features, int64_t *ends) {
    size_t found[3 * TRF_MAX_TAPS];
    int64_t listed = 0;
    for (size_t t = 0; t < count; t++) {
        const int32_t *at = stream + t + 1;
        int size = trf_find_features(field, at, trf_depth(&field->layout, at), found);
        for (int k = 0; k < size; k++) features[listed++] = (int32_t)found[k];
        ends[t] = listed;
    }
}

void TRF_SIMD(trf_features_add)(const trf_field *field, const int32_t *stream, size_t count,
                                float *potentials) {
    for (size_t t = 1; t <= count; t++)
        *potentials++ = trf_potential(field, stream + t, trf_depth(&field->layout, stream + t));
}

void TRF_SIMD(trf_features_pull)(float *restrict weights, const float *restrict scales,
                                 const float *restrict means, size_t count, float gain,
                                 float penalty) {
    for (size_t i = 0; i < count; i++)
        weights[i] += gain * scales[i] * (means[i] - penalty * weights[i]);
}
