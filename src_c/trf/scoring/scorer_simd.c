/* Scoring waits on memory, not on arithmetic. So it takes a block of positions through one placement at
 * a time, fetching each bucket well before it is read, and goes down a level (context, group,
 * word) only with the positions that matched.
 */
#include "trf/scoring/scorer.h"

#include "core/vec.h"

enum { BLOCK = 4096, AHEAD = 96 };

typedef struct {
    const trf_bucket *buckets;
    size_t size;
    uint64_t context_keys[BLOCK];
    uint32_t slots[BLOCK + AHEAD], checks[BLOCK], positions[BLOCK]; /* The queries. */
    uint32_t survivors[BLOCK + 1]; /* The positions that matched at the last level. */
} block;

TRF_INLINE void ask(block *b, int number, uint64_t key, uint32_t position) {
    const uint64_t scattered = trf_scatter(key);
    b->slots[number] = trf_home(scattered, b->size);
    b->checks[number] = trf_check(scattered);
    b->positions[number] = position;
}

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

/* Into the second-level cache, which can wait on more lines at once than the first. */
TRF_INLINE void fetch(const trf_bucket *bucket) { __builtin_prefetch(bucket, 0, 2); }

/* Add the weights of the features that are found, list their positions, and give their number.
 * A query that meets a full bucket waits for the next round, so that its fetch is hidden too.
 * Whether a feature is there cannot be predicted, so nothing branches on it. */
static int probe(block *restrict b, int count, float *restrict scores) {
    const trf_bucket *restrict buckets = b->buckets;
    int kept = 0;
    while (count) {
        int waiting = 0;
        uint16_t again[BLOCK + 1];
        for (int i = 0; i < AHEAD && i < count; i++) fetch(buckets + b->slots[i]);
        for (int i = 0; i < count; i++) {
            fetch(buckets + b->slots[i + AHEAD]);
            const trf_bucket *bucket = buckets + b->slots[i];
            const unsigned found = matches(bucket, b->checks[i]);
            const float weight = bucket->weights[__builtin_ctz(found | 1u << (TRF_BUCKET_SIZE - 1))];
            scores[b->survivors[kept] = b->positions[i]] += weight * (float)(found != 0);
            kept += found != 0;
            again[waiting] = i;
            waiting += (bucket->checks[TRF_BUCKET_SIZE - 1] & 1) > found;
        }
        for (count = 0; count < waiting; count++) {
            b->slots[count] = b->slots[again[count]] + 1;
            b->checks[count] = b->checks[again[count]];
            b->positions[count] = b->positions[again[count]];
        }
    }
    return kept;
}

TRF_INLINE int probe_targets(block *restrict b, int count, int term, const int32_t *targets,
                             float *scores) {
    for (int i = 0; i < count; i++) {
        const uint32_t t = b->survivors[i];
        ask(b, i, b->context_keys[t] + trf_term(term, targets[t]), t);
    }
    return probe(b, count, scores);
}

/* `words` and `classes` can be read `reach` places back. */
static void score_placement(block *restrict b, const trf_placement *placement, const int32_t *words, const int32_t *classes,
                      const int32_t *depths, int count, float *scores) {
    for (int t = 0; t < count; t++) b->context_keys[t] = trf_term(TRF_TABLE_TERM, placement->table);
    for (int slot = 0; slot < placement->slots; slot++) {
        const int32_t *symbols = (placement->is_word[slot] ? words : classes) - placement->distance[slot];
        const uint64_t multiplier = trf_term(slot, 0);
        for (int t = 0; t < count; t++) b->context_keys[t] += (uint32_t)(symbols[t] + 1) * multiplier;
    }
    for (int t = 0; t < count; t++) {
        ask(b, t, b->context_keys[t], t);
        /* A context that would start before its sentence is sent to the last bucket, the empty one. */
        b->slots[t] = depths[t] >= placement->reach ? b->slots[t] : b->size + TRF_SPILL_BUCKETS - 1;
    }
    int alive = probe(b, count, scores);
    alive = probe_targets(b, alive, TRF_CLASS_TERM, classes, scores);
    if (placement->has_words) probe_targets(b, alive, TRF_WORD_TERM, words, scores);
}

void TRF_SIMD(trf_scorer_run)(const trf_layout *layout, const trf_potentials *potentials,
                              const trf_bucket *buckets, size_t size, const int32_t *stream,
                              size_t count, float *scores) {
    block b = {.buckets = buckets, .size = size};
    int32_t words[TRF_MAX_REACH + BLOCK] = {0}, classes[TRF_MAX_REACH + BLOCK] = {0};
    int32_t depths[BLOCK], depth = 0;
    for (size_t first = 0; first < count; first += BLOCK, scores += BLOCK) {
        const int32_t *at = stream + first + 1;
        const int length = count - first < BLOCK ? (int)(count - first) : BLOCK;
        for (int t = first ? -TRF_MAX_REACH : -1; t < length; t++) {
            words[TRF_MAX_REACH + t] = at[t];
            classes[TRF_MAX_REACH + t] = layout->class_of[at[t]];
        }
        for (int t = 0; t < length; t++) {
            depths[t] = depth = at[t - 1] == trf_end(layout) ? 1 : depth + 1;
            scores[t] = 0;
        }
        for (int t = 0; potentials->count && t < length; t++)
            scores[t] = trf_potentials_score(potentials, layout, at + t, depths[t]);
        for (int k = 0; k < layout->placement_count; k++)
            score_placement(&b, layout->placements + k, words + TRF_MAX_REACH, classes + TRF_MAX_REACH, depths,
                      length, scores);
    }
}
