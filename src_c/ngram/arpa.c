#include "ngram/arpa.h"

#include <math.h>

#define NEVER (-99.0) /* By custom, the logarithm of a probability of 0. */
#define LARGEST 1e9   /* Sums of logarithms below this size cannot overflow. */

typedef struct {
    const char *start;
    size_t length;
} field;

/* The next field of the line, which is empty at the line's end. */
static field next_field(const char **at) {
    while (**at != '\n' && trf_is_space(**at)) ++*at;
    const char *start = *at;
    while (!trf_is_space(**at)) ++*at;
    return (field){start, (size_t)(*at - start)};
}

static int spells(field text, const char *word) {
    return text.length == strlen(word) && !memcmp(text.start, word, text.length);
}

/* Append digits to `*value`, and return 10 to the power of their number. */
static double read_digits(const char **at, double *value) {
    double scale = 1;
    for (; **at >= '0' && **at <= '9'; ++*at, scale *= 10) *value = *value * 10 + (**at - '0');
    return scale;
}

static double read_sign(const char **at) {
    if (**at != '-' && **at != '+') return 1;
    return *(*at)++ == '-' ? -1 : 1;
}

/* NaN unless the whole field is a number of a sensible size. */
static double read_number(field text) {
    const char *at = text.start;
    double sign = read_sign(&at), value = 0, whole = read_digits(&at, &value), fraction = 1;
    if (*at == '.') at++, fraction = read_digits(&at, &value);
    if (whole == 1 && fraction == 1)
        return spells(text, "-inf") || spells(text, "-Infinity") ? NEVER : NAN;
    value /= fraction;
    if (*at == 'e' || *at == 'E') {
        at++;
        double direction = read_sign(&at), exponent = 0;
        if (read_digits(&at, &exponent) == 1) return NAN;
        value *= pow(10, direction * exponent);
    }
    return at == text.start + text.length && value < LARGEST ? sign * value : NAN;
}

/* Parse the line at `*at` into the next row, unless it is blank or has a fault. */
static trf_status parse_line(const char **at, size_t order, trf_lexicon *lexicon,
                             trf_arpa_rows *rows) {
    field first = next_field(at);
    if (!first.length) return TRF_OK;
    int32_t *words = rows->words + rows->count * order;
    size_t known = lexicon->count, unlisted = 0, missing = 0;
    for (size_t i = 0; i < order; i++) {
        field word = next_field(at);
        if (order == 1) TRF_TRY(trf_lexicon_add(lexicon, word.start, word.length, &words[i]));
        else words[i] = trf_lexicon_find(lexicon, word.start, word.length);
        missing += !word.length;
        unlisted += words[i] < 0;
    }
    field last = next_field(at);
    double probability = read_number(first), backoff = last.length ? read_number(last) : 0;

    if (missing || next_field(at).length) rows->fault = TRF_ARPA_FIELD_COUNT;
    else if (!(probability <= 0)) rows->fault = TRF_ARPA_BAD_PROBABILITY;
    else if (isnan(backoff)) rows->fault = TRF_ARPA_BAD_BACKOFF;
    else if (unlisted) rows->fault = TRF_ARPA_UNLISTED_WORD;
    else if (order == 1 && lexicon->count == known) rows->fault = TRF_ARPA_REPEATED_WORD;
    if (rows->fault) return TRF_OK;
    rows->weights[2 * rows->count] = (float)(probability * M_LN10);
    rows->weights[2 * rows->count++ + 1] = (float)(backoff * M_LN10);
    return TRF_OK;
}

trf_status trf_arpa_parse(const char *text, size_t size, int64_t line, size_t order,
                          trf_lexicon *lexicon, trf_arpa_rows *rows) {
    if (size && text[size - 1] != '\n') return TRF_INVALID;
    for (const char *at = text; at < text + size && !rows->fault; at++, line++) {
        rows->lines[rows->count] = line;
        TRF_TRY(parse_line(&at, order, lexicon, rows));
    }
    return TRF_OK;
}

/* Seven decimals, without trailing zeros. */
static char *write_number(char *at, float natural) {
    enum { DECIMALS = 7 };
    char digits[24];
    uint64_t rest = (uint64_t)(fmin(fabs(natural / M_LN10), LARGEST) * 1e7 + 0.5);
    if (natural < 0 && rest) *at++ = '-';
    int count = 0, last = 0;
    for (; rest || count <= DECIMALS; rest /= 10) digits[count++] = (char)('0' + rest % 10);
    while (last < DECIMALS && digits[last] == '0') last++;
    while (count-- > last) {
        if (count == DECIMALS - 1) *at++ = '.';
        *at++ = digits[count];
    }
    return at;
}

size_t trf_arpa_measure(const trf_lexicon *lexicon, const int32_t *words, size_t count,
                        size_t order) {
    size_t size = count * (TRF_ARPA_NUMBER_BYTES + order);
    for (size_t i = 0; i < count * order; i++)
        size += (size_t)(lexicon->offsets[words[i] + 1] - lexicon->offsets[words[i]]);
    return size;
}

size_t trf_arpa_format(const trf_lexicon *lexicon, const int32_t *words, const float *weights,
                       size_t count, size_t order, char *text) {
    char *at = text;
    for (size_t row = 0; row < count; row++, weights += 2) {
        at = write_number(at, weights[0]);
        for (size_t i = 0, length; i < order; i++, at += length) {
            const char *word = trf_lexicon_text(lexicon, *words++, &length);
            *at++ = i ? ' ' : '\t';
            memcpy(at, word, length);
        }
        if (weights[1] != 0) {
            *at++ = '\t';
            at = write_number(at, weights[1]);
        }
        *at++ = '\n';
    }
    return (size_t)(at - text);
}
