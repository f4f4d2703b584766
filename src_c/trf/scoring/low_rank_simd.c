/* The low-rank potential for a run of positions, as potentials/low_rank_simd.c defines it.
 *
 * Most of the work is multiplying H by two matrices. That is done in 16 bits, where one instruction
 * makes twice as many products, and a word's score moves by about 0.0001. Each load of weights
 * serves several positions, whose sums stay in registers.
 */
#include "trf/scoring/low_rank.h"

#include <math.h>

#include "core/vec.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

enum {
    CHUNK = 48,
    VECTORS = TRF_PAD / TRF_LANES,
    ROWS = TRF_LANES == 16 ? 12 : 6, /* Positions, each with two vectors of sums. */
    ROW = MAX_RANK + 32, /* Of the summaries. At a power of two they would share a few cache sets. */
};

typedef uint32_t uvec __attribute__((vector_size(4 * TRF_LANES)));
typedef int16_t short_vec __attribute__((vector_size(2 * TRF_LANES)));

/* A position's H, and its terms so far. */
typedef struct {
    _Alignas(64) int16_t summary[ROW];
    trf_vec total, square;
    const float *heads; /* Its class's. */
    float scale;        /* Of the summary. */
} position;

/* Each lane holds two 16-bit numbers. This gives the sum of their two products. */
TRF_INLINE trf_ivec multiply_pairs(trf_ivec a, trf_ivec b) {
#if TRF_LANES == 16
    return (trf_ivec)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif TRF_LANES == 8
    return (trf_ivec)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__SSE2__)
    return (trf_ivec)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}

/* Take some positions through two vectors of a strip's columns, from `first` on. With `common`, the
 * heads of every class, the columns are rectified units from number `unit` on; without, the
 * whitening's. */
TRF_INLINE void add_rows(const trf_strip *strip, int first, const float *common, int unit, int rows,
                         position *restrict at) {
    uvec sums[ROWS][2]; /* Unsigned, since a damaged file may make them wrap. */
#pragma GCC unroll 12
    for (int r = 0; r < rows; r++) sums[r][0] = sums[r][1] = (uvec){0};
    for (int i = 0; i < strip->pair_count; i++) {
        trf_ivec left, right;
        memcpy(&left, strip->pairs[i][first], sizeof left);
        memcpy(&right, strip->pairs[i][first + TRF_LANES], sizeof right);
#pragma GCC unroll 12
        for (int r = 0; r < rows; r++) {
            int32_t pair;
            memcpy(&pair, at[r].summary + 2 * i, sizeof pair);
            sums[r][0] += (uvec)multiply_pairs(left, pair + (trf_ivec){0});
            sums[r][1] += (uvec)multiply_pairs(right, pair + (trf_ivec){0});
        }
    }
#pragma GCC unroll 12
    for (int r = 0; r < rows; r++)
#pragma GCC unroll 2
        for (int v = 0; v < 2; v++) {
            const int column = first + v * TRF_LANES;
            const trf_vec scales = trf_load(strip->scales + column) * at[r].scale;
            const trf_vec sum = __builtin_convertvector((trf_ivec)sums[r][v], trf_vec);
            const trf_vec output = sum * scales + trf_load(strip->biases + column);
            if (common)
                at[r].total += trf_max(output, trf_splat(0)) *
                               (trf_load(at[r].heads + unit + column) + trf_load(common + unit + column));
            else
                at[r].square += output * output;
        }
}

TRF_INLINE void fetch_rows(const trf_potential *p, int32_t word) {
    const size_t rank = p->sizes[RANK];
    for (size_t i = word * rank; i < (word + 1) * rank; i += 16) {
        __builtin_prefetch(p->arrays[INPUTS] + i);
        __builtin_prefetch(p->arrays[OUTPUTS] + i);
        __builtin_prefetch(p->arrays[SLOPES] + i);
    }
}

/* Both matrices, for some positions. Meanwhile the memory is idle, so the rows of the next words
 * are fetched: a few at a time, since the processor drops fetches that come in a burst. */
static void add_products(const trf_potential *p, const trf_layout *layout, int count, position *at,
                         const int32_t *next, const int32_t *last) {
    const int units = p->sizes[UNITS];
    for (int column = 0; column < units + p->sizes[RANK]; column += 2 * TRF_LANES) {
        const trf_strip *strip = (const trf_strip *)p->arrays[STRIPS] + column / TRF_STRIP;
        const float *common = column < units ? p->arrays[HEADS] + layout->classes * units : NULL;
        const int first = column % TRF_STRIP, unit = column - first;
        int t = 0;
        for (; t + ROWS <= count; t += ROWS) {
            if (next < last) fetch_rows(p, *next++);
            add_rows(strip, first, common, unit, ROWS, at + t);
        }
        for (; t + 3 <= count; t += 3) add_rows(strip, first, common, unit, 3, at + t);
        for (; t < count; t++) add_rows(strip, first, common, unit, 1, at + t);
    }
    while (next < last) fetch_rows(p, *next++);
}

/* Some vectors of H; the more, the less each multiply-add waits on the last. Gives their floats. */
TRF_INLINE int sum_gated(const float *gates, const float *last, int rank, uint32_t counted,
                         int vectors, float *summary) {
    trf_vec sums[6 * VECTORS];
#pragma GCC unroll 24
    for (int v = 0; v < vectors; v++) sums[v] = trf_splat(0);
    for (; counted; counted &= counted - 1) {
        const int back = __builtin_ctz(counted) * rank;
#pragma GCC unroll 24
        for (int v = 0; v < vectors; v++)
            sums[v] += trf_load(gates + back + v * TRF_LANES) * trf_load(last - back + v * TRF_LANES);
    }
#pragma GCC unroll 24
    for (int v = 0; v < vectors; v++) trf_store(summary + v * TRF_LANES, sums[v]);
    return vectors * TRF_LANES;
}

/* H, from the inputs that end at `last`. Bit d - 1 of `counted` is for the one d places back. */
TRF_INLINE void summarise(const float *gates, const float *last, int rank, uint32_t counted, float *summary) {
    for (int i = 0; i < rank;) {
        if (rank - i >= 6 * TRF_PAD)
            i += sum_gated(gates + i, last + i, rank, counted, 6 * VECTORS, summary + i);
        else if (rank - i >= 2 * TRF_PAD)
            i += sum_gated(gates + i, last + i, rank, counted, 2 * VECTORS, summary + i);
        else
            i += sum_gated(gates + i, last + i, rank, counted, VECTORS, summary + i);
    }
}

/* Start a position with the terms that are linear in H, and round H for the others. */
TRF_INLINE void start(const trf_potential *p, const trf_layout *layout, const int32_t *word,
                      int32_t class, const float *summary, position *at) {
    const int rank = p->sizes[RANK];
    const float *outputs = p->arrays[OUTPUTS], *slopes = p->arrays[SLOPES];
    const size_t own = (size_t)*word * rank, last = (size_t)word[-1] * rank;
    const size_t common = (size_t)(layout->words + class) * rank;
    trf_vec total = {0}, square = {0};
    for (int i = 0; i < rank; i += TRF_LANES) {
        const trf_vec part = trf_load(summary + i);
        square += part * part;
        total += part * (trf_load(outputs + own + i) + trf_load(outputs + common + i) +
                         trf_load(slopes + last + i) + trf_load(slopes + common + i));
    }
    at->total = total, at->square = trf_splat(0);
    at->heads = p->arrays[HEADS] + class * p->sizes[UNITS];
    at->scale = sqrtf(trf_sum_lanes(square) + 1e-20f) * (1.0f / TRF_FIXED_LENGTH);
    const float factor = 1 / at->scale, rounder = 12582912.0f; /* It leaves a whole number in the low bits. */
    for (int i = 0; i < rank; i += TRF_LANES) {
        const trf_ivec whole = (trf_ivec)(trf_load(summary + i) * factor + rounder);
        const short_vec part = __builtin_convertvector(whole, short_vec);
        memcpy(at->summary + i, &part, sizeof part);
    }
}

/* `ahead` more positions follow these. */
static void add_chunk(const trf_potential *p, const trf_layout *layout, const int32_t *words,
                      const int32_t *classes, const int32_t *depths, int count, int ahead, float *scores) {
    const int rank = p->sizes[RANK], behind = depths[0] < p->reach ? depths[0] : p->reach;
    _Alignas(64) float room[(TRF_MAX_REACH + CHUNK) * MAX_RANK], summary[MAX_RANK];
    float *inputs = room + TRF_MAX_REACH * rank; /* Each word's vector with its class's. */
    position at[CHUNK];
    uint32_t repeated = 0; /* Bit d - 1: the word d places back also stands nearer. */
    for (int t = -behind; t < count; t++) {
        if (t >= 0) {
            const int depth = depths[t] < p->reach ? depths[t] : p->reach;
            const uint32_t counted = ~repeated & (uint32_t)(((uint64_t)1 << depth) - 1);
            summarise(p->arrays[GATES], inputs + (t - 1) * rank, rank, counted, summary);
            start(p, layout, words + t, classes[t], summary, at + t);
        }
        for (int d = 1; d < p->reach && t - d >= -behind; d++)
            repeated |= (uint32_t)(words[t - d] == words[t]) << (d - 1);
        repeated <<= 1;
        const float *own = p->arrays[INPUTS] + (size_t)words[t] * rank;
        const float *common = p->arrays[INPUTS] + (size_t)(layout->words + classes[t]) * rank;
        for (int i = 0; i < rank; i += TRF_LANES)
            trf_store(inputs + t * rank + i, trf_load(own + i) + trf_load(common + i));
    }
    add_products(p, layout, count, at, words + count, words + count + (ahead < CHUNK ? ahead : CHUNK));
    for (int t = 0; t < count; t++) {
        const float excess = sqrtf(trf_sum_lanes(at[t].square)) - p->arrays[RADIUS][0];
        scores[t] += trf_sum_lanes(at[t].total) - (excess > 0 ? excess : 0);
    }
}

void TRF_SIMD(trf_low_rank_add_scores)(const trf_potential *potential, const trf_layout *layout,
                                       const int32_t *words, const int32_t *classes,
                                       const int32_t *depths, int count, float *scores) {
    for (int t = 0; t < count && t < CHUNK; t++) fetch_rows(potential, words[t]);
    for (int t = 0; t < count; t += CHUNK) {
        const int size = count - t < CHUNK ? count - t : CHUNK;
        add_chunk(potential, layout, words + t, classes + t, depths + t, size, count - t - size, scores + t);
    }
}
