/* The part of linear_simd.c for a plan's embedding: two matrix products, with sums in registers. */
#ifndef TRF_EMBEDDING_H
#define TRF_EMBEDDING_H

#include "chain/linear.h"

/* Eight sums hide a multiply-add's latency, and twelve leave AVX2 four registers to work with. */
enum { MAX_ROWS = 8, TILE_VECTORS = 3 };
/* Floats in a cache line, and tokens whose scores and present lines of values stay in the nearest cache.
 */
enum { LINE = 16, BLOCK_TOKENS = 64 };

TRF_INLINE size_t rows_of(int vectors) { return vectors == 1 ? MAX_ROWS : 4; }

/* Add to `vectors` of the scores of a tile of tokens. A short tile repeats its last token. */
TRF_INLINE void score_tile(const trf_plan *plan, size_t first, const float *table, size_t stride,
                           float scale, float *scores, const int vectors) {
    const struct trf_embedded *tokens = plan->embedding.tokens + first;
    const size_t count = plan->embedding.count - first, rows = rows_of(vectors);
    const float *values[MAX_ROWS];
    trf_vec sums[MAX_ROWS][TILE_VECTORS] = {0};
    for (size_t r = 0; r < rows; r++) values[r] = tokens[r < count ? r : count - 1].values;
    for (size_t i = 0, width = plan->embedding.width; i < width;) {
        for (size_t r = rows; r < 2 * rows && r < count; r++)
            __builtin_prefetch(tokens[r].values + i, 0, 2);
        for (const size_t end = i + LINE < width ? i + LINE : width; i < end; i++, table += stride)
#pragma GCC unroll 8
            for (size_t r = 0; r < rows; r++)
#pragma GCC unroll 3
                for (int v = 0; v < vectors; v++)
                    sums[r][v] += values[r][i] * trf_load(table + v * TRF_LANES);
    }
#pragma GCC unroll 8
    for (size_t r = 0; r < rows; r++)
#pragma GCC unroll 3
        for (int v = 0; v < vectors; v++) {
            if (r >= count) continue;
            float *at = scores + tokens[r].token * stride + v * TRF_LANES;
            trf_store(at, trf_load(at) + scale * sums[r][v]);
        }
}

/* Add to `vectors` of the rows of some attributes, from the one at `first` in the embedding. */
TRF_INLINE void spread_tile(const struct trf_embedded *tokens, size_t count, size_t first,
                            const int rows, float *table,
                            size_t stride, float scale, const float *scores, const int vectors,
                            const int is_squared, int keeps_zeros) {
    trf_vec sums[MAX_ROWS][TILE_VECTORS] = {0};
    for (size_t k = 0; k < count; k++) {
        const struct trf_embedded each = tokens[k];
        __builtin_prefetch(each.values + first + LINE);
#pragma GCC unroll 8
        for (int r = 0; r < rows; r++) {
            const float value = each.values[first + r], factor = is_squared ? value * value : value;
#pragma GCC unroll 3
            for (int v = 0; v < vectors; v++)
                sums[r][v] += factor * trf_load(scores + each.token * stride + v * TRF_LANES);
        }
    }
#pragma GCC unroll 8
    for (int r = 0; r < rows; r++)
#pragma GCC unroll 3
        for (int v = 0; v < vectors; v++) {
            float *at = table + (first + r) * stride + v * TRF_LANES;
            const trf_vec old = trf_load(at), sum = old + scale * sums[r][v];
            trf_store(at, keeps_zeros ? trf_select(old != 0, sum, old) : sum);
        }
}

TRF_INLINE void embedding_strip(const trf_plan *plan, float *table, size_t stride, float scale,
                                float *scores, const int vectors, const int spreads, int keeps_zeros) {
    const size_t width = plan->embedding.width, rows = rows_of(vectors);
    const size_t total = plan->embedding.count;
    const int is_squared = plan->embedding.is_squared;
    for (size_t k = 0; !spreads && k < total; k += rows)
        score_tile(plan, k, table, stride, scale, scores, vectors);
    for (size_t k = 0; spreads && k < total; k += BLOCK_TOKENS) {
        const struct trf_embedded *tokens = plan->embedding.tokens + k;
        const size_t count = total - k < BLOCK_TOKENS ? total - k : BLOCK_TOKENS;
        size_t at = 0;
        for (; at + rows <= width && !is_squared; at += rows)
            spread_tile(tokens, count, at, rows, table, stride, scale, scores, vectors, 0, keeps_zeros);
        for (; at + rows <= width; at += rows)
            spread_tile(tokens, count, at, rows, table, stride, scale, scores, vectors, 1, keeps_zeros);
        for (; at < width; at++)
            spread_tile(tokens, count, at, 1, table, stride, scale, scores, vectors, is_squared,
                        keeps_zeros);
    }
}

/* The padding after the labels is left out, as far as whole vectors allow. */
TRF_INLINE void embedding_pass(const trf_linear *layout, const trf_plan *plan, float *table, float scale,
                               float *scores, const int spreads, int keeps_zeros) {
    const size_t stride = layout->stride;
    table += plan->embedding.first * stride;
    for (size_t j = 0; j < layout->columns; j += TILE_VECTORS * TRF_LANES) {
        if (layout->columns - j > 2 * TRF_LANES)
            embedding_strip(plan, table + j, stride, scale, scores + j, 3, spreads, keeps_zeros);
        else if (layout->columns - j > TRF_LANES)
            embedding_strip(plan, table + j, stride, scale, scores + j, 2, spreads, keeps_zeros);
        else
            embedding_strip(plan, table + j, stride, scale, scores + j, 1, spreads, keeps_zeros);
    }
}

#endif
