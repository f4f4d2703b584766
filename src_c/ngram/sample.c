#include "ngram/sample.h"

#include <math.h>

#include "core/rng.h"

/* A sound model accepts at least one proposal in every few. */
enum { MAX_PROPOSALS = 100000 };

/* The entry within [low, high) whose stretch of `cumulative` holds `point`. */
static int64_t bisect(const double *cumulative, int64_t low, int64_t high, double point) {
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        if (cumulative[middle] <= point) low = middle;
        else high = middle;
    }
    return low;
}

static int32_t draw(const trf_ngram_table *tables, const trf_ngram_successors *successors,
                    size_t order, const int32_t *history, trf_rng *rng) {
    int32_t contexts[TRF_NGRAM_MAX_ORDER] = {0}; /* [n] The slot of the last n words, or -1. */
    double masses[TRF_NGRAM_MAX_ORDER], total = 0, backoff = 1;
    for (size_t n = order; n--;) {
        if (n) trf_ngram_locate(tables, history + order - 1 - n, 1, n, n, &contexts[n]);
        masses[n] = 0;
        if (contexts[n] < 0) continue;
        const int64_t *range = successors[n].starts + contexts[n];
        const double *cumulative = successors[n].cumulative;
        total += masses[n] = backoff * (cumulative[range[1]] - cumulative[range[0]]);
        if (n) backoff *= exp(tables[n - 1].entries[contexts[n]].backoff);
    }
    for (int proposal = 0; proposal < MAX_PROPOSALS; proposal++) {
        size_t n = order - 1;
        for (double point = total * trf_rng_uniform(rng); n && point >= masses[n]; n--)
            point -= masses[n];
        if (!(masses[n] > 0)) continue;
        const int64_t *range = successors[n].starts + contexts[n];
        const double *cumulative = successors[n].cumulative;
        double from = cumulative[range[0]], width = cumulative[range[1]] - from;
        double point = from + width * trf_rng_uniform(rng);
        int32_t word = successors[n].words[bisect(cumulative, range[0], range[1], point)];
        for (n++; n < order && trf_ngram_find(&tables[n], contexts[n], word) < 0;) n++;
        if (n == order) return word;
    }
    return -1;
}

void trf_ngram_draw(const trf_ngram_table *tables, const trf_ngram_successors *successors,
                    size_t order, const int32_t *histories, size_t count, uint64_t seed,
                    int32_t *words) {
    for (size_t i = 0; i < count; i++) {
        trf_rng rng = trf_rng_start(seed, i);
        words[i] = draw(tables, successors, order, histories + i * (order - 1), &rng);
    }
}

void trf_ngram_next(const trf_ngram_table *tables, const trf_ngram_successors *successors,
                    size_t order, const int32_t *histories, size_t count, float *rows) {
    const size_t size = trf_ngram_end(tables) + 1;
    for (size_t i = 0; i < count; i++, histories += order - 1, rows += size) {
        int32_t contexts[TRF_NGRAM_MAX_ORDER];
        float backoffs[TRF_NGRAM_MAX_ORDER]; /* [n] The sum for the contexts of over n words. */
        backoffs[order - 1] = 0;
        for (size_t n = order - 1; n; n--) {
            trf_ngram_locate(tables, histories + order - 1 - n, 1, n, n, &contexts[n]);
            backoffs[n - 1] = backoffs[n];
            if (contexts[n] >= 0) backoffs[n - 1] += tables[n - 1].entries[contexts[n]].backoff;
        }
        for (size_t word = 0; word < size; word++) rows[word] = successors->logs[word] + *backoffs;
        for (size_t n = 1; n < order; n++) {
            if (contexts[n] < 0) continue;
            const int64_t *range = successors[n].starts + contexts[n];
            for (int64_t k = range[0]; k < range[1]; k++)
                rows[successors[n].words[k]] = successors[n].logs[k] + backoffs[n];
        }
    }
}
