/* Lines of text to word numbers, alike for training and scoring.
 *
 * ASCII white space separates words. A line may be wrapped in <s> and </s>, in either case,
 * which are dropped. At the character level each code point is a word, as are "<unk>" and TRF_GAP.
 */
#ifndef TRF_SENTENCES_ENCODE_H
#define TRF_SENTENCES_ENCODE_H

#include "core/lexicon.h"

#define TRF_GAP "\xE2\x96\x81" /* U+2581, which stands for the white space between two words. */

/* The number of line feeds. */
size_t trf_sentences_count(const char *text, size_t size);

/* `text` is whole lines, each ending in a line feed. A word that `lexicon` lacks gets the number
 * `unknown`, or is added if that is negative. `words` has room for size / 2 numbers (`size` at
 * the character level), and `offsets` for one more than there are lines. */
trf_status trf_sentences_encode(trf_lexicon *lexicon, int32_t unknown, int characters,
                                const char *text, size_t size, int32_t *words, int64_t *offsets);

#endif
