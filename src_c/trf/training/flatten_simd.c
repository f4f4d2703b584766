/* From q to a random field. Scoring must not sum over rivals, so ln z(h) and ln z(h, c) are
 * cancelled by counterweights that can be looked up:
 *
 *     Σ context weights ≈ -ln z(h),        Σ (group weight - its proposal) ≈ -ln z(h, c).
 *
 * Each is a sparse regression, solved by a Kalman filter that keeps only the diagonal: a residual
 * is shared out by how unsure each weight still is, so rare contexts learn at first sight and
 * leave the common ones alone.
 */
#include "trf/conditional.h"
#include "trf/training/local.h"

static void filter(float *weights, const trf_flattening *flattening, const size_t *features,
                   int count, float residual) {
    float *variances = flattening->variances, total = flattening->noise;
    for (int k = 0; k < count; k++) total += variances[features[k]];
    for (int k = 0; k < count; k++) {
        float *variance = variances + features[k], gain = *variance / total;
        weights[features[k]] -= gain * residual;
        if (*variance) *variance = fmaxf(*variance * (1 - gain), flattening->least_variance);
    }
}

static void flatten_window(const trf_field *field, trf_flattening *flattening, const int32_t *at,
                           const float log_norms[2]) {
    const trf_layout *layout = &field->layout;
    const int32_t class = layout->class_of[*at];
    float residuals[2] = {log_norms[0], log_norms[1]};
    size_t features[2][TRF_MAX_PLACEMENTS];
    int counts[2] = {0, 0};
    trf_step step;
    trf_step_to(&step, field, at, trf_depth(layout, at));
    trf_find_groups(field, class, &step.path);
    for (int k = 0; k < step.path.count; k++) {
        features[0][counts[0]++] = step.path.context[k];
        if (step.path.group[k] < 0 || !field->proposal) continue;
        features[1][counts[1]++] = field->first_group + step.path.group[k];
        residuals[1] -= field->proposal[step.path.group[k]];
    }
    for (int level = 0; level < 2; level++)
        for (int k = 0; k < counts[level]; k++) {
            __builtin_prefetch(flattening->variances + features[level][k]);
            residuals[level] += field->weights[features[level][k]];
        }
    const trf_history *last = step.histories + field->potentials.count;
    for (const trf_history *h = step.histories; h < last; h++)
        trf_kind_of(h)->add_counterweights(h, class, residuals);
    for (const trf_history *h = step.histories; h < last; h++)
        trf_kind_of(h)->fit_counterweights(h, class, residuals, flattening->potential_rate);
    for (int level = 0; level < 2; level++) {
        flattening->squares[level] += residuals[level] * residuals[level];
        filter(field->weights, flattening, features[level], counts[level], residuals[level]);
    }
}

void TRF_SIMD(trf_local_flatten)(const trf_field *field, trf_flattening *flattening,
                                 const int32_t *windows, const float *log_norms, size_t count) {
    for (size_t i = 0; i < count; i++)
        flatten_window(field, flattening, trf_window_end(&field->layout, windows, i),
                       log_norms + 2 * i);
}
