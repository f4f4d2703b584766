/* Lines of text to word numbers, alike for training and scoring.
 *
 * ASCII white space separates words. A line may be wrapped in <s> and </s>, in either case, which
 * are dropped. At the character level each code point is a word, as are "<unk>" and TRF_GAP.
 * A text is whole lines, each ending in a line feed.
 */
#ifndef TRF_SENTENCES_ENCODE_H
#define TRF_SENTENCES_ENCODE_H

#include "sentences/form.h"
#include "sentences/short_words.h"
#include "sentences/spelling.h"

#define TRF_GAP "\xE2\x96\x81" /* U+2581, which stands for the white space between two words. */

typedef struct {
    trf_lexicon *lexicon;
    int32_t unknown; /* For a word that the lexicon lacks. If it is negative, the word is added. */
    int characters;
    const uint32_t *form;         /* NULL, or the one that such a word is first brought to. */
    const trf_spelling *spelling; /* NULL, or what such a word then pays. */
    int is_prose;                 /* Whether the lines are known to stand among words. */
    trf_short_words short_words;  /* Of the lexicon, or with no buckets. */
} trf_encoder;

/* There is room for size / 2 words of a text, or for `size` at the character level. */
typedef struct {
    int32_t *words;
    int64_t *offsets; /* [lines + 1] */
    int32_t *places;  /* In `words`, of those that the lexicon lacks, */
    float *spellings; /* and ln p of their spellings. */
    size_t lacking;   /* How many those are. */
} trf_encoded;

/* The number of line feeds. */
size_t trf_sentences_count(const char *text, size_t size);

trf_status trf_sentences_encode(const trf_encoder *encoder, const char *text, size_t size,
                                trf_encoded *out);

/* Write the whole text in the encoder's form, and give its size.
 * `out` has room for TRF_FORM_GROWTH * size bytes. */
size_t trf_sentences_reform(const trf_encoder *encoder, const char *text, size_t size, char *out);

#endif
