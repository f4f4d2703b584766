/* Numbers for attributes, found by 64-bit keys. A zeroed struct is empty.
 *
 * A key's high bits choose a bucket, which fills a cache line and is searched without a branch. It
 * holds only the low halves of its keys. So an unknown key passes for a known one about once in a
 * thousand million look-ups, and no look-up leaves the table to compare keys.
 */
#ifndef TRF_INDEX_H
#define TRF_INDEX_H

#include "core/lexicon.h"
#include "core/memory.h"
#include "core/vec.h"

#define TRF_BUCKET 8
#define TRF_SPILT UINT32_MAX

/* It fills from the front, but its last slot holds no key. That is what a search finds if nothing
 * matches: 0, or TRF_SPILT if the bucket was too full for some key, which went on to the next. */
typedef struct {
    uint32_t checks[TRF_BUCKET];
    uint32_t numbers[TRF_BUCKET]; /* One more than the key's number; 0 in an empty slot. */
} trf_bucket;

typedef struct {
    uint64_t *keys;      /* [count] */
    trf_bucket *buckets; /* [bucket_count + 1] The last stays empty. */
    size_t count, bucket_count, key_capacity;
} trf_index;

/* Add keys, without looking whether they are there. Those added first are found fastest. */
trf_status trf_index_extend(trf_index *index, const uint64_t *keys, size_t count);

void trf_index_free(trf_index *index);

/* A bit for each of a bucket's checks or numbers that has this value. */
TRF_INLINE unsigned trf_bucket_matches(const uint32_t *items, uint32_t value) {
#if TRF_LANES >= TRF_BUCKET
    const __m256i own = _mm256_load_si256((const __m256i *)items);
    return (unsigned)_mm256_movemask_ps((__m256)_mm256_cmpeq_epi32(own, _mm256_set1_epi32((int)value)));
#else
    trf_ivec halves[2], bits = {1, 2, 4, 8};
    memcpy(halves, items, sizeof halves);
    bits = ((halves[0] == (int32_t)value) & bits) | ((halves[1] == (int32_t)value) & bits << 4);
    return (unsigned)((bits[0] | bits[2]) | (bits[1] | bits[3]));
#endif
}

/* Where the search for a key starts. */
TRF_INLINE size_t trf_index_home(const trf_index *index, uint64_t key) {
    return (size_t)((key >> 32) * (uint32_t)index->bucket_count >> 32);
}

/* What the bucket holds in `numbers` for the key. */
TRF_INLINE uint32_t trf_bucket_search(const trf_bucket *bucket, uint64_t key) {
    const uint64_t found = trf_bucket_matches(bucket->checks, (uint32_t)key) | 1u << (TRF_BUCKET - 1);
    return bucket->numbers[(size_t)__builtin_ctzll(found)];
}

/* The key's number, or -1. The index must have been extended, if only by nothing. */
TRF_INLINE int32_t trf_index_find(const trf_index *index, uint64_t key) {
    for (size_t at = trf_index_home(index, key);; at = at + 1 < index->bucket_count ? at + 1 : 0) {
        const uint32_t number = trf_bucket_search(index->buckets + at, key);
        if (__builtin_expect(number != TRF_SPILT, 1)) return (int32_t)number - 1;
    }
}

TRF_INLINE void trf_index_prefetch(const trf_index *index, uint64_t key) {
    __builtin_prefetch(index->buckets + trf_index_home(index, key));
}

#endif
