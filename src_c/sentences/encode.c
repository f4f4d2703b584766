#include "sentences/encode.h"

#include <strings.h>

#include "core/memory.h"

typedef struct {
    const char *start, *end;
} span;

typedef struct {
    trf_encoder how;
    trf_encoded *out;
    int32_t *next;     /* Where the next number goes. */
    const char *limit; /* The end of the whole text. */
    span line;
    int is_prose; /* Of the line; -1 until that matters. */
    char *room;   /* For a word in the model's form. */
    size_t capacity;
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
    for (uint64_t bytes; limit - at >= 8; at += 8) {
        memcpy(&bytes, at, 8);
        const uint64_t blanks = trf_blanks(bytes);
        if (blanks) {
            at += __builtin_ctzll(blanks) / 8;
            break;
        }
    }
    while (!trf_is_space(*at)) at++;
    return at;
}

static void start_line(encoder *self, const char *start, const char *end) {
    self->line = without_markers((span){start, end});
    self->is_prose = self->how.is_prose ? 1 : -1;
}

/* Write the word in the model's form, and give its size. */
static size_t reform(encoder *self, const char *word, size_t length, char *out) {
    const size_t size = trf_form_word(self->how.form, self->how.lexicon, word, length, out);
    if (size) return size;
    if (self->is_prose < 0) {
        const size_t line_length = (size_t)(self->line.end - self->line.start);
        self->is_prose = trf_form_is_prose(self->how.form, self->line.start, line_length);
    }
    memcpy(out, word, length);
    return self->is_prose ? 0 : length;
}

static inline trf_status emit(encoder *self, const char *word, size_t length) {
    const trf_encoder *how = &self->how;
    if (how->unknown < 0) return trf_lexicon_add(how->lexicon, word, length, self->next++);
    const int32_t number = trf_lexicon_find(how->lexicon, word, length);
    if (number < 0) {
        trf_encoded *out = self->out;
        out->places[out->lacking] = (int32_t)(self->next - out->words);
        out->spellings[out->lacking++] =
            how->spelling ? (float)trf_spelling_score(how->spelling, word, length) : 0;
    }
    *self->next++ = number < 0 ? how->unknown : number;
    return TRF_OK;
}

static trf_status emit_lacking(encoder *self, const char *word, size_t length) {
    if (!self->how.form) return emit(self, word, length);
    TRF_TRY(TRF_RESERVE(self->room, self->capacity, TRF_FORM_GROWTH * length));
    const char *stop = self->room + reform(self, word, length, self->room);
    for (const char *at = self->room, *end; at < stop; at = end + (end < stop)) {
        for (end = at; end < stop && *end != ' ';) end++;
        if (end > at) TRF_TRY(emit(self, at, (size_t)(end - at)));
    }
    return TRF_OK;
}

static trf_status encode_word(encoder *self, const char *at, size_t length) {
    const int is_short = length <= 8 && self->limit - at >= 8;
    const int32_t number = is_short ? trf_lexicon_find_short(self->how.lexicon, at, length)
                                    : trf_lexicon_find(self->how.lexicon, at, length);
    if (number < 0) return emit_lacking(self, at, length);
    *self->next++ = number;
    return TRF_OK;
}

/* Encode a run of short words with one space after each, and move the line's start past them. Their
 * buckets are all fetched before any is read. */
static trf_status encode_short_words(encoder *self, span *line) {
    enum { RUN = 64 };
    const trf_short_words index = self->how.short_words;
    const trf_short_bucket *buckets[RUN];
    const char *starts[RUN + 1], *at = line->start, *end = line->end, *limit = self->limit;
    trf_short_key keys[RUN];
    int count = 0;
    for (; count < RUN && at < end && limit - at >= TRF_SHORT_WORD_READ; count++) {
        const size_t length = trf_short_length(at);
        if (length - 1 >= TRF_SHORT_WORD || at + length > end || !trf_is_space(at[length])) break;
        keys[count] = trf_short_key_of(at, length);
        __builtin_prefetch(buckets[count] = trf_short_bucket_of(&index, keys[count]));
        starts[count] = at, at += length + 1;
    }
    line->start = starts[count] = at;
    for (int i = 0; i < count; i++) {
        const int32_t number = trf_short_find(buckets[i], keys[i]);
        if (number >= 0)
            *self->next++ = number;
        else
            TRF_TRY(encode_word(self, starts[i], (size_t)(starts[i + 1] - starts[i] - 1)));
    }
    return TRF_OK;
}

static trf_status encode_words(encoder *self, span line) {
    while (line.start < line.end) {
        if (self->how.short_words.buckets) TRF_TRY(encode_short_words(self, &line));
        if (line.start >= line.end) break;
        const char *end = word_end(line.start, self->limit);
        end = end < line.end ? end : line.end;
        if (end > line.start) TRF_TRY(encode_word(self, line.start, (size_t)(end - line.start)));
        line.start = end + 1;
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

trf_status trf_sentences_encode(const trf_encoder *how, const char *text, size_t size,
                                trf_encoded *out) {
    if (size && text[size - 1] != '\n') return TRF_INVALID;
    if (size > INT32_MAX) return TRF_TOO_LARGE;
    encoder self = {.how = *how, .out = out, .next = out->words, .limit = text + size};
    int64_t *offsets = out->offsets;
    trf_status status = TRF_OK;
    *offsets = 0, out->lacking = 0;
    for (const char *end; text < self.limit && status == TRF_OK; text = end + 1) {
        start_line(&self, text, end = memchr(text, '\n', (size_t)(self.limit - text)));
        status = (how->characters ? encode_characters : encode_words)(&self, self.line);
        *++offsets = self.next - out->words;
    }
    free(self.room);
    return status;
}

size_t trf_sentences_reform(const trf_encoder *how, const char *text, size_t size, char *out) {
    encoder self = {.how = *how, .limit = text + size};
    char *next = out;
    for (const char *stop; (stop = memchr(text, '\n', (size_t)(self.limit - text))); text = stop + 1) {
        start_line(&self, text, stop);
        for (const char *at = self.line.start, *end; at < self.line.end; at = end + 1) {
            for (end = at; end < self.line.end && !trf_is_space(*end);) end++;
            const size_t length = (size_t)(end - at);
            if (trf_lexicon_find(how->lexicon, at, length) >= 0)
                next = (char *)memcpy(next, at, length) + length;
            else if (length)
                next += reform(&self, at, length, next);
            if (end < self.line.end) *next++ = ' ';
        }
        *next++ = '\n';
    }
    return (size_t)(next - out);
}
