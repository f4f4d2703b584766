/* score_t(j) = Σ_a value_t(a)·w(a,j), and its transpose.
 *
 * Most occurrences are of a few common attributes, whose rows are added as vectors. The many rare
 * ones have a weight or two each, and cost what it takes to fetch them.
 */
#include "chain/embedding.h"
#include "chain/transpose.h"

enum { SCORE, SPREAD, SPREAD_KEEPING_ZEROS }; /* What `spread` may be. */

enum { MAX_VECTORS = 8 };

/* Add each token's dense rows to its scores, or the reverse, for a strip of `width` vectors. A strip
 * goes through all the tokens, so that the rows which they share stay in the nearest cache. */
TRF_INLINE void dense_strip(const trf_plan *plan, const float *values, float *table, size_t stride,
                            float scale, const float *bias, float *row, const int width,
                            const int spread) {
    const uint32_t *rows = plan->dense, *ends = plan->dense_ends;
    const size_t ahead = (width * TRF_LANES > 2 * TRF_PAD ? TRF_ROWS_AHEAD / 4 : TRF_ROWS_AHEAD) - 1;
    for (size_t t = 0, k = 0, length = plan->length; t < length; t++, row += stride) {
        trf_vec held[MAX_VECTORS];
        for (int v = 0; v < width; v++)
            held[v] = spread ? scale * trf_load(row + v * TRF_LANES) : (trf_vec){0};
        if (spread &&
            stride > MAX_VECTORS * TRF_LANES) { /* Rough gradients over many labels are mostly zeros. */
            trf_ivec is_any = {0};
            for (int v = 0; v < width; v++) is_any |= held[v] != 0;
            if (!trf_bits_of(is_any)) k = ends[t];
        }
        for (const size_t end = ends[t]; k < end; k++) {
            float *weights = table + rows[k], value = values ? values[k] : 1;
            for (int v = 0; v < width * TRF_LANES; v += TRF_PAD)
                __builtin_prefetch(table + rows[k + ahead] + v);
#pragma GCC unroll 8
            for (int v = 0; v < width; v++, weights += TRF_LANES) {
                const trf_vec old = trf_load(weights);
                if (spread == SCORE) held[v] += value * old;
                else if (spread == SPREAD) trf_store(weights, old + value * held[v]);
                else trf_store(weights, (trf_vec)((trf_ivec)(old + value * held[v]) & (old != 0)));
            }
        }
        for (int v = 0; v < width && !spread; v++)
            trf_store(row + v * TRF_LANES, trf_load(bias + v * TRF_LANES) + scale * held[v]);
    }
}

/* The padding after the labels is left out, as far as whole vectors allow. */
TRF_INLINE void dense_pass(const trf_linear *layout, const trf_plan *plan, const float *values,
                           float *table, float scale, const float *bias, float *rows, const int spread) {
    const size_t stride = layout->stride;
    size_t j = 0;
    while (j < layout->columns) {
#define STRIP(width)                                                                        \
    dense_strip(plan, values, table + j, stride, scale, bias + j, rows + j, width, spread), \
        j += width * TRF_LANES
        const size_t left = (layout->columns - j + TRF_LANES - 1) / TRF_LANES;
        if (left >= MAX_VECTORS) STRIP(MAX_VECTORS);
        else if (left >= 4) STRIP(4);
        else if (left == 3) STRIP(3);
        else if (left == 2) STRIP(2);
        else STRIP(1);
    }
    for (; j < stride && !spread; j += TRF_LANES)
        for (size_t t = 0; t < plan->length; t++) trf_store(rows + t * stride + j, trf_load(bias + j));
}

TRF_INLINE void flat_pass(const trf_plan *plan, const float *values, float *weights, float scale,
                          float *scores, const int spread) {
    const int32_t *places = plan->flat_places, *cells = plan->flat_cells;
    for (size_t k = 0; k < TRF_ROWS_AHEAD && k < plan->flat_count; k++)
        __builtin_prefetch(weights + places[k]);
    for (size_t k = 0, count = plan->flat_count; k < count; k++) {
        const float value = values ? scale * values[k] : scale;
        __builtin_prefetch(weights + places[k + TRF_ROWS_AHEAD - 1]);
        if (spread) weights[places[k]] += value * scores[cells[k]];
        else scores[cells[k]] += value * weights[places[k]];
    }
}

TRF_INLINE void add_run(float *sums, const float *terms, float factor, int32_t count) {
    for (; count > 0; count -= TRF_LANES, sums += TRF_LANES, terms += TRF_LANES)
        trf_store_first(sums, trf_load_first(sums, count) + factor * trf_load_first(terms, count), count);
}

TRF_INLINE void rare_pass(const trf_linear *layout, const trf_plan *plan, const float *values,
                          float *weights, float scale, const trf_sequence *sequence,
                          const int spread) {
    enum { AHEAD = 12 };
    const int32_t *offsets = layout->offsets, *targets = layout->targets;
    const size_t stride = layout->stride;
    const int32_t parts = (int32_t)(layout->columns - layout->labels);
    for (size_t k = 0; k < plan->rare_count; k++) {
        __builtin_prefetch(offsets + plan->rare[k + 3 * AHEAD]);
        const int32_t *later = offsets + plan->rare[k + AHEAD];
        const int32_t places[] = {later[0], later[0] + (later[1] - later[0]) / 2, later[1]};
        for (int i = 0; i < 3; i++)
            __builtin_prefetch(targets + places[i]), __builtin_prefetch(weights + places[i]);
        const size_t attribute = plan->rare[k], token = plan->rare_tokens[k];
        const float value = values ? scale * values[k] : scale;
        float *row = attribute < layout->first_edge
                         ? sequence->scores + token * stride
                         : sequence->transitions + token * layout->labels * stride;
        int32_t at = offsets[attribute], end = offsets[attribute + 1];
        /* A row that ends in a weight for every part needs no look-ups there. */
        if (parts && end - at >= parts && targets[end - parts] == (int32_t)layout->labels &&
            attribute < layout->first_edge) {
            float *own = weights + (end -= parts), *shared = row + layout->labels;
            add_run(spread ? own : shared, spread ? shared : own, value, parts);
        }
        for (; at < end; at++) {
            if (spread) weights[at] += value * row[targets[at]];
            else row[targets[at]] += value * weights[at];
        }
    }
}

TRF_INLINE void all_passes(const trf_linear *layout, const trf_plan *plan, const trf_table *table,
                           float scale, const float *bias, const trf_sequence *sequence,
                           const int spread) {
    if (plan->has_values) {
        dense_pass(layout, plan, plan->dense_values, table->dense, scale, bias, sequence->scores,
                   spread);
        flat_pass(plan, plan->flat_values, table->sparse, scale, sequence->scores, spread);
        rare_pass(layout, plan, plan->rare_values, table->sparse, scale, sequence, spread);
        if (plan->embedding.count)
            embedding_pass(layout, plan, table->dense, scale, sequence->scores, spread != SCORE,
                           spread == SPREAD_KEEPING_ZEROS);
    } else {
        dense_pass(layout, plan, NULL, table->dense, scale, bias, sequence->scores, spread);
        flat_pass(plan, NULL, table->sparse, scale, sequence->scores, spread);
        rare_pass(layout, plan, NULL, table->sparse, scale, sequence, spread);
    }
}

/* Add the parts' scores to their labels', or set the parts' residuals to the sums of their labels'.
 * It takes up to TRF_LANES tokens, and gives each a lane, so that one addition serves them all. */
TRF_INLINE void share_parts(const trf_linear *layout, float *rows, size_t tokens, const int spread) {
    const size_t labels = layout->labels, stride = layout->stride, count = layout->columns - labels;
    trf_vec parts[TRF_MAX_PARTS], square[TRF_LANES];
    memset(parts, 0, count * sizeof *parts);
    for (size_t t = 0; t < tokens && !spread; t++)
        for (float *cell = rows + t * stride + labels, *first = cell; cell < first + count; cell++)
            parts[cell - first][t] = *cell, *cell = -INFINITY;
    for (size_t j = 0; j < labels; j += TRF_LANES) {
        for (size_t i = 0; i < TRF_LANES; i++)
            square[i] = spread && i < tokens ? trf_load(rows + i * stride + j) : (trf_vec){0};
        if (spread) transpose(square);
        for (size_t i = 0; i < TRF_LANES; i++) {
            trf_vec own = square[i];
            for (int32_t at = layout->part_offsets[j + i]; at < layout->part_offsets[j + i + 1]; at++) {
                if (spread) parts[layout->parts[at]] += own;
                else own += parts[layout->parts[at]];
            }
            square[i] = own;
        }
        if (spread) continue;
        transpose(square);
        for (size_t t = 0; t < tokens; t++)
            trf_store(rows + t * stride + j, trf_load(rows + t * stride + j) + square[t]);
    }
    for (size_t t = 0; t < tokens && spread; t++)
        for (size_t k = 0; k < count; k++) rows[t * stride + labels + k] = parts[k][t];
}

TRF_INLINE void parts_pass(const trf_linear *layout, size_t length, float *scores, const int spread) {
    for (size_t t = 0; t < length && layout->columns > layout->labels; t += TRF_LANES)
        share_parts(layout, scores + t * layout->stride, length - t < TRF_LANES ? length - t : TRF_LANES,
                    spread);
}

void TRF_SIMD(trf_linear_score)(const trf_linear *layout, const trf_plan *plan,
                                const trf_table *weights, float scale, const float *bias,
                                const float *shared, trf_sequence *sequence) {
    const size_t cells = layout->labels * layout->stride;
    for (size_t t = 0; sequence->transitions && t < plan->length; t++)
        memcpy(sequence->transitions + t * cells, shared, cells * sizeof(float));
    all_passes(layout, plan, weights, scale, bias, sequence, SCORE);
    parts_pass(layout, plan->length, sequence->scores, SCORE);
}

void TRF_SIMD(trf_linear_spread)(const trf_linear *layout, const trf_plan *plan, trf_table *gradient,
                                 float scale, const trf_sequence *sequence) {
    /* No transition leads into the first position. */
    if (sequence->transitions)
        memset(sequence->transitions, 0, layout->labels * layout->stride * sizeof(float));
    parts_pass(layout, plan->length, sequence->scores, SPREAD);
    if (gradient->keeps_zeros)
        all_passes(layout, plan, gradient, scale, sequence->scores, sequence, SPREAD_KEEPING_ZEROS);
    else all_passes(layout, plan, gradient, scale, sequence->scores, sequence, SPREAD);
}
