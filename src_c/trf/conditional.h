/* q(word | history), a field's softmax: the main part of the reference model, and what particles draw from.
 *
 * The score s(w | h) adds every term that ends at w. q draws a class and then a word:
 *
 *     q(w | h) = exp a(c | h) / z(h) · exp b(w | h) / z(h, c),
 *
 * where b is the part of s that tells the words of c apart. Each softmax is over about √V items.
 * The class scores a come from the field's `proposal`. A field without one has no shortcut: its
 * a is the exact class marginal of exp s, which takes the whole vocabulary.
 */
#ifndef TRF_CONDITIONAL_H
#define TRF_CONDITIONAL_H

#include "core/memory.h"
#include "trf/choice.h"
#include "trf/features/tree.h"

/* What one thread knows of the position that it is at. */
typedef struct {
    trf_path path;
    trf_history histories[TRF_MAX_POTENTIALS];
    trf_choice classes, words;
    float *vocabulary; /* [words], b for every word. */
} trf_step;

static inline trf_status trf_step_open(trf_step *step, const trf_layout *layout) {
    size_t classes = trf_padded(layout->classes) + TRF_PAD;
    size_t words = trf_padded(layout->largest_class) + TRF_PAD;
    float *room = trf_memory_zeros(2 * classes + 2 * words + layout->words + 2 * TRF_PAD,
                                   sizeof(float));
    if (!room) return TRF_NO_MEMORY;
    step->classes = (trf_choice){.scores = room, .shares = room + classes};
    room += 2 * classes;
    step->words = (trf_choice){.scores = room, .shares = room + words};
    step->vocabulary = room + 2 * words;
    return TRF_OK;
}

static inline void trf_step_close(trf_step *step) { free(step->classes.scores); }

static inline void trf_add_row(float *restrict scores, const float *restrict row, int size) {
    int i = 0;
    for (; i + TRF_LANES <= size; i += TRF_LANES)
        trf_store(scores + i, trf_load(scores + i) + trf_load(row + i));
    if (i < size) trf_store(scores + i, trf_load(scores + i) + trf_load_first(row + i, size - i));
}

/* Several rows at once, whose sums stay in registers. */
static inline void trf_add_rows(float *restrict scores, const float *const *rows, int count,
                                int size) {
    enum { VECTORS = 4 };
    int i = 0;
    for (; i + VECTORS * TRF_LANES <= size; i += VECTORS * TRF_LANES) {
        trf_vec sums[VECTORS];
        for (int v = 0; v < VECTORS; v++) sums[v] = trf_load(scores + i + v * TRF_LANES);
        for (int k = 0; k < count; k++)
            for (int v = 0; v < VECTORS; v++) sums[v] += trf_load(rows[k] + i + v * TRF_LANES);
        for (int v = 0; v < VECTORS; v++) trf_store(scores + i + v * TRF_LANES, sums[v]);
    }
    for (int k = 0; k < count; k++) trf_add_row(scores + i, rows[k] + i, size - i);
}

/* Fetch the 4-byte items from row[0] up to row[1]: too few for the processor to see a pattern. */
static inline void trf_prefetch_row(const void *items, const int32_t *row) {
    for (int32_t i = row[0] & ~15; i < row[1]; i += 16) trf_fetch((const float *)items + i);
}

/* Add to each class the weights, one for each group, that the path's contexts give it. */
static inline void trf_add_groups(const trf_field *field, const trf_path *path,
                                  const float *weights, float *scores) {
    const float *whole[TRF_MAX_PLACEMENTS];
    const int32_t *partial[TRF_MAX_PLACEMENTS];
    int wholes = 0, partials = 0;
    for (int k = 0; k < path->count; k++) {
        const int32_t *row = partial[partials] = field->group_starts + path->context[k];
        const int is_whole = row[1] - row[0] == field->layout.classes;
        whole[wholes] = weights + row[0];
        wholes += is_whole, partials += !is_whole;
    }
    for (int k = 0; k < partials; k++) trf_prefetch_row(weights, partial[k]);
    trf_add_rows(scores, whole, wholes, field->layout.classes);
    for (int k = 0; k < partials; k++) {
        const uint16_t *classes = field->group_classes;
#pragma GCC unroll 4
        for (int32_t g = partial[k][0], end = partial[k][1]; g < end; g++)
            scores[classes[g]] += weights[g];
    }
}

/* Start on the words of `class`, with the weights that its groups on the path give them. */
static inline void trf_add_words(const trf_field *field, const trf_path *path, int32_t class,
                                 trf_choice *words) {
    const float *weights = field->weights + field->first_word;
    const int32_t first = field->layout.class_starts[class];
    trf_choice_clear(words, field->layout.class_starts[class + 1] - first);
    for (int k = 0; k < path->count; k++) {
        if (!trf_has_words(path, k)) continue;
        const int32_t *row = field->word_starts + path->group[k];
        if (row[1] - row[0] == words->size)
            trf_add_row(words->scores, weights + row[0], words->size);
        else
            for (int32_t w = row[0]; w < row[1]; w++)
                words->scores[field->words[w] - first] += weights[w];
    }
}

/* The same, for a path that holds only its contexts so far. */
static inline void trf_weigh_words(const trf_field *field, trf_path *path, int32_t class,
                                   trf_choice *words) {
    trf_find_groups(field, class, path);
    for (int k = 0; k < path->count; k++) {
        if (!trf_has_words(path, k)) continue;
        trf_prefetch_row(field->weights + field->first_word, field->word_starts + path->group[k]);
        trf_prefetch_row(field->words, field->word_starts + path->group[k]);
    }
    trf_add_words(field, path, class, words);
}

/* s(w | h) for the symbol at `at`, less the features that reach under `least` places back. */
static inline float trf_score(const trf_field *field, const int32_t *at, int least, int depth) {
    size_t features[3 * TRF_MAX_PLACEMENTS];
    float sum = trf_potentials_score(&field->potentials, &field->layout, at, depth);
    for (int k = trf_find_features(field, at, least, depth, features); k--;)
        sum += field->weights[features[k]];
    return sum;
}

static inline void trf_read_histories(trf_step *step, const trf_field *field, const int32_t *at,
                                      int depth) {
    for (int k = 0; k < field->potentials.count; k++)
        trf_history_move(step->histories + k, field->potentials.each + k, &field->layout, at, depth)
            ->read(step->histories + k);
}

/* Move to the position `at`, whose own symbol is not read, with its path from trf_find_paths. */
static inline void trf_step_along(trf_step *step, const trf_field *field, const int32_t *at,
                                  const trf_path *path) {
    step->path = *path;
    trf_read_histories(step, field, at, trf_depth(&field->layout, at));
}

/* Add the potentials' own terms for `count` symbols, from number `first` on. */
static inline void trf_add_own(const trf_step *step, const trf_field *field, int32_t first,
                               int count, float *scores) {
    for (const trf_history *h = step->histories; h < step->histories + field->potentials.count; h++)
        trf_kind_of(h)->add_own(h, first, count, scores);
}

/* b(w | h) for the words of `class`. */
static inline void trf_score_words(trf_step *step, const trf_field *field, int32_t class) {
    trf_weigh_words(field, &step->path, class, &step->words);
    trf_add_own(step, field, field->layout.class_starts[class], step->words.size,
                step->words.scores);
}

/* b(w | h) for every word. */
static inline void trf_score_vocabulary(trf_step *step, const trf_field *field) {
    const float *weights = field->weights + field->first_word;
    memset(step->vocabulary, 0, field->layout.words * sizeof(float));
    for (int k = 0; k < step->path.count; k++) {
        const int32_t *row = field->group_starts + step->path.context[k];
        const int32_t first = field->word_starts[row[0]], last = field->word_starts[row[1]];
        if (last - first == field->layout.words)
            trf_add_row(step->vocabulary, weights + first, field->layout.words);
        else
            for (int32_t w = first; w < last; w++) step->vocabulary[field->words[w]] += weights[w];
    }
    trf_add_own(step, field, 0, field->layout.words, step->vocabulary);
}

/* a(c | h) for every class. */
static inline void trf_score_classes(trf_step *step, const trf_field *field) {
    const trf_layout *layout = &field->layout;
    const float *weights = field->proposal ? field->proposal : field->weights + field->first_group;
    trf_choice_clear(&step->classes, layout->classes);
    trf_add_groups(field, &step->path, weights, step->classes.scores);
    trf_add_own(step, field, layout->words, layout->classes, step->classes.scores);
    if (field->proposal) return;
    trf_score_vocabulary(step, field);
    /* One shift serves every class. The floor keeps q above 0 where a class's sum underflows. */
    trf_choice all = {layout->words, 0, step->vocabulary, step->vocabulary};
    const float largest = trf_exponentiate(&all, 1, &all.log_sum);
    for (int32_t c = 0; c < layout->classes; c++) {
        const int32_t *range = layout->class_starts + c;
        trf_vec sum = {0};
        for (int32_t w = range[0]; w < range[1]; w += TRF_LANES)
            sum += trf_select(trf_lane_numbers() < range[1] - w, trf_load(all.shares + w),
                              trf_splat(0));
        step->classes.scores[c] += largest + logf(trf_sum_lanes(sum) + 1e-30f);
    }
}

/* s - b, which the words of `class` share. The path must hold that class's groups. */
static inline float trf_shared_score(const trf_step *step, const trf_field *field, int32_t class) {
    float sum = 0;
    for (int k = 0; k < step->path.count; k++) {
        sum += field->weights[step->path.context[k]];
        if (step->path.group[k] >= 0)
            sum += field->weights[field->first_group + step->path.group[k]];
    }
    for (const trf_history *h = step->histories; h < step->histories + field->potentials.count; h++)
        sum += trf_kind_of(h)->shared(h, class);
    return sum;
}

#endif
