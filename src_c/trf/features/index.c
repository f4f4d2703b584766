#include "trf/features/index.h"

#include "core/memory.h"

enum { BATCH = 64 }; /* Keys whose buckets are fetched from memory together. */

/* Buckets for so many keys. They are then 8/15 full, and one in twenty overflows. */
static size_t buckets_for(size_t count) { return count * 3 / 8 + 1; }

static void insert(trf_index *index, uint64_t key, uint32_t number) {
    trf_index_bucket *bucket = trf_index_home(index, key);
    while (bucket->arrivals++ >= TRF_INDEX_WAYS) bucket = trf_index_next(index, bucket);
    bucket->keys[bucket->arrivals - 1] = key;
    bucket->numbers[bucket->arrivals - 1] = number;
}

trf_status trf_index_reserve(trf_index *index, size_t count) {
    if (count >= INT32_MAX) return TRF_TOO_LARGE;
    const size_t needed = buckets_for(count);
    if (needed <= index->size) return TRF_OK;
    const size_t size = needed > 2 * index->size ? needed : 2 * index->size;
    trf_index grown = {trf_memory_zeros(size, sizeof *grown.buckets), index->count, size};
    if (!grown.buckets) return TRF_NO_MEMORY;
    for (size_t at = 0; at < index->size; at++)
        for (int i = 0; i < TRF_INDEX_WAYS && index->buckets[at].numbers[i]; i++)
            insert(&grown, index->buckets[at].keys[i], index->buckets[at].numbers[i]);
    free(index->buckets);
    *index = grown;
    return TRF_OK;
}

trf_status trf_index_add(trf_index *index, const uint64_t *keys, size_t count, int32_t *numbers) {
    for (size_t first = 0; first < count; first += BATCH) {
        size_t last = first + BATCH < count ? first + BATCH : count;
        TRF_TRY(trf_index_reserve(index, index->count + last - first));
        for (size_t i = first; i < last; i++) trf_index_prefetch(index, keys[i]);
        for (size_t i = first; i < last; i++) {
            if ((numbers[i] = trf_index_find(index, keys[i])) >= 0) continue;
            numbers[i] = (int32_t)index->count++;
            insert(index, keys[i], (uint32_t)index->count);
        }
    }
    return TRF_OK;
}

void trf_index_keys(int32_t table, const int32_t *contexts, int slots, const int32_t *rows,
                    int term, const int32_t *targets, size_t count, uint64_t *keys) {
    uint64_t multipliers[TRF_TERMS];
    for (int place = 0; place < TRF_TERMS; place++) multipliers[place] = trf_term(place, 0);
    for (size_t i = 0; i < count; i++) {
        const int32_t *symbols = contexts + (size_t)rows[i] * slots;
        keys[i] = trf_term(TRF_TABLE_TERM, table);
        for (int slot = 0; slot < slots; slot++)
            keys[i] += ((uint64_t)(uint32_t)symbols[slot] + 1) * multipliers[slot];
        if (targets) keys[i] += ((uint64_t)targets[i] + 1) * multipliers[term];
    }
}

void trf_index_free(trf_index *index) {
    free(index->buckets);
    *index = (trf_index){0};
}
