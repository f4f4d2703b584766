/* Interpolated modified Kneser-Ney (Chen and Goodman, 1998), one order at a time:
 *
 *     p(w | h) = (a(hw) - D(a(hw))) / A(h)  +  gamma(h) p(w | h without its first word),
 *
 * where a is the adjusted count, A(h) its sum over w, and gamma(h) the share that the discounts D
 * took. Sums are in double precision, since one context can have a million terms.
 */
#ifndef TRF_NGRAM_KNESER_NEY_H
#define TRF_NGRAM_KNESER_NEY_H

#include <stddef.h>
#include <stdint.h>

#include "core/status.h"

/* The distinct n-grams of one order, numbered as they first occur. */
typedef struct {
    int32_t *contexts, *suffixes; /* The (n-1)-grams left without the last and the first word. */
    int32_t *words;               /* The last word. */
    int32_t *counts;
    size_t size;
} trf_ngram_counts;

/* Count the next order. `tokens` is the text, with `begin` before each sentence. `ending` holds the
 * (n-1)-gram that ends at each token, or -1, and leaves holding the n-gram. `shorter` is the counts
 * of the (n-1)-grams. The arrays of `found` have room for `length` n-grams. */
trf_status trf_ngram_count(const int32_t *tokens, size_t length, int32_t begin, int32_t *ending,
                           const int32_t *shorter, trf_ngram_counts *found);

/* Replace each count by the number of distinct words seen before the n-gram, given the `suffixes`
 * of the next order. An n-gram that begins a sentence has none, and keeps its count. */
void trf_ngram_adjust(const int32_t *counts, size_t size, const int32_t *suffixes, size_t longer,
                      int32_t *adjusted);

/* D(0) to D(3 or more). Returns 0, with fixed discounts, if the counts cannot support estimates. */
int trf_ngram_discounts(const int32_t *adjusted, size_t size, double discounts[4]);

/* p for each n-gram and gamma for each of the `shorter` contexts, given their own p as `lower`.
 * An n-gram counted `prune` times or fewer leaves its whole share to gamma. */
trf_status trf_ngram_smooth(const trf_ngram_counts *ngrams, const int32_t *adjusted,
                            const double discounts[4], int32_t prune, const float *lower,
                            size_t shorter, float *probabilities, float *gammas);

#endif
