#include "templates/index.h"

static void place(trf_index *index, size_t first) {
    enum { AHEAD = 32 };
    for (size_t number = first; number < index->count; number++) {
        if (number + AHEAD < index->count) trf_index_prefetch(index, index->keys[number + AHEAD]);
        size_t at = trf_index_home(index, index->keys[number]);
        for (; index->buckets[at].numbers[TRF_BUCKET - 2];
             at = at + 1 < index->bucket_count ? at + 1 : 0)
            index->buckets[at].numbers[TRF_BUCKET - 1] = TRF_SPILT;
        trf_bucket *bucket = index->buckets + at;
        const int slot = __builtin_ctz(trf_bucket_matches(bucket->numbers, 0));
        bucket->checks[slot] = (uint32_t)index->keys[number],
        bucket->numbers[slot] = (uint32_t)number + 1;
    }
}

trf_status trf_index_extend(trf_index *index, const uint64_t *keys, size_t count) {
    size_t first = index->count, total = first + count;
    if (total >= INT32_MAX) return TRF_TOO_LARGE;
    TRF_TRY(TRF_RESERVE(index->keys, index->key_capacity, total + 1));
    if (count) memcpy(index->keys + first, keys, count * sizeof *keys);
    if (total >= 5 * index->bucket_count) {
        /* An index that is filled at once is a trained model's, and needs no room to grow. */
        size_t bucket_count = total / (first ? 2 : 3) + 8;
        trf_bucket *buckets = trf_memory_zeros(bucket_count + 1, sizeof *buckets);
        if (!buckets) return TRF_NO_MEMORY;
        free(index->buckets);
        index->buckets = buckets, index->bucket_count = bucket_count, first = 0;
    }
    index->count = total;
    place(index, first);
    return TRF_OK;
}

void trf_index_free(trf_index *index) {
    free(index->keys);
    free(index->buckets);
    *index = (trf_index){0};
}
