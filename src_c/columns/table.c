#include "columns/table.h"

/* Most lines are shorter than this, and are read without a branch on their lengths. */
enum { SHORT = TRF_TABLE_SLACK };

/* A bit for each of SHORT bytes that is a space or less, or with `only_feeds` a line feed. */
static inline uint64_t breaks_in(const char *at, const int only_feeds) {
    typedef unsigned char bytes __attribute__((vector_size(16)));
    uint64_t bits = 0, words[2];
    for (int i = 0; i < SHORT; i += 16) {
        bytes own;
        memcpy(&own, at + i, sizeof own);
        own = (bytes)(only_feeds ? own == '\n' : own <= ' ') & 0x80;
        memcpy(words, &own, sizeof words);
        /* The product gathers the top bits of eight bytes. */
        for (int k = 0; k < 2; k++) bits |= words[k] * 0x0002040810204081u >> 56 << (i + 8 * k);
    }
    return bits;
}

/* The length, with its feed, of a short line of `columns` fields with one separator between each two.
 * 0 for any other line. More than SHORT bytes must be readable. */
static inline uint32_t split_short(const char *text, const char *at, char space, trf_span *fields,
                                   size_t columns) {
    const uint32_t line = (uint32_t)(at - text);
    uint64_t breaks = breaks_in(at, 0);
    uint32_t start = 0;
    int is_plain = 1;
    for (size_t k = 0; k < columns; k++, breaks &= breaks - 1) {
        const uint32_t stop = (uint32_t)__builtin_ctzll(breaks | (uint64_t)1 << SHORT);
        is_plain &= (stop > start) &
                    (k + 1 < columns ? (at[stop] == '\t') | (at[stop] == space) : at[stop] == '\n');
        fields[k] = (trf_span){line + start, line + stop};
        start = stop + 1;
    }
    return is_plain ? start : 0;
}

/* The first white space from `at` on. The line feed that ends the text bounds the search. */
static inline const char *next_space(const char *at, const char *end) {
    const uint64_t ones = 0x0101010101010101u;
    while (end - at >= 8) {
        uint64_t word;
        memcpy(&word, at, 8);
        /* The lowest mark is on the first byte that is a space or less. */
        uint64_t marks = (word - ones * (' ' + 1)) & ~word & ones * 0x80;
        at += marks ? __builtin_ctzll(marks) / 8 : 8;
        if (marks && trf_is_space(*at)) return at;
        at += marks != 0;
    }
    while (!trf_is_space(*at)) at++;
    return at;
}

/* Split the line at `*cursor`, and move past it. Gives its fields; only `columns` are stored. */
static inline size_t split(const char *text, const char **cursor, const char *end, int tabs_only,
                           trf_span *fields, size_t columns) {
    const char *at = *cursor;
    size_t count = 0;
    for (;;) {
        int is_new = !tabs_only || !count;
        for (; *at != '\n' && trf_is_space(*at); at++) is_new |= *at == '\t';
        if (*at == '\n') break;
        if (is_new && count++ < columns) fields[count - 1].start = (uint32_t)(at - text);
        at = next_space(at, end);
        if (count <= columns) fields[count - 1].end = (uint32_t)(at - text);
    }
    *cursor = at + 1;
    return count;
}

static int starts_document(const char *field, size_t length) {
    return *field == '-' && length >= 10 && !memcmp(field, "-DOCSTART-", 10) && trf_is_space(field[10]);
}

/* Whether a CoNLL-U line is a comment, a range such as 1-2 or an empty node such as 8.1. */
static int is_no_word(const char *field) {
    const char *at = field;
    while (*at >= '0' && *at <= '9') at++;
    return at == field ? *at == '#' : *at == '-' || *at == '.';
}

trf_status trf_table_parse(trf_table *table, const char *text, size_t length, trf_dialect dialect) {
    const char *at = text, *end = text + length;
    table->tokens = table->sequences = 0;
    table->starts[0] = 0;
    for (uint32_t line = 0; at < end; line++) {
        if (table->tokens == table->capacity) return TRF_TOO_LARGE;
        trf_span *fields = table->fields + table->tokens * table->columns;
        size_t count = table->columns, taken = 0;
        if (end - at > SHORT && count <= SHORT / 4)
            at += taken = split_short(text, at, dialect == TRF_SPACES ? ' ' : '\t', fields, count);
        if (!taken) count = split(text, &at, end, dialect != TRF_SPACES, fields, table->columns);
        if (!count || starts_document(text + fields->start, fields->end - fields->start)) {
            trf_table_end_sequence(table);
        } else if (dialect != TRF_CONLLU || !is_no_word(text + fields->start)) {
            table->bad_line = line, table->bad_count = count;
            if (count != table->columns) return TRF_INVALID;
            table->lines[table->tokens++] = line;
        }
    }
    trf_table_end_sequence(table);
    return TRF_OK;
}

trf_status trf_table_number(const char *text, const trf_span *spans, size_t step, size_t count,
                            trf_lexicon *lexicon, int32_t *numbers) {
    for (size_t i = 0; i < count; i++, spans += step)
        TRF_TRY(trf_lexicon_add(lexicon, text + spans->start, spans->end - spans->start, numbers + i));
    return TRF_OK;
}

/* Where `size` bytes can be read before `end`, and will do, that many are copied, for that is faster. */
static inline char *append(char *out, const char *from, size_t length, const char *end,
                           const size_t size) {
    if (length <= size && (size_t)(end - from) >= size) return (char *)memcpy(out, from, size) + length;
    return (char *)memcpy(out, from, length) + length;
}

size_t trf_table_write(const char *text, size_t length, const trf_span *spans, size_t step,
                       size_t count, const trf_lexicon *labels, const int32_t *numbers, int replace,
                       char *out) {
    const char *const first = out, *const end = text + length;
    for (const char *line = text, *feed; line < end; line = feed + 1) {
        const uint64_t feeds = end - line >= SHORT ? breaks_in(line, 1) : 0;
        const char *stop = feed =
            feeds ? line + __builtin_ctzll(feeds) : memchr(line, '\n', (size_t)(end - line));
        while (stop > line && trf_is_space(stop[-1])) stop--;
        if (count && text + spans->start < feed) {
            size_t label_length;
            const char *label = trf_lexicon_text(labels, *numbers++, &label_length);
            out = append(out, line, (size_t)((replace ? text + spans->start : stop) - line), end, SHORT);
            if (!replace) *out++ = '\t';
            out = append(out, label, label_length, label + label_length + 8, 8);
            line = replace ? text + spans->end : stop;
            spans += step, count--;
        }
        if (line < stop) out = append(out, line, (size_t)(stop - line), end, SHORT);
        *out++ = '\n';
    }
    return (size_t)(out - first);
}
