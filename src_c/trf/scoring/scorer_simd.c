/* Scoring waits on memory, not on arithmetic. So it takes a block of queries at a time, fetching
 * each bucket well before it is read, and goes down a level (context, group, word) only with those
 * that matched. A long text fills a block with one placement, and a short one with several.
 */
#include "trf/scoring/scorer.h"

#include <stdlib.h>

#include "core/vec.h"

enum { BLOCK = 4096, AHEAD = 96, COMPACT_BLOCK = 1 << 17, SHORT_BLOCK = 512 };

typedef struct {
    const trf_bucket *buckets;
    size_t size;
    /* These are by position: a placement's first, and then the next placement's. */
    uint64_t context_keys[BLOCK];
    int32_t classes[BLOCK], words[BLOCK]; /* The word is -1 where the placement has none. */
    float sums[BLOCK];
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
static int probe(block *restrict b, int count) {
    const trf_bucket *restrict buckets = b->buckets;
    int kept = 0;
    memset(b->slots + count, 0, AHEAD * sizeof *b->slots);
    /* Bounded, since a file that is overwritten may no longer end in an empty bucket. */
    const uint32_t last = (uint32_t)b->size + TRF_SPILL_BUCKETS - 1;
    while (count) {
        int waiting = 0;
        uint16_t again[BLOCK + 1];
        for (int i = 0; i < AHEAD && i < count; i++) fetch(buckets + b->slots[i]);
        for (int i = 0; i < count; i++) {
            fetch(buckets + b->slots[i + AHEAD]);
            const trf_bucket *bucket = buckets + b->slots[i];
            const unsigned found = matches(bucket, b->checks[i]);
            const float weight = bucket->weights[__builtin_ctz(found | 1u << (TRF_BUCKET_SIZE - 1))];
            b->sums[b->survivors[kept] = b->positions[i]] += weight * (float)(found != 0);
            kept += found != 0;
            again[waiting] = i;
            waiting += ((bucket->checks[TRF_BUCKET_SIZE - 1] & 1) > found) & (b->slots[i] < last);
        }
        for (count = 0; count < waiting; count++) {
            b->slots[count] = b->slots[again[count]] + 1;
            b->checks[count] = b->checks[again[count]];
            b->positions[count] = b->positions[again[count]];
        }
    }
    return kept;
}

TRF_INLINE int probe_targets(block *restrict b, int count, int term, const int32_t *targets) {
    int asked = 0;
    for (int i = 0; i < count; i++) {
        const uint32_t t = b->survivors[i];
        ask(b, asked, b->context_keys[t] + trf_term(term, targets[t]), t);
        asked += targets[t] >= 0;
    }
    return probe(b, asked);
}

/* Ask for a placement's contexts, as the queries from `first` on. */
static void ask_contexts(block *restrict b, int first, const trf_placement *placement,
                         const int32_t *words, const int32_t *classes, const int32_t *depths,
                         int count) {
    uint64_t *keys = b->context_keys + first;
    for (int t = 0; t < count; t++) keys[t] = trf_term(TRF_TABLE_TERM, placement->table);
    for (int slot = 0; slot < placement->slots; slot++) {
        const int32_t *symbols = (placement->is_word[slot] ? words : classes) - placement->distance[slot];
        const uint64_t multiplier = trf_term(slot, 0);
        for (int t = 0; t < count; t++) keys[t] += (uint32_t)(symbols[t] + 1) * multiplier;
    }
    const int32_t reach = placement->reach, no_words = placement->has_words ? 0 : -1;
    for (int t = 0, at = first; t < count; t++, at++) {
        ask(b, at, keys[t], at);
        /* A context that would start before its sentence is sent to the last bucket, the empty one. */
        b->slots[at] = depths[t] >= reach ? b->slots[at] : b->size + TRF_SPILL_BUCKETS - 1;
        b->classes[at] = classes[t];
        b->words[at] = words[t] | no_words;
        b->sums[at] = 0;
    }
}

static __attribute__((noinline)) void add_buckets(const trf_scorer *scorer, const int32_t *words,
                                                  const int32_t *classes, const int32_t *depths,
                                                  int count, float *scores) {
    const trf_layout *layout = &scorer->layout;
    block b;
    b.buckets = scorer->buckets;
    b.size = scorer->size;
    for (int k = 0; k < layout->placement_count;) {
        int asked = 0;
        for (; k < layout->placement_count && asked + count <= BLOCK; k++, asked += count)
            ask_contexts(&b, asked, layout->placements + k, words, classes, depths, count);
        const int alive = probe_targets(&b, probe(&b, asked), TRF_CLASS_TERM, b.classes);
        probe_targets(&b, alive, TRF_WORD_TERM, b.words);
        for (int first = 0; first < asked; first += count)
            for (int t = 0; t < count; t++) scores[t] += b.sums[first + t];
    }
}

/* `room` has ROOM(size) numbers, and `matches` is as trf_compact_add wants it. */
#define ROOM(size) (2 * TRF_MAX_REACH + 3 * (size))

static void run_in_blocks(const trf_scorer *scorer, const int32_t *at, int depth, size_t count,
                          int size, int32_t *room, float *sums, uint64_t *matches, float *scores) {
    const trf_layout *layout = &scorer->layout;
    const int32_t end = trf_end(layout);
    int32_t *words = room + TRF_MAX_REACH, *classes = words + size + TRF_MAX_REACH;
    int32_t *depths = classes + size;
    for (size_t first = 0; first < count; first += size, at += size) {
        const int length = count - first < (size_t)size ? (int)(count - first) : size;
        const int padded = (length + TRF_LANES - 1) / TRF_LANES * TRF_LANES;
        for (int t = -layout->reach; t < 0; t++) {
            words[t] = t < -depth ? end : at[t];
            classes[t] = layout->class_of[words[t]];
        }
        for (int i = 0, t = padded - TRF_LANES; i < TRF_LANES; i++, t++)
            words[t] = end, classes[t] = 0, depths[t] = -1, sums[t] = 0;
        for (int t = 0; t < length; t++) {
            classes[t] = layout->class_of[words[t] = at[t]];
            depths[t] = depth, sums[t] = 0;
            depth = at[t] == end ? 1 : depth + (depth < TRF_MAX_REACH);
        }
        for (int k = 0; k < scorer->potentials.count; k++) {
            const trf_potential *each = scorer->potentials.each + k;
            trf_kind_at(each->kind)->add_scores(each, layout, words, classes, depths, length, sums);
        }
        if (scorer->buckets)
            add_buckets(scorer, words, classes, depths, length, sums);
        else
            TRF_SIMD(trf_compact_add)(&scorer->compact, words, classes, depths, length, matches, sums);
        memcpy(scores + first, sums, length * sizeof *sums);
    }
}

/* A compact table wants blocks too long for the stack. Without the memory, short ones serve. */
static int run_in_long_blocks(const trf_scorer *scorer, const int32_t *at, int depth, size_t count,
                              float *scores) {
    const size_t size = count < COMPACT_BLOCK ? trf_padded(count) : COMPACT_BLOCK;
    const size_t masks = scorer->compact.pattern_count * (size / TRF_POSITIONS_PER_MASK + 1);
    int32_t *room = malloc((ROOM(size) + size) * sizeof(int32_t) + masks * sizeof(uint64_t));
    if (!room) return 0;
    float *sums = (float *)(room + ROOM(size));
    run_in_blocks(scorer, at, depth, count, (int)size, room, sums, (uint64_t *)(sums + size), scores);
    free(room);
    return 1;
}

void TRF_SIMD(trf_scorer_run)(const trf_scorer *scorer, const int32_t *at, int depth, size_t count,
                              float *scores) {
    if (!scorer->buckets && count > BLOCK && run_in_long_blocks(scorer, at, depth, count, scores))
        return;
    int32_t room[ROOM(BLOCK)];
    float sums[BLOCK];
    uint64_t matches[TRF_MAX_PATTERNS * SHORT_BLOCK / TRF_POSITIONS_PER_MASK];
    const int size = scorer->buckets ? BLOCK : SHORT_BLOCK;
    run_in_blocks(scorer, at, depth, count, size, room, sums, matches, scores);
}
