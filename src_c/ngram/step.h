/* Scoring a word at a time, as a decoder does, by the recurrence of score.h.
 *
 * A state has one context for each ending of the history, from one word up to the longest that can
 * still matter. So the look-ups for all orders are independent, and their cache misses overlap.
 */
#ifndef TRF_NGRAM_STEP_H
#define TRF_NGRAM_STEP_H

#include "ngram/packed.h"
#include "ngram/table.h"

typedef struct {
    int32_t slot; /* -1 if the model lacks this ending, though it has a longer one. */
    float backoff;
} trf_ngram_context;

typedef struct {
    size_t order;
    const trf_ngram_table *tables; /* [order]; with `packed`, the unigrams alone. */
    const trf_packed *packed;      /* NULL, or [order] with the first unused. */
    /* For each of `tables`, NULL or whether each slot is a context. With it, a state forgets the
     * words that cannot change a score, so that more states are equal. */
    const uint8_t *const *is_context;
} trf_ngram_model;

/* ln p(word | state), where `word` may be either sentence marker. The state has `*length` contexts
 * and room for order - 1, and moves past the word. `matched` gets the n-gram's length. */
float trf_ngram_step(const trf_ngram_model *model, trf_ngram_context *state, size_t *length,
                     int32_t word, int *matched);

/* As trf_ngram_score, for any model. */
trf_status trf_ngram_walk(const trf_ngram_model *model, const int32_t *words, const int64_t *offsets,
                          size_t sentences, int begin, float *scores, uint8_t *matched);

#endif
