#include "trf/field.h"

#include "trf/conditional.h"

void TRF_SIMD(trf_field_list)(const trf_field *field, const int32_t *stream, size_t count,
                              int32_t *features, int64_t *ends) {
    size_t found[3 * TRF_MAX_PLACEMENTS];
    int64_t listed = 0;
    for (size_t t = 0; t < count; t++) {
        const int32_t *at = stream + t + 1;
        int size = trf_find_features(field, at, 0, trf_depth(&field->layout, at), found);
        for (int k = 0; k < size; k++) features[listed++] = (int32_t)found[k];
        ends[t] = listed;
    }
}

void TRF_SIMD(trf_field_score)(const trf_field *field, const int32_t *stream, size_t count,
                               float *scores) {
    for (size_t first = 0; first < count; first += TRF_PATHS) {
        const int32_t *at = stream + 1 + first;
        trf_path paths[TRF_PATHS];
        const int found = trf_find_paths(field, at, 1, count - first, paths);
        for (int i = 0; i < found; i++) trf_ask_words(field, paths + i);
        for (int i = 0; i < found; i++, at++) {
            size_t features[3 * TRF_MAX_PLACEMENTS];
            float sum = trf_potentials_score(&field->potentials, &field->layout, at,
                                             trf_depth(&field->layout, at));
            for (int k = trf_list_features(field, paths + i, *at, features); k--;)
                sum += field->weights[features[k]];
            scores[first + i] = sum;
        }
    }
}

trf_status TRF_SIMD(trf_field_score_next)(const trf_field *field, const int32_t *windows,
                                          size_t count, float *scores) {
    const trf_layout *layout = &field->layout;
    trf_step step;
    TRF_TRY(trf_step_open(&step, layout));
    for (size_t i = 0; i < count; i++, scores += layout->words) {
        const int32_t *at = trf_window_end(layout, windows, i);
        trf_find_contexts(field, at, 0, trf_depth(layout, at), &step.path);
        trf_read_histories(&step, field, at, trf_depth(layout, at));
        trf_score_vocabulary(&step, field);
        for (int32_t c = 0; c < layout->classes; c++) {
            trf_find_groups(field, c, &step.path);
            float shared = trf_shared_score(&step, field, c);
            for (int32_t w = layout->class_starts[c]; w < layout->class_starts[c + 1]; w++)
                scores[w] = shared + step.vocabulary[w];
        }
    }
    trf_step_close(&step);
    return TRF_OK;
}
