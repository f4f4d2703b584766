/* Raw texts as their word and character n-grams, each hashed to a bucket.
 * Saved models depend on these exact tokens and hashes. */
#ifndef TRF_MAXENT_NGRAMS_H
#define TRF_MAXENT_NGRAMS_H

#include <stddef.h>
#include <stdint.h>

#include "core/status.h"

enum {
    TRF_NGRAM_BUCKETS = 1 << 22, /* Words have the lower half, and characters the upper. */
    TRF_NGRAM_MAX_ORDER = 8,
    /* Only the words in so many bytes are spelt out. Short texts need that, and long ones have
     * words enough, at a tenth of the cost. */
    TRF_NGRAM_SPELT_BYTES = 512,
};

typedef struct {
    int words;             /* The longest word n-gram. From 2 on, pairs with a word between count too. */
    int shortest, longest; /* Of the character n-grams; both 0 for none. */
    const int32_t *numbers; /* [TRF_NGRAM_BUCKETS] Each bucket's attribute, or -1 to leave it out. */
} trf_ngrams;               /* With no numbers, the attributes are the buckets. */

/* `text` is valid UTF-8, and each of its `count` texts ends in a NUL. `offsets` is [count + 1].
 * A row has each attribute once, with a value above 0 for its kind and, if it is a word, its count.
 * `*attributes` and `*values` start as NULL, and the caller frees them, also after a failure. */
trf_status trf_ngrams_hash(const trf_ngrams *ngrams, const char *text, size_t count,
                           int64_t *offsets, int32_t **attributes, float **values);

/* Multiply each value by its attribute's `idf`, which is above 0, and scale each row to length 1. */
void trf_ngrams_weigh(size_t count, const int64_t *offsets, const int32_t *attributes,
                      const float *values, const float *idf, double *weighed);

#endif
