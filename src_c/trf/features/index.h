/* Numbers for 64-bit keys, in order of first sight. A zeroed struct is an empty index. */
#ifndef TRF_INDEX_H
#define TRF_INDEX_H

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "core/status.h"
#include "trf/features/layout.h"

enum { TRF_INDEX_WAYS = 5 };

/* One cache line. Few overflow, so a search seldom reads a second or takes a wrong branch. */
typedef struct {
    uint64_t keys[TRF_INDEX_WAYS];
    uint32_t numbers[TRF_INDEX_WAYS]; /* One more than each key's number; 0 in an empty place. */
    uint32_t arrivals;                /* Those that found no place went on to the next bucket. */
} trf_index_bucket;

typedef struct {
    trf_index_bucket *buckets;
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

/* The number of the bucket where a search begins. Products of 32 bits suit vectors. */
static inline uint32_t trf_index_place(const trf_index *index, uint64_t key) {
    return (uint32_t)((trf_scatter(key) >> 32) * (uint32_t)index->size >> 32);
}

static inline trf_index_bucket *trf_index_home(const trf_index *index, uint64_t key) {
    return index->buckets + trf_index_place(index, key);
}

static inline trf_index_bucket *trf_index_next(const trf_index *index, trf_index_bucket *bucket) {
    return bucket + 1 < index->buckets + index->size ? bucket + 1 : index->buckets;
}

static inline void trf_index_prefetch(const trf_index *index, uint64_t key) {
    trf_fetch(trf_index_home(index, key));
}

/* One more than the key's number, or 0 if the bucket lacks it. */
static inline uint32_t trf_bucket_number(const trf_index_bucket *bucket, uint64_t key) {
    unsigned ways = 0;
#ifdef __AVX2__
    const __m256i first = _mm256_loadu_si256((const __m256i *)bucket->keys);
    ways = _mm256_movemask_pd((__m256d)_mm256_cmpeq_epi64(first, _mm256_set1_epi64x((int64_t)key)));
#else
    for (int i = 0; i < TRF_INDEX_WAYS - 1; i++) ways |= (unsigned)(bucket->keys[i] == key) << i;
#endif
    const int way = __builtin_ctz(ways | 1u << (TRF_INDEX_WAYS - 1));
    return bucket->numbers[way] & -(bucket->keys[way] == key);
}

/* Whether a search that got this from the bucket goes on. It is one test, since it seldom does,
 * while whether the key was found cannot be predicted. */
static inline int trf_bucket_passes_on(const trf_index_bucket *bucket, uint32_t number) {
    return (bucket->arrivals & -(number == 0)) > TRF_INDEX_WAYS;
}

/* The key's number, or -1. The search ends even if the buckets, from a file, have all overflowed. */
static inline int32_t trf_index_find(const trf_index *index, uint64_t key) {
    trf_index_bucket *const home = trf_index_home(index, key), *bucket = home;
    uint32_t number;
    do number = trf_bucket_number(bucket, key);
    while (__builtin_expect(trf_bucket_passes_on(bucket, number), 0) &&
           (bucket = trf_index_next(index, bucket)) != home);
    return (int32_t)(number - 1);
}

#endif
