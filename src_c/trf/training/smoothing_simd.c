#include "trf/training/smoothing.h"

#include "trf/conditional.h"

/* The weights that one owner gives to a choice. Unless the row is whole, a list says whose. */
typedef struct {
    const float *weights;
    const uint8_t *bands;
    const uint16_t *classes;
    const int32_t *words;
    int size, first_word;
    size_t first_bin;
} row;

static inline int is_whole(const row *r) { return !r->classes && !r->words; }

static inline int rival(const row *r, int i) {
    return r->classes ? r->classes[i] : r->words[i] - r->first_word;
}

static size_t first_bin(const trf_smoothing *s, const trf_placement *placement, int level,
                        size_t owner) {
    const size_t kind = 2 * placement->table + level;
    return (kind * s->band_count + s->bands[owner]) * s->band_count;
}

static int list_groups(const trf_field *field, const trf_smoothing *s, const trf_path *path,
                       row *rows) {
    for (int k = 0; k < path->count; k++) {
        const int32_t *span = field->group_starts + path->context[k], size = span[1] - span[0];
        rows[k] = (row){field->proposal + *span, s->bands + field->first_group + *span,
                        size < field->layout.classes ? field->group_classes + *span : NULL, NULL,
                        size, 0, first_bin(s, path->placement[k], 0, path->context[k])};
        trf_prefetch_row(field->proposal, span);
        trf_fetch(rows[k].bands);
    }
    return path->count;
}

static int list_words(const trf_field *field, const trf_smoothing *s, const trf_path *path,
                      int32_t first_word, row *rows) {
    int count = 0;
    for (int k = 0; k < path->count; k++) {
        if (!trf_has_words(path, k)) continue;
        const int32_t *span = field->word_starts + path->group[k];
        const size_t first = field->first_word + *span, owner = field->first_group + path->group[k];
        rows[count++] = (row){field->weights + first, s->bands + first, NULL, field->words + *span,
                              span[1] - span[0], first_word,
                              first_bin(s, path->placement[k], 1, owner)};
        trf_fetch(s->bands + first);
    }
    return count;
}

/* A whole row has one bin, and a shift of all its scores would change nothing. */
static void add_scores(const trf_smoothing *s, const row *r, float *scores) {
    const trf_change *changes = s->changes + r->first_bin;
    if (is_whole(r)) {
        const float scale = changes[*r->bands].scale;
        for (int i = 0; i < r->size; i += TRF_LANES)
            trf_store(scores + i,
                      trf_load(scores + i) + scale * trf_load_first(r->weights + i, r->size - i));
        return;
    }
    for (int i = 0; i < r->size; i++) {
        const trf_change change = changes[r->bands[i]];
        scores[rival(r, i)] += change.scale * r->weights[i] + change.shift;
    }
}

static void add_slopes(const trf_smoothing *s, const row *r, const float *residuals) {
    trf_change *slopes = s->slopes + r->first_bin;
    if (is_whole(r)) {
        trf_vec sum = {0};
        for (int i = 0; i < r->size; i += TRF_LANES)
            sum += trf_load(residuals + i) * trf_load_first(r->weights + i, r->size - i);
        slopes[*r->bands].scale += trf_sum_lanes(sum);
        return;
    }
    for (int i = 0; i < r->size; i++) {
        const float residual = residuals[rival(r, i)];
        slopes[r->bands[i]].scale += residual * r->weights[i];
        slopes[r->bands[i]].shift += residual;
    }
}

/* One softmax, whose scores hold the potentials' terms so far. */
static void choose(trf_smoothing *s, const row *rows, int count, trf_choice *choice, int right) {
    for (int k = 0; k < count; k++) add_scores(s, rows + k, choice->scores);
    trf_softmax(choice, 1);
    s->loss += choice->log_sum - choice->scores[right];
    choice->shares[right] -= 1;
    for (int k = 0; k < count; k++) add_slopes(s, rows + k, choice->shares);
}

trf_status TRF_SIMD(trf_smoothing_evaluate)(const trf_field *field, trf_smoothing *smoothing,
                                            const int32_t *stream, size_t count) {
    const trf_layout *layout = &field->layout;
    trf_step step;
    TRF_TRY(trf_step_open(&step, layout));
    trf_path paths[TRF_PATHS];
    row groups[TRF_MAX_PLACEMENTS], words[TRF_MAX_PLACEMENTS];
    for (size_t i = 0; i < count; i++) {
        const int32_t *at = stream + 1 + i, class = layout->class_of[*at];
        const int32_t first = layout->class_starts[class];
        if (i % TRF_PATHS == 0) trf_find_paths(field, at, 1, count - i, paths);
        trf_step_along(&step, field, at, paths + i % TRF_PATHS);
        trf_ask_words(field, &step.path);
        const int group_rows = list_groups(field, smoothing, &step.path, groups);
        const int word_rows = list_words(field, smoothing, &step.path, first, words);
        trf_choice_clear(&step.classes, layout->classes);
        trf_add_own(&step, field, layout->words, layout->classes, step.classes.scores);
        choose(smoothing, groups, group_rows, &step.classes, class);
        trf_choice_clear(&step.words, layout->class_starts[class + 1] - first);
        trf_add_own(&step, field, first, step.words.size, step.words.scores);
        choose(smoothing, words, word_rows, &step.words, *at - first);
    }
    trf_step_close(&step);
    return TRF_OK;
}
