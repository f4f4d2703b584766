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
#include "trf/local.h"

static const int32_t *target_of(const trf_layout *layout, const int32_t *windows, size_t i) {
    return windows + i * (size_t)(layout->reach + 1) + layout->reach;
}

trf_status TRF_SIMD(trf_local_norms)(const trf_field *field, const int32_t *windows, size_t count,
                                     float *log_norms, float *log_q) {
    trf_step step;
    TRF_TRY(trf_step_open(&step, &field->layout));
    for (size_t i = 0; i < count; i++) {
        const int32_t *at = target_of(&field->layout, windows, i);
        const int32_t class = field->layout.class_of[*at];
        trf_step_to(&step, field, at, trf_depth(&field->layout, at));
        trf_score_classes(&step, field);
        trf_softmax(&step.classes, 1);
        trf_score_words(&step, field, class);
        trf_softmax(&step.words, 1);
        log_norms[2 * i] = step.classes.log_sum;
        log_norms[2 * i + 1] = step.words.log_sum;
        log_q[i] = step.classes.scores[class] - step.classes.log_sum +
                   step.words.scores[*at - field->layout.class_starts[class]] - step.words.log_sum;
    }
    trf_step_close(&step);
    return TRF_OK;
}

trf_status TRF_SIMD(trf_local_potentials)(const trf_field *field, const int32_t *windows,
                                          size_t count, float *potentials) {
    const trf_layout *layout = &field->layout;
    trf_step step;
    TRF_TRY(trf_step_open(&step, layout));
    for (size_t i = 0; i < count; i++, potentials += layout->words) {
        const int32_t *at = target_of(layout, windows, i);
        trf_step_to(&step, field, at, trf_depth(layout, at));
        trf_score_vocabulary(&step, field);
        for (int32_t c = 0; c < layout->classes; c++) {
            trf_find_groups(field, c, &step.path);
            float shared = trf_class_potential(&step, field, c);
            for (int32_t w = layout->class_starts[c]; w < layout->class_starts[c + 1]; w++)
                potentials[w] = shared + step.vocabulary[w];
        }
    }
    trf_step_close(&step);
    return TRF_OK;
}

static void filter(float *weights, const trf_flattening *flattening, const size_t *features,
                   int count, float residual) {
    float *variances = flattening->variances, total = flattening->noise;
    for (int k = 0; k < count; k++) total += variances[features[k]];
    for (int k = 0; k < count; k++) {
        float *variance = variances + features[k], gain = *variance / total;
        weights[features[k]] -= gain * residual;
        *variance = fmaxf(*variance * (1 - gain), flattening->least_variance);
    }
}

static inline void add_scaled(float *restrict to, const float *restrict from, float scale,
                              int size) {
    for (int i = 0; i < size; i += TRF_LANES)
        trf_store(to + i, trf_load(to + i) + scale * trf_load(from + i));
}

/* A gradient step for both counterweights of the vectors. Dividing by the power of what a weight
 * multiplies keeps a step from overshooting where H is large, which is where loops live. */
static void fit_counterweights(const trf_vectors *v, const trf_history *history, float rate,
                               const size_t rows[2], const int32_t heads[2],
                               const float residuals[2]) {
    float summary_rate = rate / (1 + trf_dot(history->summary, history->summary, v->rank));
    float unit_rate = rate / (1 + trf_dot(history->units, history->units, v->units));
    float back[TRF_MAX_RANK], head_power = 1;
    memset(back, 0, v->units * sizeof(float));
    for (int level = 0; level < 2; level++) {
        float *head = v->heads + (size_t)heads[level] * v->units, error = residuals[level];
        add_scaled(back, head, error, v->units);
        head_power += trf_dot(head, head, v->units);
        add_scaled(head, history->units, -unit_rate * error, v->units);
        add_scaled(v->slopes + rows[level], history->summary, -summary_rate * error, v->rank);
    }
    for (int u = 0; u < v->units; u++) back[u] = history->units[u] > 0 ? back[u] / head_power : 0;
    for (int i = 0; i <= v->rank; i++) {
        float input = i < v->rank ? history->summary[i] : 1;
        add_scaled(v->hidden + i * v->units, back, -summary_rate * input, v->units);
    }
}

static void flatten_window(const trf_field *field, trf_flattening *flattening, const int32_t *at,
                           const float log_norms[2]) {
    const trf_layout *layout = &field->layout;
    const int32_t class = layout->class_of[*at];
    float residuals[2] = {log_norms[0], log_norms[1]};
    size_t features[2][TRF_MAX_TAPS];
    int counts[2] = {0, 0};
    trf_step step;
    trf_step_to(&step, field, at, trf_depth(layout, at));
    trf_find_groups(field, class, &step.path);
    for (int k = 0; k < step.path.count; k++) {
        features[0][counts[0]++] = step.path.context[k];
        if (step.path.group[k] < 0) continue;
        features[1][counts[1]++] = field->first_group + step.path.group[k];
        residuals[1] -= field->proposal[step.path.group[k]];
    }
    for (int level = 0; level < 2; level++)
        for (int k = 0; k < counts[level]; k++) {
            __builtin_prefetch(flattening->variances + features[level][k]);
            residuals[level] += field->weights[features[level][k]];
        }
    if (layout->vectors.rank) {
        const size_t rows[2] = {trf_row(layout, at[-1]), trf_class_row(layout, class)};
        const int32_t heads[2] = {layout->classes, class};
        /* The fence is left out, or the units would learn to cancel it. */
        for (int level = 0; level < 2; level++)
            residuals[level] +=
                trf_counterweight(&layout->vectors, &step.history, rows[level], heads[level]);
        fit_counterweights(&layout->vectors, &step.history, flattening->vector_rate, rows, heads,
                           residuals);
    }
    for (int level = 0; level < 2; level++) {
        flattening->squares[level] += residuals[level] * residuals[level];
        filter(field->weights, flattening, features[level], counts[level], residuals[level]);
    }
}

void TRF_SIMD(trf_local_flatten)(const trf_field *field, trf_flattening *flattening,
                                 const int32_t *windows, const float *log_norms, size_t count) {
    for (size_t i = 0; i < count; i++)
        flatten_window(field, flattening, target_of(&field->layout, windows, i), log_norms + 2 * i);
}
