/* The next word under a back-off model: its whole distribution, and draws from it.
 *
 * A draw needs no pass over the vocabulary.
 *
 * Every entry (h', w), for each ending h' of the history, is proposed in proportion to its
 * probability times the back-off weights of the longer contexts. A proposal is refused if a longer
 * context has its own entry for w. What is left is exactly p(w | h), renormalised if need be.
 */
#ifndef TRF_NGRAM_SAMPLE_H
#define TRF_NGRAM_SAMPLE_H

#include "ngram/table.h"

enum { TRF_NGRAM_MAX_ORDER = 255 };

/* One order's entries, grouped by the slot of their context. Unigrams have the one context 0. */
typedef struct {
    const int64_t *starts;    /* [contexts + 1] */
    const int32_t *words;     /* [entries] */
    const float *logs;        /* [entries] Log probabilities. */
    const double *cumulative; /* [entries + 1] Running sum of probabilities, from 0. */
} trf_ngram_successors;

/* Draw a word after each of `count` histories: rows of order - 1 words, the latest last, padded
 * at the front with the sentence's beginning. The word is -1 if none could be drawn. */
void trf_ngram_draw(const trf_ngram_table *tables, const trf_ngram_successors *successors,
                    size_t order, const int32_t *histories, size_t count, uint64_t seed,
                    int32_t *words);

/* ln p(w | h) after each such history, into rows of the vocabulary's words and the end. */
void trf_ngram_next(const trf_ngram_table *tables, const trf_ngram_successors *successors,
                    size_t order, const int32_t *histories, size_t count, float *rows);

#endif
