#include "sentences/encode.h"

#include <strings.h>

typedef struct {
    const char *start, *end;
} span;

typedef struct {
    trf_lexicon *lexicon;
    int32_t unknown;
    int32_t *next;     /* Where the next number goes. */
    const char *limit; /* The end of the whole text. */
} encoder;

static span trimmed(span text) {
    while (text.start < text.end && trf_is_space(*text.start)) text.start++;
    while (text.start < text.end && trf_is_space(text.end[-1])) text.end--;
    return text;
}

static span without_markers(span line) {
    line = trimmed(line);
    if (line.end - line.start >= 3 && *line.start == '<' && !strncasecmp(line.start, "<s>", 3))
        line.start += 3;
    if (line.end - line.start >= 4 && line.end[-1] == '>' && !strncasecmp(line.end - 4, "</s>", 4))
        line.end -= 4;
    return trimmed(line);
}

/* The next white space. Eight bytes are tested at once, because a loop over single bytes would
 * cost a mispredicted branch for every word. */
static inline const char *word_end(const char *at, const char *limit) {
    const uint64_t ones = 0x0101010101010101u;
    for (uint64_t bytes; limit - at >= 8; at += 8) {
        memcpy(&bytes, at, 8);
        uint64_t blanks = (bytes - (' ' + 1) * ones) & ~bytes & 0x80 * ones;
        if (blanks) {
            at += __builtin_ctzll(blanks) / 8;
            break;
        }
    }
    while (!trf_is_space(*at)) at++;
    return at;
}

static inline trf_status emit(encoder *self, const char *word, size_t length) {
    if (self->unknown < 0) return trf_lexicon_add(self->lexicon, word, length, self->next++);
    int32_t number = trf_lexicon_find(self->lexicon, word, length);
    *self->next++ = number < 0 ? self->unknown : number;
    return TRF_OK;
}

static trf_status encode_words(encoder *self, span line) {
    for (const char *at = line.start; at < line.end;) {
        const char *end = word_end(at, self->limit);
        end = end < line.end ? end : line.end;
        const size_t length = (size_t)(end - at);
        const int is_short = length <= 8 && self->limit - at >= 8;
        const int32_t number = is_short ? trf_lexicon_find_short(self->lexicon, at, length) : -1;
        if (number >= 0)
            *self->next++ = number;
        else
            TRF_TRY(emit(self, at, length));
        for (at = end + 1; at < line.end && trf_is_space(*at);) at++;
    }
    return TRF_OK;
}

static trf_status encode_characters(encoder *self, span line) {
    for (const char *at = line.start, *end; at < line.end; at = end) {
        end = at + 1;
        if (trf_is_space(*at)) {
            while (trf_is_space(*end)) end++;
            TRF_TRY(emit(self, TRF_GAP, sizeof TRF_GAP - 1));
            continue;
        }
        if (line.end - at >= 5 && !memcmp(at, "<unk>", 5)) end = at + 5;
        while ((*end & 0xC0) == 0x80) end++;
        TRF_TRY(emit(self, at, (size_t)(end - at)));
    }
    return TRF_OK;
}

size_t trf_sentences_count(const char *text, size_t size) {
    size_t lines = 0;
    for (const char *at = text; (at = memchr(at, '\n', size - (size_t)(at - text))); at++) lines++;
    return lines;
}

trf_status trf_sentences_encode(trf_lexicon *lexicon, int32_t unknown, int characters,
                                const char *text, size_t size, int32_t *words, int64_t *offsets) {
    if (size && text[size - 1] != '\n') return TRF_INVALID;
    encoder self = {lexicon, unknown, words, text + size};
    *offsets = 0;
    while (text < self.limit) {
        const char *end = memchr(text, '\n', (size_t)(self.limit - text));
        span line = without_markers((span){text, end});
        TRF_TRY(characters ? encode_characters(&self, line) : encode_words(&self, line));
        *++offsets = self.next - words;
        text = end + 1;
    }
    return TRF_OK;
}
