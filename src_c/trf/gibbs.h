/* The distribution of one word given the rest of its sentence.
 *
 * Features that end at the word are rows of the field's tree. Those that hold it in their context
 * are found in an index of holes, whose key is a feature's with that one symbol left out, and
 * whose row lists the symbols that complete it. A hole for a word keeps the word's class, so that
 * one class can be looked at without the rest of the vocabulary.
 */
#ifndef TRF_GIBBS_H
#define TRF_GIBBS_H

#include "trf/conditional.h"
#include "trf/mixture.h"

enum { TRF_MAX_HOLES = 3 * TRF_MAX_TAPS * TRF_MAX_SLOTS };

typedef struct {
    const trf_field *field;
    const trf_holes *holes;
    trf_step step;
    /* The word holes at the present position: each key for class 0, and its growth with the class. */
    int word_holes;
    uint64_t word_keys[TRF_MAX_HOLES], class_strides[TRF_MAX_HOLES];
} trf_site;

/* Add to `scores` the weight of every feature that completes one of the holes. */
static inline void trf_fill_holes(const trf_site *site, const uint64_t *keys, int count,
                                  float *scores) {
    const trf_holes *holes = site->holes;
    int32_t rows[TRF_MAX_HOLES];
    int found = 0;
    for (int k = 0; k < count; k++) trf_index_prefetch(&holes->index, keys[k]);
    for (int k = 0; k < count; k++) {
        if ((rows[found] = trf_index_find(&holes->index, keys[k])) < 0) continue;
        __builtin_prefetch(holes->starts + rows[found++]);
    }
    for (int k = 0; k < found; k++) __builtin_prefetch(holes->fillers + holes->starts[rows[k]]);
    for (int k = 0; k < found; k++) {
        const trf_filler *filler = holes->fillers + holes->starts[rows[k]];
        const trf_filler *last = holes->fillers + holes->starts[rows[k] + 1];
        for (; filler < last; filler++)
            scores[filler->symbol] += site->field->weights[filler->feature];
    }
}

/* Move to sentence[position], of `length` words from sentence[1], and score the classes there
 * by the features that read only its class. */
static inline void trf_site_open(trf_site *site, const int32_t *sentence, int position,
                                 int length) {
    const trf_field *field = site->field;
    const trf_layout *layout = &field->layout;
    uint64_t class_keys[TRF_MAX_HOLES];
    int class_holes = site->word_holes = 0;
    for (const trf_tap *tap = layout->taps; tap < layout->taps + layout->tap_count; tap++)
        for (int slot = 0; slot < tap->slots; slot++) {
            int target = position + tap->distance[slot];
            if (target < tap->reach || target > length + 1) continue;
            const int32_t *at = sentence + target;
            uint64_t key = trf_context_key(layout, tap, at) + trf_term(slot, TRF_HOLE) -
                           trf_term(slot, trf_symbol(layout, tap, slot, at));
            const uint64_t levels[3] = {key, key + trf_term(TRF_CLASS_TERM, layout->class_of[*at]),
                                        key + trf_term(TRF_WORD_TERM, *at)};
            for (int level = 0; level < 3; level++) {
                if (!site->holes->levels[3 * tap->table + level]) continue;
                if (tap->is_word[slot]) {
                    site->word_keys[site->word_holes] = levels[level];
                    site->class_strides[site->word_holes++] = trf_term(slot, 0);
                } else {
                    class_keys[class_holes++] = levels[level];
                }
            }
        }
    trf_choice *classes = &site->step.classes;
    trf_choice_clear(classes, layout->classes);
    trf_find_contexts(field, sentence + position, position, &site->step.path);
    trf_add_groups(field, &site->step.path, field->weights + field->first_group, classes->scores);
    trf_fill_holes(site, class_keys, class_holes, classes->scores);
    classes->size--; /* The end symbol cannot stand inside a sentence. */
}

/* Score the words of `class` by the features that read the word itself. */
static inline void trf_site_words(trf_site *site, int32_t class) {
    uint64_t keys[TRF_MAX_HOLES];
    for (int k = 0; k < site->word_holes; k++)
        keys[k] = site->word_keys[k] + site->class_strides[k] * (uint64_t)class;
    trf_weigh_words(site->field, &site->step.path, class, &site->step.words);
    trf_fill_holes(site, keys, site->word_holes, site->step.words.scores);
}

#endif
