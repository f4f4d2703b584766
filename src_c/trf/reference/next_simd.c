/* The reference model's whole distribution after a history. */
#include "trf/conditional.h"
#include "trf/reference.h"
#include "trf/reference/lanes.h"

/* The contexts of a path that are n-grams, the shortest first. */
typedef struct {
    int count;
    const trf_places *places[TRF_MAX_PLACEMENTS];
    int32_t contexts[TRF_MAX_PLACEMENTS];
} ngrams;

static void find_ngrams(const trf_reference *q, const trf_path *path, ngrams *found) {
    found->count = 0;
    for (int k = 0; q->kneser_ney && k < path->count; k++) {
        const trf_places *places = q->places + (path->placement[k] - q->field->layout.placements);
        const int32_t context = path->context[k];
        if (!places->is_ngram || context < places->first[0] || context >= places->last[0]) continue;
        found->places[found->count] = places;
        found->contexts[found->count++] = context;
    }
}

static float backoff_of(const trf_reference *q, const ngrams *found, int n) {
    return n < 0 ? 1 : q->kneser_ney[found->places[n]->backoffs + found->contexts[n]];
}

/* Turn the scores of the whole vocabulary into `weight` times the softmax's probabilities. */
static void fill_softmax(const trf_field *field, trf_step *step, float weight, float *row) {
    const trf_layout *layout = &field->layout;
    trf_choice *words = &step->words;
    trf_score_classes(step, field);
    trf_softmax(&step->classes, 1);
    trf_score_vocabulary(step, field);
    for (int32_t c = 0; c < layout->classes; c++) {
        const int32_t first = layout->class_starts[c];
        float total;
        words->size = layout->class_starts[c + 1] - first;
        for (int i = 0; i < words->size; i += TRF_LANES)
            trf_store(words->scores + i, trf_load(step->vocabulary + first + i));
        trf_exponentiate(words, 1, &total);
        const float scale = weight * step->classes.shares[c] / total;
        for (int i = 0; i < words->size; i += TRF_LANES)
            trf_store_first(row + first + i, scale * trf_load(words->shares + i), words->size - i);
    }
}

/* Add Kneser-Ney's u, from the longest context down. Gives what is left for all words alike. */
static float add_ngrams(const trf_reference *q, const ngrams *found, float weight, float *row) {
    const trf_field *field = q->field;
    for (int n = found->count; n--;) {
        const int32_t *groups = field->group_starts + found->contexts[n];
        const int32_t first = field->word_starts[groups[0]],
                      size = field->word_starts[groups[1]] - first;
        const float *shares = q->kneser_ney + (found->places[n]->shares + first);
        if (size == field->layout.words)
            for (int32_t i = 0; i < size; i++) row[i] += weight * shares[i];
        else
            for (int32_t i = 0; i < size; i++) row[field->words[first + i]] += weight * shares[i];
        weight *= backoff_of(q, found, n);
    }
    return weight / field->layout.words;
}

trf_status TRF_SIMD(trf_reference_next)(const trf_reference *q, const int32_t *windows,
                                        size_t count, float *rows) {
    const trf_field *field = q->field;
    const trf_layout *layout = &field->layout;
    trf_step step;
    ngrams found;
    TRF_TRY(trf_step_open(&step, layout));
    for (size_t i = 0; i < count; i++, rows += layout->words) {
        const int32_t *at = trf_window_end(layout, windows, i);
        const int depth = trf_depth(layout, at);
        trf_find_contexts(field, at, 0, depth, &step.path);
        for (int k = 0; k < field->potentials.count; k++)
            trf_history_move(step.histories + k, field->potentials.each + k, layout, at, depth)
                ->read_own(step.histories + k);
        find_ngrams(q, &step.path, &found);
        const float backoff = backoff_of(q, &found, found.count - 1);
        const float weight = q->kneser_ney ? q->mixing[TRF_BIN(found.count, backoff)] : 0;
        fill_softmax(field, &step, 1 - weight, rows);
        const float rest = fmaxf(add_ngrams(q, &found, weight, rows), 1e-37f);
        for (int32_t w = 0, left = layout->words; left > 0; w += TRF_LANES, left -= TRF_LANES)
            trf_store_first(rows + w, trf_log(trf_load_first(rows + w, left) + rest), left);
    }
    trf_step_close(&step);
    return TRF_OK;
}
