/* Bringing text to a model's own form: to its one case, and without punctuation if it has none.
 *
 * A word that the model knows as it is written never changes. Marks are dropped only where they
 * punctuate words, so that a line of symbols keeps them and pays for them.
 */
#ifndef TRF_FORM_H
#define TRF_FORM_H

#include "core/lexicon.h"

/* A form has an entry for each of the first TRF_FORM_CODES code points: the one to write in its
 * place, plus any of these flags. */
enum {
    TRF_FORM_CODES = 0x10000,
    TRF_FORM_MARK = 1 << 16,   /* Dropped at a word's ends. */
    TRF_FORM_SPLITS = 1 << 17, /* A mark that becomes a space inside a word. */
    TRF_FORM_GROWTH = 3,       /* How many times as long a text can become. */
};

/* Write the word in the form, as words between spaces, and give their size. That is 0 for a few
 * marks on their own, which the caller drops if their line `is_prose`. */
size_t trf_form_word(const uint32_t *form, const trf_lexicon *known, const char *word,
                     size_t length, char *out);

/* Whether the line has as many other characters as marks. */
int trf_form_is_prose(const uint32_t *form, const char *line, size_t length);

#endif
