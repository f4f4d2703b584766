/* The gradient in two sparse products:
 *
 *   cell[row, y]   = n p(y | row) - observed,  p(y | row) = exp(sum_a x[row, a] w[a, y]) / Z
 *   gradient[a, y] = sum_row x[row, a] cell[row, y]
 *
 * The first runs over rows and the second over attributes, so each thread writes only what it owns:
 * there is no gradient for each thread to clear and add up.
 * Hazard: exp overflows on large values, so each group's scores are shifted by their maximum.
 */
#include "maxent/maxent.h"

#include <math.h>

#include "core/dvec.h"

/* PANEL groups are normalised at once, so that exp fills its vectors even with two labels. */
enum { PANEL = 32, AHEAD = 8, LINE = 8, MAX_WHOLE_ROW = 256 };

TRF_INLINE void add_scaled(double *restrict to, const double *restrict from, double factor,
                           size_t count) {
    size_t i = 0;
    for (; i + TRF_DLANES <= count; i += TRF_DLANES)
        trf_dstore(to + i, trf_dload(to + i) + factor * trf_dload(from + i));
    for (; i < count; i++) to[i] += factor * from[i];
}

/* out = the sum of the table's rows that a line lists, each times its value. */
TRF_INLINE void combine(const trf_sparse *x, size_t line, const double *table, size_t width,
                        double *restrict out) {
    int64_t end = x->offsets[line + 1], last = x->offsets[x->lines];
    for (size_t y = 0; y < width; y++) out[y] = 0;
    for (int64_t k = x->offsets[line]; k < end; k++) {
        if (width > 2 && k + AHEAD < last)
            for (size_t y = 0; y < width; y += LINE)
                __builtin_prefetch(table + (size_t)x->indices[k + AHEAD] * width + y);
        add_scaled(out, table + (size_t)x->indices[k] * width, x->values ? x->values[k] : 1, width);
    }
}

TRF_INLINE void multiply_lines(trf_sparse x, size_t begin, size_t end, const double *table,
                               size_t width, double *out) {
    for (size_t line = begin; line < end; line++) combine(&x, line, table, width, out + width * line);
}

/* With few labels the sums stay in registers, if the compiler knows how many there are. */
static void multiply(trf_sparse x, size_t begin, size_t end, const double *table, size_t width,
                     double *out) {
#define KNOWN(n) case n: multiply_lines(x, begin, end, table, n, out); break;
    switch (width) {
        KNOWN(1) KNOWN(2) KNOWN(3) KNOWN(4) KNOWN(5) KNOWN(6) KNOWN(7) KNOWN(8)
        KNOWN(9) KNOWN(10) KNOWN(11) KNOWN(12) KNOWN(13) KNOWN(14) KNOWN(15) KNOWN(16)
        default: multiply_lines(x, begin, end, table, width, out);
    }
#undef KNOWN
}

static void score(const trf_maxent *m, size_t begin, size_t end) {
    const trf_sparse x = m->matrix;
    const trf_pairs pairs = m->pairs;
    if (!pairs.starts) {
        multiply(x, begin, end, m->weights, pairs.labels, m->cells);
        return;
    }
    if (begin == end) return; /* With no rows there are no cells to point at. */
    memset(m->cells + begin * pairs.labels, 0, (end - begin) * pairs.labels * sizeof(double));
    const int64_t last = x.offsets[x.lines];
    for (size_t row = begin; row < end; row++) {
        double *restrict cells = m->cells + row * pairs.labels;
        for (int64_t k = x.offsets[row]; k < x.offsets[row + 1]; k++) {
            if (k + 4 * AHEAD < last) { /* Where the weights are is itself a miss. */
                __builtin_prefetch(pairs.starts + x.indices[k + 4 * AHEAD]);
                int64_t soon = pairs.starts[x.indices[k + 2 * AHEAD]];
                __builtin_prefetch(m->weights + soon);
                __builtin_prefetch(pairs.label_of + soon);
            }
            double value = x.values ? x.values[k] : 1;
            const int64_t *span = pairs.starts + x.indices[k];
            for (int64_t w = span[0]; w < span[1]; w++)
                cells[pairs.label_of[w]] += value * m->weights[w];
        }
    }
}

static void collect(const trf_maxent *m, size_t begin, size_t end) {
    const trf_sparse x = m->matrix;
    const trf_pairs pairs = m->pairs;
    if (!pairs.starts) {
        multiply(x, begin, end, m->cells, pairs.labels, m->weights);
        return;
    }
    double *restrict sums = m->weights;
    for (size_t attribute = begin; attribute < end; attribute++) {
        const int64_t *span = pairs.starts + attribute;
        size_t seen = (size_t)(span[1] - span[0]);
        if (pairs.labels <= MAX_WHOLE_ROW && pairs.labels <= 4 * LINE * seen) {
            /* Summing whole rows in vectors costs less than picking from each. */
            double whole[MAX_WHOLE_ROW];
            combine(&x, attribute, m->cells, pairs.labels, whole);
            for (int64_t w = span[0]; w < span[1]; w++) sums[w] = whole[pairs.label_of[w]];
            continue;
        }
        for (int64_t w = span[0]; w < span[1]; w++) sums[w] = 0;
        for (int64_t k = x.offsets[attribute]; k < x.offsets[attribute + 1]; k++) {
            double value = x.values ? x.values[k] : 1;
            const double *cells = m->cells + (size_t)x.indices[k] * pairs.labels;
            for (int64_t w = span[0]; w < span[1]; w++) sums[w] += value * cells[pairs.label_of[w]];
        }
    }
}

/* Turn the scores of some groups into counts, and give their loss. */
static double normalize(const trf_maxent *m, size_t begin, size_t end) {
    const size_t labels = m->pairs.labels;
    const trf_targets t = m->targets;
    double *restrict cells = m->cells;
    /* One logarithm serves the panel: each Z is from 1 to 2^31, so their product is finite. */
    double loss = 0, product = 1;
    for (size_t group = begin; group < end; group++) {
        size_t first = (size_t)t.starts[group], last = (size_t)t.starts[group + 1];
        double best = cells[first * labels];
        for (size_t i = first * labels; i < last * labels; i++)
            best = cells[i] > best ? cells[i] : best;
        for (size_t i = first * labels; i < last * labels; i++) cells[i] -= best;
        for (size_t row = first; row < last; row++)
            loss -= t.counts[row] * cells[row * labels + (size_t)t.gold[row]];
    }
    for (size_t i = t.starts[begin] * labels, stop = t.starts[end] * labels; i < stop; i++)
        cells[i] = trf_dexp(cells[i]);
    for (size_t group = begin; group < end; group++) {
        size_t first = (size_t)t.starts[group], last = (size_t)t.starts[group + 1];
        double z = 0, count = 0;
        for (size_t i = first * labels; i < last * labels; i++) z += cells[i];
        for (size_t row = first; row < last; row++) count += t.counts[row];
        if (count == 1) product *= z;
        else loss += count * log(z);
        for (size_t i = first * labels; i < last * labels; i++) cells[i] *= count / z;
        for (size_t row = first; m->subtract && row < last; row++)
            cells[row * labels + (size_t)t.gold[row]] -= t.counts[row];
    }
    return loss + log(product);
}

static double expect(const trf_maxent *m, size_t begin, size_t end) {
    double loss = 0;
    for (size_t stop; begin < end; begin = stop) {
        stop = begin + PANEL < end ? begin + PANEL : end;
        score(m, (size_t)m->targets.starts[begin], (size_t)m->targets.starts[stop]);
        loss += normalize(m, begin, stop);
    }
    return loss;
}

double TRF_SIMD(trf_maxent_range)(const trf_maxent *m, trf_maxent_step step, size_t begin,
                                  size_t end) {
    if (step == TRF_MAXENT_EXPECT) return expect(m, begin, end);
    (step == TRF_MAXENT_SCORE ? score : collect)(m, begin, end);
    return 0;
}
