/* Self-normalisation. Scoring must not sum over rivals, so ln z(h) and ln z(h, c) are
 * cancelled by context biases that can be looked up:
 *
 *     Σ context weights ≈ -ln z(h),        Σ (group weight - its proposal) ≈ -ln z(h, c).
 *
 * Each is a sparse regression, solved by a Kalman filter that keeps only the diagonal: a residual
 * is shared out by how unsure each weight still is, so rare contexts learn at first sight and
 * leave the common ones alone.
 *
 * A run of words that spans every other pattern needs no regression. It decides which features
 * hold, and so both sums, and its own biases can cancel what the shorter ones leave.
 */
#include "trf/conditional.h"
#include "trf/training/local.h"

static void filter(float *weights, const trf_regression *regression, const size_t *features,
                   int count, float residual) {
    float *variances = regression->variances, total = regression->noise;
    for (int k = 0; k < count; k++) total += variances[features[k]];
    for (int k = 0; k < count; k++) {
        float *variance = variances + features[k], gain = *variance / total;
        weights[features[k]] -= gain * residual;
        if (*variance) *variance = fmaxf(*variance * (1 - gain), regression->least_variance);
    }
}

static void regress_window(const trf_field *field, trf_regression *regression, const int32_t *at,
                           const trf_path *path, const float log_norms[2]) {
    const int32_t class = field->layout.class_of[*at];
    float residuals[2] = {log_norms[0], log_norms[1]};
    size_t features[2][TRF_MAX_PLACEMENTS];
    int counts[2] = {0, 0};
    trf_step step;
    trf_read_histories(&step, field, at, trf_depth(&field->layout, at));
    for (int k = 0; k < path->count; k++) {
        features[0][counts[0]++] = path->context[k];
        if (path->group[k] < 0 || !field->proposal) continue;
        features[1][counts[1]++] = field->first_group + path->group[k];
        residuals[1] -= field->proposal[path->group[k]];
    }
    for (int level = 0; level < 2; level++)
        for (int k = 0; k < counts[level]; k++) residuals[level] += field->weights[features[level][k]];
    const trf_history *last = step.histories + field->potentials.count;
    for (const trf_history *h = step.histories; h < last; h++)
        trf_kind_of(h)->add_biases(h, class, residuals);
    for (const trf_history *h = step.histories; h < last; h++)
        trf_kind_of(h)->fit_biases(h, class, residuals, regression->potential_rate);
    for (int level = 0; level < 2; level++) {
        regression->squares[level] += residuals[level] * residuals[level];
        filter(field->weights, regression, features[level], counts[level], residuals[level]);
    }
}

static void ask_variances(const trf_field *field, const float *variances, const trf_path *path) {
    for (int k = 0; k < path->count; k++) {
        trf_fetch(variances + path->context[k]);
        if (path->group[k] < 0 || !field->proposal) continue;
        trf_fetch(variances + field->first_group + path->group[k]);
        trf_fetch(field->proposal + path->group[k]);
    }
}

void TRF_SIMD(trf_local_regress)(const trf_field *field, trf_regression *regression,
                                 const int32_t *windows, const float *log_norms, size_t count) {
    const size_t width = field->layout.reach + 1;
    for (size_t first = 0; first < count; first += TRF_PATHS) {
        const int32_t *at = trf_window_end(&field->layout, windows, first);
        trf_path paths[TRF_PATHS];
        const int found = trf_find_paths(field, at, width, count - first, paths);
        for (int i = 0; i < found; i++) ask_variances(field, regression->variances, paths + i);
        for (int i = 0; i < found; i++)
            regress_window(field, regression, at + i * width, paths + i, log_norms + 2 * (first + i));
    }
}

static void solve(const trf_field *field, trf_step *step, int32_t context) {
    float *group_weights = field->weights + field->first_group;
    const trf_path *path = &step->path;
    trf_score_classes(step, field);
    trf_softmax(&step->classes, 1);
    float residual = step->classes.log_sum;
    for (int k = 0; k < path->count; k++) residual += field->weights[path->context[k]];
    field->weights[context] -= residual;
    for (int32_t g = field->group_starts[context]; g < field->group_starts[context + 1]; g++) {
        trf_score_words(step, field, field->group_classes[g]);
        trf_softmax(&step->words, 1);
        residual = step->words.log_sum;
        for (int k = 0; k < path->count; k++)
            if (path->group[k] >= 0)
                residual += group_weights[path->group[k]] - field->proposal[path->group[k]];
        group_weights[g] -= residual;
    }
}

trf_status TRF_SIMD(trf_local_solve)(const trf_field *field, const int32_t *contexts,
                                     const int32_t *histories, int size, size_t count) {
    trf_step step;
    TRF_TRY(trf_step_open(&step, &field->layout));
    for (size_t first = 0; first < count; first += TRF_PATHS) {
        const int found = count - first < TRF_PATHS ? (int)(count - first) : TRF_PATHS;
        trf_path paths[TRF_PATHS];
        uint64_t keys[TRF_PATHS][TRF_MAX_PLACEMENTS];
        for (int i = 0; i < found; i++)
            trf_ask_contexts(field, histories + (first + i + 1) * size, 0, size, paths + i, keys[i]);
        for (int i = 0; i < found; i++) trf_read_contexts(field, keys[i], paths + i);
        for (int i = 0; i < found; i++) trf_ask_classes(field, paths + i);
        for (int i = 0; i < found; i++) {
            step.path = paths[i];
            solve(field, &step, contexts[first + i]);
        }
    }
    trf_step_close(&step);
    return TRF_OK;
}
