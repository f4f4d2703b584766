/* Numbers for 64-bit keys, in order of first sight. A zeroed struct is an empty index. */
#ifndef TRF_INDEX_H
#define TRF_INDEX_H

#include "core/status.h"
#include "trf/features/layout.h"

typedef struct __attribute__((packed)) {
    uint64_t key;
    uint32_t number; /* One more than the key's number; 0 in an empty slot. */
} trf_index_slot;

typedef struct {
    trf_index_slot *slots; /* At most half full. */
    size_t count, size;
} trf_index;

/* Make room for `count` keys in all. An index is searched only after this. */
trf_status trf_index_reserve(trf_index *index, size_t count);

/* Give each key's number, adding those that are new. */
trf_status trf_index_add(trf_index *index, const uint64_t *keys, size_t count, int32_t *numbers);

/* The keys of `count` features of one table. Feature i has the context contexts[rows[i]], of
 * `slots` symbols, and then targets[i] under `term`; with no targets, it is the context itself. */
void trf_index_keys(int32_t table, const int32_t *contexts, int slots, const int32_t *rows,
                    int term, const int32_t *targets, size_t count, uint64_t *keys);

void trf_index_free(trf_index *index);

static inline void trf_index_prefetch(const trf_index *index, uint64_t key) {
    const trf_index_slot *slot = index->slots + trf_hash_slot(trf_scatter(key), index->size);
    trf_fetch(slot);
    trf_fetch((const void *)((uintptr_t)slot + 3 * sizeof *slot)); /* A probe often goes so far. */
}

/* The slot that holds the key, or the empty one where it belongs. */
static inline trf_index_slot *trf_index_probe(const trf_index *index, uint64_t key) {
    size_t at = trf_hash_slot(trf_scatter(key), index->size);
    while (index->slots[at].number && index->slots[at].key != key)
        if (++at == index->size) at = 0;
    return index->slots + at;
}

/* The key's number, or -1. */
static inline int32_t trf_index_find(const trf_index *index, uint64_t key) {
    return (int32_t)trf_index_probe(index, key)->number - 1;
}

#endif
