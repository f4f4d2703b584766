/* The probability of a word's spelling: a 4-gram model of bytes, learnt from a vocabulary's words.
 *
 * It is interpolated Kneser-Ney with one discount D, down to the uniform distribution:
 *
 *     p(b | h) = (max(c(hb) - D, 0) + D kinds(h) p(b | h less its first byte)) / total(h)
 *
 * A space stands before and after each word, so the probabilities of all words sum to 1.
 * The model depends on the set of words alone, and not on their order.
 */
#ifndef TRF_SPELLING_H
#define TRF_SPELLING_H

#include "core/lexicon.h"

typedef struct {
    uint32_t bytes;     /* One to four, the last of them lowest; 0 in an empty slot. */
    float count;        /* As an n-gram. */
    float total, kinds; /* As a context: the sum of its n-grams' counts, and their number. */
} trf_spelling_entry;

typedef struct {
    trf_spelling_entry *entries; /* [slots], a power of two. Release them with free(). */
    size_t slots, used;
    trf_spelling_entry root; /* The empty context. */
} trf_spelling;

trf_status trf_spelling_learn(trf_spelling *spelling, const trf_lexicon *words);

/* ln p of these bytes as a whole word. */
double trf_spelling_score(const trf_spelling *spelling, const char *word, size_t length);

#endif
