/* A TRF's features as a tree of three levels, and the search for those that hold at a position.
 *
 * A context owns a row of groups, one for each class seen after it; a group owns a row of the
 * words of that class seen after it. Each node is a feature with one weight. A context followed
 * by many classes has a group for every class, so that its row is a plain vector.
 *
 * A search waits on memory at each level, so it asks for every tap's next line before using any.
 */
#ifndef TRF_FIELD_H
#define TRF_FIELD_H

#include "trf/index.h"

typedef struct {
    trf_layout layout;
    trf_index contexts;
    const int32_t *group_starts;   /* [contexts + 1] */
    const uint16_t *group_classes; /* [groups], rising within a row. */
    const int32_t *word_starts;    /* [groups + 1] */
    const int32_t *words;          /* Rising within a row. */
    /* Arrays over all the features hold the contexts, then the groups, then the words. */
    size_t first_group, first_word;
    float *weights;  /* λ */
    float *proposal; /* [groups], the weights with which q picks a class; or NULL. */
} trf_field;

/* The nodes on the way to one symbol, for each tap whose context is known. */
typedef struct {
    int count;
    const trf_tap *tap[TRF_MAX_TAPS];
    int32_t context[TRF_MAX_TAPS];
    int32_t group[TRF_MAX_TAPS]; /* -1 where the class never followed the context. */
} trf_path;

static inline void trf_find_contexts(const trf_field *field, const int32_t *at, int depth,
                                     trf_path *path) {
    const trf_layout *layout = &field->layout;
    uint64_t keys[TRF_MAX_TAPS];
    int taps = 0, count = 0;
    for (; taps < layout->tap_count && layout->taps[taps].reach <= depth; taps++) {
        keys[taps] = trf_context_key(layout, layout->taps + taps, at);
        trf_index_prefetch(&field->contexts, keys[taps]);
    }
    for (int k = 0; k < taps; k++) {
        int32_t context = trf_index_find(&field->contexts, keys[k]);
        if (context < 0) continue;
        __builtin_prefetch(field->group_starts + context);
        __builtin_prefetch(field->weights + context);
        path->tap[count] = layout->taps + k;
        path->context[count++] = context;
    }
    for (int k = 0; k < count; k++)
        __builtin_prefetch(field->group_classes + field->group_starts[path->context[k]]);
    path->count = count;
}

/* A binary search without branches, of the rising `row` from `first` up to `last`. */
#define TRF_DEFINE_SEARCH(name, type)                                                    \
    static inline int32_t name(const type *row, int32_t first, int32_t last, int32_t x) { \
        if (first == last) return -1;                                                    \
        for (int32_t size = last - first; size > 1; size -= size / 2)                    \
            first = row[first + size / 2] <= x ? first + size / 2 : first;               \
        return row[first] == x ? first : -1;                                             \
    }
TRF_DEFINE_SEARCH(trf_search_classes, uint16_t)
TRF_DEFINE_SEARCH(trf_search_words, int32_t)

static inline void trf_find_groups(const trf_field *field, int32_t class, trf_path *path) {
    for (int k = 0; k < path->count; k++) {
        const int32_t *row = field->group_starts + path->context[k];
        int32_t group = row[1] - row[0] == field->layout.classes
                            ? row[0] + class
                            : trf_search_classes(field->group_classes, row[0], row[1], class);
        path->group[k] = group;
        if (group < 0) continue;
        __builtin_prefetch(field->weights + field->first_group + group);
        if (path->tap[k]->has_words) __builtin_prefetch(field->word_starts + group);
    }
}

static inline int trf_has_words(const trf_path *path, int k) {
    return path->group[k] >= 0 && path->tap[k]->has_words;
}

/* List the features that hold at `at`, three for each tap at most, and give their number. */
static inline int trf_find_features(const trf_field *field, const int32_t *at, int depth,
                                    size_t *features) {
    trf_path path;
    int count = 0;
    trf_find_contexts(field, at, depth, &path);
    trf_find_groups(field, field->layout.class_of[*at], &path);
    for (int k = 0; k < path.count; k++) {
        features[count++] = path.context[k];
        if (path.group[k] >= 0) features[count++] = field->first_group + path.group[k];
        if (!trf_has_words(&path, k)) continue;
        const int32_t *row = field->word_starts + path.group[k];
        int32_t word = trf_search_words(field->words, row[0], row[1], *at);
        if (word >= 0) features[count++] = field->first_word + word;
    }
    return count;
}

#endif
