/* The lines of an ARPA section: a probability, n words and perhaps a back-off weight.
 * Numbers are base-10 logarithms in the text and natural ones here. They are read and written
 * without the C library, whose decimal point follows the locale. */
#ifndef TRF_NGRAM_ARPA_H
#define TRF_NGRAM_ARPA_H

#include "core/lexicon.h"

/* What two numbers and their separators can take up in a line that is written. */
enum { TRF_ARPA_NUMBER_BYTES = 48 };

typedef enum {
    TRF_ARPA_SOUND,
    TRF_ARPA_FIELD_COUNT,
    TRF_ARPA_BAD_PROBABILITY,
    TRF_ARPA_BAD_BACKOFF,
    TRF_ARPA_UNLISTED_WORD,
    TRF_ARPA_REPEATED_WORD,
} trf_arpa_fault;

typedef struct {
    int32_t *words; /* [count, order] */
    float *weights; /* [count, 2] Log probability and back-off. */
    int64_t *lines; /* [count + 1] Where each row is; after a fault, the last is where that is. */
    size_t count;
    trf_arpa_fault fault;
} trf_arpa_rows;

/* Parse whole lines, the first of which has the number `line`, up to the first fault. Blank lines
 * are passed over. Unigrams are added to `lexicon`; longer n-grams must find their words there. */
trf_status trf_arpa_parse(const char *text, size_t size, int64_t line, size_t order,
                          trf_lexicon *lexicon, trf_arpa_rows *rows);

/* The bytes that trf_arpa_format needs at most. */
size_t trf_arpa_measure(const trf_lexicon *lexicon, const int32_t *words, size_t count,
                        size_t order);

/* Write a line for each row, leaving out back-off weights of 0. Returns the size. */
size_t trf_arpa_format(const trf_lexicon *lexicon, const int32_t *words, const float *weights,
                       size_t count, size_t order, char *text);

#endif
