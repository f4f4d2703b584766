/* Scoring waits on memory, not on arithmetic. So it takes a block of positions through one tap at
 * a time, fetching each bucket well before it is read, and goes down a level (context, group,
 * word) only with the positions that matched.
 */
#include "trf/scorer.h"

#include "trf/vectors.h"

enum { BLOCK = 512, AHEAD = 32 };

typedef struct {
    const trf_bucket *buckets;
    size_t size;
    uint64_t context_keys[BLOCK];
    uint64_t scattered[BLOCK + AHEAD]; /* The keys of the survivors at the present level. */
    uint32_t survivors[BLOCK];
} block;

/* A bit for each place in the bucket that holds `check`. */
TRF_INLINE unsigned matches(const trf_bucket *bucket, uint32_t check) {
#if TRF_LANES >= 8
    __m256i checks = _mm256_loadu_si256((const __m256i *)bucket->checks);
    return _mm256_movemask_ps((__m256)_mm256_cmpeq_epi32(checks, _mm256_set1_epi32((int)check)));
#else
    unsigned found = 0;
    for (int i = 0; i < TRF_BUCKET_SIZE; i++) found |= (unsigned)(bucket->checks[i] == check) << i;
    return found;
#endif
}

/* Add the weights of the survivors' features, keep those that had one, and give their number. */
static int probe(block *b, int count, float *restrict potentials) {
    const trf_bucket *buckets = b->buckets;
    const size_t size = b->size;
    int kept = 0;
    for (int i = 0; i < AHEAD && i < count; i++)
        __builtin_prefetch(buckets + trf_hash_slot(b->scattered[i], size));
    for (int i = 0; i < count; i++) {
        __builtin_prefetch(buckets + trf_hash_slot(b->scattered[i + AHEAD], size));
        const uint32_t check = trf_check(b->scattered[i]), position = b->survivors[i];
        const trf_bucket *bucket = buckets + trf_hash_slot(b->scattered[i], size);
        unsigned found = matches(bucket, check);
        while (__builtin_expect((found == 0) & bucket->checks[TRF_BUCKET_SIZE - 1], 0))
            found = matches(++bucket, check);
        /* Whether a feature is there cannot be predicted, so nothing branches on it. */
        int place = __builtin_ctz(found | 1u << (TRF_BUCKET_SIZE - 1));
        potentials[position] += bucket->weights[place] * (float)(found != 0);
        b->survivors[kept] = position;
        kept += found != 0;
    }
    return kept;
}

TRF_INLINE int probe_targets(block *b, int count, int term, const int32_t *targets,
                             float *potentials) {
    for (int i = 0; i < count; i++) {
        uint32_t position = b->survivors[i];
        b->scattered[i] = trf_scatter(b->context_keys[position] + trf_term(term, targets[position]));
    }
    return probe(b, count, potentials);
}

/* `words` and `classes` can be read `reach` places back. */
static void score_tap(block *b, const trf_tap *tap, const int32_t *words, const int32_t *classes,
                      const int32_t *depths, int count, float *potentials) {
    for (int t = 0; t < count; t++) b->context_keys[t] = trf_term(TRF_TABLE_TERM, tap->table);
    for (int slot = 0; slot < tap->slots; slot++) {
        const int32_t *symbols = (tap->is_word[slot] ? words : classes) - tap->distance[slot];
        const uint64_t multiplier = trf_term(slot, 0);
        for (int t = 0; t < count; t++) b->context_keys[t] += (uint32_t)(symbols[t] + 1) * multiplier;
    }
    int alive = 0;
    for (int t = 0; t < count; t++) {
        b->scattered[alive] = trf_scatter(b->context_keys[t]);
        b->survivors[alive] = t;
        alive += depths[t] >= tap->reach;
    }
    alive = probe(b, alive, potentials);
    alive = probe_targets(b, alive, TRF_CLASS_TERM, classes, potentials);
    if (tap->has_words) probe_targets(b, alive, TRF_WORD_TERM, words, potentials);
}

void TRF_SIMD(trf_scorer_run)(const trf_layout *layout, const trf_bucket *buckets, size_t size,
                              const int32_t *stream, size_t count, float *potentials) {
    block b = {.buckets = buckets, .size = size};
    int32_t words[TRF_MAX_REACH + BLOCK] = {0}, classes[TRF_MAX_REACH + BLOCK] = {0};
    int32_t depths[BLOCK], depth = 0;
    for (size_t first = 0; first < count; first += BLOCK, potentials += BLOCK) {
        const int32_t *at = stream + first + 1;
        const int length = count - first < BLOCK ? (int)(count - first) : BLOCK;
        for (int t = first ? -TRF_MAX_REACH : -1; t < length; t++) {
            words[TRF_MAX_REACH + t] = at[t];
            classes[TRF_MAX_REACH + t] = layout->class_of[at[t]];
        }
        for (int t = 0; t < length; t++) {
            depths[t] = depth = at[t - 1] == trf_end(layout) ? 1 : depth + 1;
            potentials[t] = trf_pairs(layout, at + t, depth);
        }
        for (int k = 0; k < layout->tap_count; k++)
            score_tap(&b, layout->taps + k, words + TRF_MAX_REACH, classes + TRF_MAX_REACH, depths,
                      length, potentials);
    }
}
