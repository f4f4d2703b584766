#include "maxent/examples.h"

#include <math.h>
#include <stdio.h>

#include "core/decimal.h"
#include "core/memory.h"

static const double LARGEST_VALUE = 3e38;

typedef struct {
    const char *at, *end;
} span;

static int is_digit(char c) { return c >= '0' && c <= '9'; }

static size_t size_of(span text) { return (size_t)(text.end - text.at); }

/* Take the first field off the text. It is empty if there is none. */
static span next_field(span *text) {
    while (text->at < text->end && trf_is_space(*text->at)) text->at++;
    const char *first = text->at;
    while (text->at < text->end && !trf_is_space(*text->at)) text->at++;
    return (span){first, text->at};
}

static span unsigned_part(span text) {
    text.at += text.at < text.end && (*text.at == '-' || *text.at == '+');
    return text;
}

static int is_word(span text, const char *lower) {
    for (; text.at < text.end && *lower && (*text.at | 0x20) == *lower; text.at++) lower++;
    return text.at == text.end && !*lower;
}

/* Such as nan or 1,5. */
static int is_spoilt_number(span text) {
    text = unsigned_part(text);
    if (is_word(text, "nan") || is_word(text, "inf") || is_word(text, "infinity")) return 1;
    for (const char *at = text.at; at < text.end; at++)
        if (!is_digit(*at) && *at != '.' && *at != ',') return 0;
    return size_of(text) > 2 && memchr(text.at + 1, ',', size_of(text) - 2);
}

/* Add an entry to the example that is open, whose entries so far end at offsets[count + 1]. */
static trf_status put(trf_example_reader *reader, trf_example_block *block, span name, double value) {
    int32_t attribute;
    if (!(fabs(value) <= LARGEST_VALUE)) return TRF_INVALID;
    if (reader->grow) TRF_TRY(trf_lexicon_add(reader->attributes, name.at, size_of(name), &attribute));
    else if ((attribute = trf_lexicon_find(reader->attributes, name.at, size_of(name))) < 0)
        return TRF_OK;

    const size_t first = (size_t)block->offsets[block->count], end = (size_t)block->offsets[block->count + 1];
    if (reader->format != TRF_EXAMPLES_TEXT) {
        const size_t known = reader->latest_capacity;
        if ((size_t)attribute >= known) {
            TRF_TRY(TRF_RESERVE(reader->latest, reader->latest_capacity, (size_t)attribute + 1));
            memset(reader->latest + known, 0, (reader->latest_capacity - known) * sizeof(size_t));
        }
        const size_t at = reader->latest[attribute];
        if (first <= at && at < end && block->attributes[at] == attribute)
            return fabs(block->values[at] += value) <= LARGEST_VALUE ? TRF_OK : TRF_INVALID;
        reader->latest[attribute] = end;
        block->values[end] = 0.0 + value; /* So that -0 is 0, as it is in a sum. */
    }
    block->attributes[end] = attribute;
    block->offsets[block->count + 1]++;
    return TRF_OK;
}

static trf_status put_valued(trf_example_reader *reader, trf_example_block *block, span field,
                             size_t place) {
    span number = {field.end, field.end};
    while (number.at > field.at && number.at[-1] != ':') number.at--;
    double value;
    if (!trf_read_decimal(number.at, number.end, &value))
        return is_spoilt_number(number) ? TRF_INVALID : put(reader, block, field, 1);
    if (number.at > field.at + 1) return put(reader, block, (span){field.at, number.at - 1}, value);
    char name[24];
    return put(reader, block, (span){name, name + snprintf(name, sizeof name, "%zu", place)}, value);
}

static trf_status put_indexed(trf_example_reader *reader, trf_example_block *block, span field) {
    span index = {field.at, field.at};
    while (index.end < field.end && is_digit(*index.end)) index.end++;
    double value;
    if (!size_of(index) || index.end == field.end || *index.end != ':' ||
        !trf_read_decimal(index.end + 1, field.end, &value))
        return size_of(field) >= 4 && !memcmp(field.at, "qid:", 4) ? TRF_OK : TRF_INVALID;
    while (size_of(index) > 1 && *index.at == '0') index.at++;
    return put(reader, block, index, value);
}

static trf_status take_label(const trf_example_reader *reader, trf_example_block *block, span *line) {
    const char *tab = reader->tabbed ? memchr(line->at, '\t', size_of(*line)) : NULL;
    span label = next_field(line);
    if (tab) {
        if (tab < label.at) return TRF_INVALID;
        for (label.end = line->at = tab; trf_is_space(label.end[-1]);) label.end--;
    }
    return trf_lexicon_add(block->labels, label.at, size_of(label), block->gold + block->count);
}

static trf_status read_line(trf_example_reader *reader, trf_example_block *block, span line) {
    block->offsets[block->count + 1] = block->offsets[block->count];
    block->field_length = 0;
    if (reader->labelled) TRF_TRY(take_label(reader, block, &line));
    span field;
    for (size_t place = 0; size_of(field = next_field(&line)); place++) {
        block->field = field.at;
        block->field_length = size_of(field);
        TRF_TRY(reader->format == TRF_EXAMPLES_TEXT     ? put(reader, block, field, 1)
                : reader->format == TRF_EXAMPLES_VALUES ? put_valued(reader, block, field, place)
                                                        : put_indexed(reader, block, field));
    }
    return TRF_OK;
}

trf_status trf_examples_read(trf_example_reader *reader, const char *text, size_t length,
                             trf_example_block *block) {
    block->count = 0;
    block->offsets[0] = 0;
    const char *end = text + length;
    for (int64_t number = 0; text < end; number++) {
        span line = {text, memchr(text, '\n', (size_t)(end - text))};
        text = line.end + 1;
        if (reader->format == TRF_EXAMPLES_SVMLIGHT) {
            const char *comment = memchr(line.at, '#', size_of(line));
            line.end = comment ? comment : line.end;
        }
        span rest = line;
        if (!size_of(next_field(&rest))) continue;
        block->lines[block->count] = number;
        TRF_TRY(read_line(reader, block, line));
        block->count++;
    }
    return TRF_OK;
}
