/* The distribution of one word given the rest of its sentence.
 *
 * Features that end at the word are rows of the field's tree. Those that hold it in their context
 * are found in the conditional index, whose key is a feature's with that one symbol unknown, and
 * whose row lists the symbols that complete it. An unknown word keeps its class, so that one class
 * can be looked at without the rest of the vocabulary.
 */
#ifndef TRF_GIBBS_H
#define TRF_GIBBS_H

#include "trf/conditional.h"
#include "trf/sampling/chains.h"

enum { TRF_MAX_CONDITIONALS = 3 * TRF_MAX_PLACEMENTS * TRF_MAX_SLOTS };

typedef struct {
    const trf_field *field;
    const trf_conditionals *conditionals;
    trf_step step;
    /* The keys with an unknown word here: each for class 0, and its growth with the class. */
    int word_key_count;
    uint64_t word_keys[TRF_MAX_CONDITIONALS], class_strides[TRF_MAX_CONDITIONALS];
} trf_site;

/* Add to `scores` the weight of every feature that completes one of the keys. */
static inline void trf_add_completions(const trf_site *site, const uint64_t *keys, int count,
                                  float *scores) {
    const trf_conditionals *conditionals = site->conditionals;
    int32_t rows[TRF_MAX_CONDITIONALS];
    int found = 0;
    for (int k = 0; k < count; k++) trf_index_prefetch(&conditionals->index, keys[k]);
    for (int k = 0; k < count; k++) {
        if ((rows[found] = trf_index_find(&conditionals->index, keys[k])) < 0) continue;
        trf_fetch(conditionals->starts + rows[found++]);
    }
    for (int k = 0; k < found; k++) trf_fetch(conditionals->completions + conditionals->starts[rows[k]]);
    for (int k = 0; k < found; k++) {
        const trf_completion *completion = conditionals->completions + conditionals->starts[rows[k]];
        const trf_completion *last = conditionals->completions + conditionals->starts[rows[k] + 1];
        for (; completion < last; completion++)
            scores[completion->symbol] += site->field->weights[completion->feature];
    }
}

/* Move to sentence[position], of `length` words from sentence[1], and score the classes there
 * by the features that read only its class. */
static inline void trf_site_open(trf_site *site, const int32_t *sentence, int position,
                                 int length) {
    const trf_field *field = site->field;
    const trf_layout *layout = &field->layout;
    uint64_t class_keys[TRF_MAX_CONDITIONALS];
    int class_key_count = site->word_key_count = 0;
    for (const trf_placement *placement = layout->placements; placement < layout->placements + layout->placement_count; placement++)
        for (int slot = 0; slot < placement->slots; slot++) {
            int target = position + placement->distance[slot];
            if (target < placement->reach || target > length + 1) continue;
            const int32_t *at = sentence + target;
            uint64_t key = trf_context_key(layout, placement, at) + trf_term(slot, TRF_UNKNOWN) -
                           trf_term(slot, trf_symbol(layout, placement, slot, at));
            const uint64_t levels[3] = {key, key + trf_term(TRF_CLASS_TERM, layout->class_of[*at]),
                                        key + trf_term(TRF_WORD_TERM, *at)};
            for (int level = 0; level < 3; level++) {
                if (!site->conditionals->levels[3 * placement->table + level]) continue;
                if (placement->is_word[slot]) {
                    site->word_keys[site->word_key_count] = levels[level];
                    site->class_strides[site->word_key_count++] = trf_term(slot, 0);
                } else {
                    class_keys[class_key_count++] = levels[level];
                }
            }
        }
    trf_choice *classes = &site->step.classes;
    trf_choice_clear(classes, layout->classes);
    trf_find_contexts(field, sentence + position, 0, position, &site->step.path);
    trf_add_groups(field, &site->step.path, field->weights + field->first_group, classes->scores);
    trf_add_completions(site, class_keys, class_key_count, classes->scores);
    classes->size--; /* The end symbol cannot stand inside a sentence. */
}

/* Score the words of `class` by the features that read the word itself. */
static inline void trf_site_words(trf_site *site, int32_t class) {
    uint64_t keys[TRF_MAX_CONDITIONALS];
    for (int k = 0; k < site->word_key_count; k++)
        keys[k] = site->word_keys[k] + site->class_strides[k] * (uint64_t)class;
    trf_weigh_words(site->field, &site->step.path, class, &site->step.words);
    trf_add_completions(site, keys, site->word_key_count, site->step.words.scores);
}

#endif
