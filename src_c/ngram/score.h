/* Scoring with a back-off model:
 *
 *     ln p(w | h) = the entry for (h, w), if there is one,
 *                   otherwise backoff(h) + ln p(w | h without its first word).
 *
 * The cost is cache misses. So a few hundred words go through one order at a time: all their
 * entries are requested first, and read afterwards without a branch.
 */
#ifndef TRF_NGRAM_SCORE_H
#define TRF_NGRAM_SCORE_H

#include "ngram/table.h"

/* `scores` gets, for each sentence, ln p of its words and then of its end. `matched` is NULL, or
 * gets the length of the n-gram behind each. Unless `begin`, a first word has no context.
 * TRF_INVALID if a word is outside the vocabulary. */
trf_status trf_ngram_score(const trf_ngram_table *tables, size_t order, const int32_t *words,
                           const int64_t *offsets, size_t sentences, int begin, float *scores,
                           uint8_t *matched);

#endif
