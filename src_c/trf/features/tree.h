/* The search of a field's tree for the features that hold at a position.
 *
 * A search waits on memory at each level, so it asks for every placement's next line before using
 * any. Where several positions are known, they take each level together.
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

enum { TRF_PATHS = 8 }; /* So many keep the memory busy, and their lines in the nearest cache. */

/* The keys of the placements that fit and reach at least `least` places back. */
static inline void trf_ask_contexts(const trf_field *field, const int32_t *at, int least, int depth,
                                    trf_path *path, uint64_t *keys) {
    const trf_layout *layout = &field->layout;
    int count = 0;
    for (int k = 0; k < layout->placement_count && layout->placements[k].reach <= depth; k++) {
        if (layout->placements[k].reach < least) continue;
        path->placement[count] = layout->placements + k;
        keys[count] = trf_context_key(layout, layout->placements + k, at);
        trf_index_prefetch(&field->contexts, keys[count++]);
    }
    path->count = count;
}

/* Keep those that the field has. */
static inline void trf_read_contexts(const trf_field *field, const uint64_t *keys, trf_path *path) {
    int count = 0;
    for (int k = 0; k < path->count; k++) {
        int32_t context = trf_index_find(&field->contexts, keys[k]);
        if (context < 0) continue;
        trf_fetch(field->group_starts + context);
        trf_fetch(field->weights + context);
        path->placement[count] = path->placement[k];
        path->context[count++] = context;
    }
    path->count = count;
}

static inline void trf_ask_classes(const trf_field *field, const trf_path *path) {
    for (int k = 0; k < path->count; k++) {
        const int32_t *row = field->group_starts + path->context[k];
        if (row[1] - row[0] == field->layout.classes) continue;
        for (int32_t g = row[0] & ~31; g < row[1]; g += 32) trf_fetch(field->group_classes + g);
    }
}

static inline void trf_find_contexts(const trf_field *field, const int32_t *at, int least,
                                     int depth, trf_path *path) {
    uint64_t keys[TRF_MAX_PLACEMENTS];
    trf_ask_contexts(field, at, least, depth, path, keys);
    trf_read_contexts(field, keys, path);
    trf_ask_classes(field, path);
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
        trf_fetch(field->weights + field->first_group + group);
        if (path->placement[k]->has_words) trf_fetch(field->word_starts + group);
    }
}

static inline int trf_has_words(const trf_path *path, int k) {
    return path->group[k] >= 0 && path->placement[k]->has_words;
}

/* The paths to the symbols at the first TRF_PATHS of `left` positions, which are `stride` apart.
 * Gives their number. */
static inline int trf_find_paths(const trf_field *field, const int32_t *at, size_t stride,
                                 size_t left, trf_path *paths) {
    const int count = left < TRF_PATHS ? (int)left : TRF_PATHS;
    uint64_t keys[TRF_PATHS][TRF_MAX_PLACEMENTS];
    const trf_layout *layout = &field->layout;
    for (int i = 0; i < count; i++)
        trf_ask_contexts(field, at + i * stride, 0, trf_depth(layout, at + i * stride), paths + i, keys[i]);
    for (int i = 0; i < count; i++) trf_read_contexts(field, keys[i], paths + i);
    for (int i = 0; i < count; i++) trf_ask_classes(field, paths + i);
    for (int i = 0; i < count; i++) trf_find_groups(field, layout->class_of[at[i * stride]], paths + i);
    return count;
}

/* Ask for the middle of each row of words, where a search begins, and for its weights. */
static inline void trf_ask_words(const trf_field *field, const trf_path *path) {
    for (int k = 0; k < path->count; k++) {
        if (!trf_has_words(path, k)) continue;
        const int32_t *row = field->word_starts + path->group[k];
        const int32_t middle = row[0] + (row[1] - row[0]) / 2;
        trf_fetch(field->words + middle);
        trf_fetch(field->weights + field->first_word + middle);
    }
}

/* List the features on the path to `word`, three for each placement at most, and give their number. */
static inline int trf_list_features(const trf_field *field, const trf_path *path, int32_t word,
                                    size_t *features) {
    int count = 0;
    for (int k = 0; k < path->count; k++) {
        features[count++] = path->context[k];
        if (path->group[k] >= 0) features[count++] = field->first_group + path->group[k];
        if (!trf_has_words(path, k)) continue;
        const int32_t *row = field->word_starts + path->group[k];
        int32_t found = trf_search_words(field->words, row[0], row[1], word);
        if (found >= 0) features[count++] = field->first_word + found;
    }
    return count;
}

/* Those that hold at `at`. */
static inline int trf_find_features(const trf_field *field, const int32_t *at, int least,
                                    int depth, size_t *features) {
    trf_path path;
    trf_find_contexts(field, at, least, depth, &path);
    trf_find_groups(field, field->layout.class_of[*at], &path);
    return trf_list_features(field, &path, *at, features);
}

#endif
