#include "sentences/form.h"

#include "templates/utf8.h"

enum { MAX_MARKS = 5 }; /* In a row, as in ...?" More of them are symbols, and not punctuation. */
enum { CAPITAL_SIGMA = 0x3A3, SIGMA = 0x3C3, FINAL_SIGMA = 0x3C2 };

/* The entry of the character at the cursor, which moves past it. 0 if the form has none. */
static inline uint32_t next_entry(const uint32_t *form, const char **cursor, const char *end) {
    const uint32_t code = trf_utf8_next(cursor, end);
    return code < TRF_FORM_CODES ? form[code] : 0;
}

static inline char *put(char *out, uint32_t code) {
    if (code >= 0x800)
        *out++ = (char)(0xE0 | code >> 12), *out++ = (char)(0x80 | (code >> 6 & 0x3F));
    else if (code >= 0x80)
        *out++ = (char)(0xC0 | code >> 6);
    *out++ = (char)(code < 0x80 ? code : 0x80 | (code & 0x3F));
    return out;
}

typedef struct {
    const char *first, *last; /* The word without the marks at its ends; NULL if it is all marks. */
    const char *end;
    size_t longest_run; /* Of marks. */
} folded;

static folded fold(const uint32_t *form, const char *at, const char *end, char *out) {
    folded word = {0};
    uint32_t last_code = 0;
    for (size_t run = 0; at < end;) {
        const char *start = at, *written = out;
        const uint32_t code = trf_utf8_next(&at, end), entry = code < TRF_FORM_CODES ? form[code] : 0;
        if (entry && entry % TRF_FORM_CODES != code)
            out = put(out, entry % TRF_FORM_CODES);
        else
            while (start < at) *out++ = *start++;
        run = entry & TRF_FORM_MARK ? run + 1 : 0;
        if (run > word.longest_run) word.longest_run = run;
        if (!run) word.first = word.first ? word.first : written, word.last = out, last_code = code;
    }
    if (last_code == CAPITAL_SIGMA && form[CAPITAL_SIGMA] == SIGMA && word.last - word.first > 2)
        put((char *)word.last - 2, FINAL_SIGMA);
    word.end = out;
    return word;
}

static inline int is_known(const trf_lexicon *known, const char *start, const char *end) {
    return trf_lexicon_find(known, start, (size_t)(end - start)) >= 0;
}

static inline size_t moved(char *out, const char *start, const char *end) {
    memmove(out, start, (size_t)(end - start));
    return (size_t)(end - start);
}

/* Copy a word, with spaces for the marks that split it. With `joins`, such apostrophes just go. */
static size_t split(const uint32_t *form, const char *at, const char *end, int joins, char *out) {
    size_t size = 0;
    while (at < end) {
        const char *start = at;
        if (!(next_entry(form, &at, end) & TRF_FORM_SPLITS))
            size += moved(out + size, start, at);
        else if (!joins || *start != '\'')
            out[size++] = ' ';
    }
    return size;
}

size_t trf_form_word(const uint32_t *form, const trf_lexicon *known, const char *text,
                     size_t length, char *out) {
    const folded word = fold(form, text, text + length, out);
    if (!word.longest_run || word.longest_run > MAX_MARKS || is_known(known, out, word.end))
        return (size_t)(word.end - out);
    if (!word.first) return 0;
    /* A known word may own the mark beside it, as "mr." and "'em" do. Those are ASCII. */
    if (word.last < word.end && is_known(known, word.first, word.last + 1))
        return moved(out, word.first, word.last + 1);
    if (word.first > out && is_known(known, word.first - 1, word.last))
        return moved(out, word.first - 1, word.last);
    if (is_known(known, word.first, word.last)) return moved(out, word.first, word.last);
    /* Some texts lost their apostrophes as in "dont", and others as in "don t". */
    char joined[64];
    if (word.last - word.first <= (ptrdiff_t)sizeof joined) {
        const size_t size = split(form, word.first, word.last, 1, joined);
        if (is_known(known, joined, joined + size)) return moved(out, joined, joined + size);
    }
    return split(form, word.first, word.last, 0, out);
}

int trf_form_is_prose(const uint32_t *form, const char *at, size_t length) {
    ptrdiff_t balance = 0;
    for (const char *end = at + length; at < end;) {
        const int is_space = trf_is_space(*at);
        balance += next_entry(form, &at, end) & TRF_FORM_MARK ? -1 : !is_space;
    }
    return balance >= 0;
}
