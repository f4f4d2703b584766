/* What a TRF looks at: its symbols, the patterns of its features, and the keys that name them.
 *
 * Text is a stream of word numbers in which one end symbol stands before and after each sentence.
 * A kernel sees a position as `at`, a pointer into the stream, and `depth`, the number of symbols
 * behind it up to and including the one that opens its sentence.
 *
 * A window is `reach + 1` symbols: a history, and the symbol that follows it.
 *
 * A feature is a context, a context and the class at `at`, or a context and the word at `at`.
 */
#ifndef TRF_LAYOUT_H
#define TRF_LAYOUT_H

#include "core/hash.h"

#define TRF_MAX_SLOTS 8
#define TRF_MAX_PLACEMENTS 64
#define TRF_MAX_REACH 32

/* Ask for a line of memory. Without the empty statement, GCC takes a function that only prefetches
 * for one with no effect, and drops the calls to it. */
static inline void trf_fetch(const void *address) {
    __builtin_prefetch(address);
    __asm__ volatile("");
}

/* The same for one of some 4-byte items, whose number may be out of bounds. */
static inline void trf_fetch_item(const void *items, int32_t number) {
    trf_fetch((const void *)((uintptr_t)items + 4 * (uintptr_t)(intptr_t)number));
}

/* The offsets at which a context is read. Tied distances are several placements on one table. */
typedef struct {
    int32_t table, has_words;
    int32_t reach; /* The greatest distance. */
    int32_t slots;
    int32_t distance[TRF_MAX_SLOTS], is_word[TRF_MAX_SLOTS];
} trf_placement;

typedef struct {
    int32_t words, classes;      /* The last of each is the end symbol's. */
    int32_t largest_class, reach;
    const int32_t *class_of;     /* [words] */
    const int32_t *class_starts; /* [classes + 1]; a class is a range of words. */
    int32_t placement_count;
    const trf_placement *placements; /* By rising reach, so that those that fit come first. */
} trf_layout;

/* Keys are linear: a sum of one term for the table and one for each symbol. So the key of a
 * feature follows from its context's, and a symbol can be swapped without hashing the rest. */
enum { TRF_CLASS_TERM = TRF_MAX_SLOTS, TRF_WORD_TERM, TRF_TABLE_TERM, TRF_TERMS };

static inline uint64_t trf_term(int place, uint64_t value) {
    return (value + 1) * (trf_hash_mix(TRF_GOLDEN * (uint64_t)(place + 1)) | 1);
}

/* Spread a key's bits, before it picks a place in a table. */
static inline uint64_t trf_scatter(uint64_t key) { return (key ^ key >> 32) * TRF_GOLDEN; }

static inline int32_t trf_symbol(const trf_layout *layout, const trf_placement *placement, int slot,
                                 const int32_t *at) {
    int32_t word = at[-placement->distance[slot]];
    return placement->is_word[slot] ? word : layout->class_of[word];
}

static inline uint64_t trf_context_key(const trf_layout *layout, const trf_placement *placement,
                                       const int32_t *at) {
    uint64_t key = trf_term(TRF_TABLE_TERM, placement->table);
#pragma GCC unroll 8 /* Unrolled, each term's multiplier is a constant. */
    for (int slot = 0; slot < TRF_MAX_SLOTS; slot++) {
        if (slot == placement->slots) break;
        key += trf_term(slot, trf_symbol(layout, placement, slot, at));
    }
    return key;
}

static inline int32_t trf_end(const trf_layout *layout) { return layout->words - 1; }

/* The depth at `at`, as far as any feature can tell. An end symbol or `reach` others precede it. */
static inline int trf_depth(const trf_layout *layout, const int32_t *at) {
    int depth = 1;
    while (depth < layout->reach && at[-depth] != trf_end(layout)) depth++;
    return depth;
}

/* The number of words from sentence[1] up to the next end symbol. */
static inline int trf_length(const trf_layout *layout, const int32_t *sentence) {
    int length = 0;
    while (sentence[length + 1] != trf_end(layout)) length++;
    return length;
}

static inline const int32_t *trf_window_end(const trf_layout *layout, const int32_t *windows,
                                            size_t number) {
    return windows + number * (size_t)(layout->reach + 1) + layout->reach;
}

#endif
