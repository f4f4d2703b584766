/* The search of a field's tree for the features that hold at a position.
 *
 * A search waits on memory at each level, so it asks for every placement's next line before using any.
 */
#ifndef TRF_TREE_H
#define TRF_TREE_H

#include "trf/field.h"

/* The nodes on the way to one symbol, for each placement whose context is known. */
typedef struct {
    int count;
    const trf_placement *placement[TRF_MAX_PLACEMENTS];
    int32_t context[TRF_MAX_PLACEMENTS];
    int32_t group[TRF_MAX_PLACEMENTS]; /* -1 where the class never followed the context. */
} trf_path;

/* Only the placements that reach at least `least` places back are tried. */
static inline void trf_find_contexts(const trf_field *field, const int32_t *at, int least,
                                     int depth, trf_path *path) {
    const trf_layout *layout = &field->layout;
    uint64_t keys[TRF_MAX_PLACEMENTS];
    int first = 0, count = 0;
    while (first < layout->placement_count && layout->placements[first].reach < least) first++;
    int placements = first;
    for (; placements < layout->placement_count; placements++) {
        if (layout->placements[placements].reach > depth) break;
        keys[placements] = trf_context_key(layout, layout->placements + placements, at);
        trf_index_prefetch(&field->contexts, keys[placements]);
    }
    for (int k = first; k < placements; k++) {
        int32_t context = trf_index_find(&field->contexts, keys[k]);
        if (context < 0) continue;
        __builtin_prefetch(field->group_starts + context);
        __builtin_prefetch(field->weights + context);
        path->placement[count] = layout->placements + k;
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
        if (path->placement[k]->has_words) __builtin_prefetch(field->word_starts + group);
    }
}

static inline int trf_has_words(const trf_path *path, int k) {
    return path->group[k] >= 0 && path->placement[k]->has_words;
}

/* List the features that hold at `at`, three for each placement at most, and give their number. */
static inline int trf_find_features(const trf_field *field, const int32_t *at, int least,
                                    int depth, size_t *features) {
    trf_path path;
    int count = 0;
    trf_find_contexts(field, at, least, depth, &path);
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
