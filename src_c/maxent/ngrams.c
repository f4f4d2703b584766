#include "maxent/ngrams.h"

#include <math.h>

#include "core/hash.h"
#include "core/memory.h"
#include "templates/utf8.h"

enum { HALF = TRF_NGRAM_BUCKETS / 2, EDGE = ' ', START = 1, END = 2 };
static const double WORDS_SHARE = 0.6;

typedef enum { SPACE, LETTER, ALONE } kind;

/* Marks, symbols, and the characters of scripts that are written without spaces: each is a token.
 * The ranges are fixed, since Unicode's own tables change with the version of Python. */
static const uint32_t LONE_RANGES[][2] = {
    {0x00A1, 0x00BF},   /* Latin-1's marks */
    {0x0589, 0x058A},   /* Armenian's */
    {0x060C, 0x060D},   {0x061B, 0x061F}, {0x06D4, 0x06D4}, /* Arabic's */
    {0x0964, 0x0965},   /* The dandas */
    {0x0E00, 0x109F},   /* Thai, Lao, Tibetan, Burmese */
    {0x1360, 0x1368},   /* Ethiopic's marks */
    {0x1780, 0x17FF},   /* Khmer */
    {0x2010, 0x2BFF},   /* General marks and symbols */
    {0x2E00, 0xA4CF},   /* Chinese, Japanese, Yi */
    {0xF900, 0xFAFF},   {0xFE00, 0xFE6F}, /* More of theirs */
    {0x1F000, 0x3FFFF}, /* Emoji, and rare Chinese */
    {UINT32_MAX, UINT32_MAX},
};

static inline kind kind_of(uint32_t code) {
    if (code < 0x80)
        return (code | 0x20) - 'a' < 26 || code - '0' < 10 ? LETTER : code <= ' ' ? SPACE : ALONE;
    if (code <= 0xA0 || code == 0x200B || code == 0x2028 || code == 0x2029 || code == 0xFEFF) return SPACE;
    size_t range = 0;
    while (LONE_RANGES[range][1] < code) range++;
    return code >= LONE_RANGES[range][0] ? ALONE : LETTER;
}

static inline int32_t bucket(uint64_t hash) { return (int32_t)trf_hash_slot(hash * TRF_GOLDEN, HALF); }

/* The words so far. ending[n] is the hash of the last n + 1, of which `known` are there. */
typedef struct {
    uint64_t ending[TRF_NGRAM_MAX_ORDER], before_last; /* The latter is 0 until there is such a word. */
    int known;
} history;

/* Put the n-grams that end in a new word, and its pair with the word before the last. */
static inline int32_t *put_word(int32_t *out, uint64_t word, history *past, int order) {
    uint64_t *ending = past->ending;
    if (order > 1 && past->before_last) *out++ = bucket(trf_hash_extend(trf_hash_mix(past->before_last), word));
    past->before_last = ending[0];
    past->known += past->known < order;
    for (int n = past->known - 1; n > 0; n--) *out++ = bucket(ending[n] = trf_hash_extend(ending[n - 1], word));
    *out++ = bucket(ending[0] = trf_hash_mix(word));
    return out;
}

/* Put the character n-grams of a word that has an EDGE at each end. */
static inline int32_t *put_spelling(int32_t *out, const uint32_t *codes, int length, const trf_ngrams *ngrams) {
    for (int first = 0; first < length; first++) {
        uint64_t hash = TRF_GOLDEN;
        const int longest = length - first < ngrams->longest ? length - first : ngrams->longest;
        for (int n = 1; n <= longest; n++) {
            *out = HALF + bucket(hash = trf_hash_extend(hash, codes[first + n - 1]));
            out += n >= ngrams->shortest;
        }
    }
    return out;
}

/* Put a text's buckets, with repeats. Its start and its end count as words. The end, which every
 * text has, serves as an intercept. */
static int32_t *put_text(int32_t *out, const char *text, const char *end, const trf_ngrams *ngrams) {
    history past = {.ending = {START}, .known = 1};
    uint32_t codes[TRF_NGRAM_SPELT_BYTES + 2] = {EDGE};
    for (const char *at = text, *next = text; at < end; at = next) {
        uint32_t code = trf_utf8_next(&next, end);
        const kind first = kind_of(code);
        if (first == SPACE) continue;
        uint64_t word = TRF_GOLDEN;
        int length = 1;
        for (;;) {
            word = trf_hash_extend(word, code);
            if (at - text < TRF_NGRAM_SPELT_BYTES) codes[length++] = code;
            at = next;
            if (first == ALONE || at == end || kind_of(code = trf_utf8_next(&next, end)) != LETTER) break;
        }
        next = at;
        out = put_word(out, word, &past, ngrams->words);
        codes[length] = EDGE;
        if (length > 1 && ngrams->longest) out = put_spelling(out, codes, length + 1, ngrams);
    }
    return put_word(out, END, &past, ngrams->words);
}

/* Turn the buckets into attributes, each once, and count those. `seen` is left clear. */
static size_t number(int32_t *row, size_t size, const int32_t *numbers, uint8_t *seen) {
    size_t known = numbers ? 0 : size, kept = 0;
    /* A loop of its own, so that its cache misses overlap. */
    for (size_t k = 0; numbers && k < size; k++) row[k] = numbers[row[k]];
    for (size_t k = 0; numbers && k < size; k++) {
        const int32_t attribute = row[known] = row[k];
        known += attribute >= 0;
    }
    for (size_t k = 0; k < known; k++) {
        const int32_t attribute = row[kept] = row[k];
        kept += !(seen[attribute >> 3] >> (attribute & 7) & 1);
        seen[attribute >> 3] |= (uint8_t)(1 << (attribute & 7));
    }
    for (size_t k = 0; k < kept; k++) seen[row[k] >> 3] = 0;
    return kept;
}

trf_status trf_ngrams_hash(const trf_ngrams *ngrams, const char *text, size_t count,
                           int64_t *offsets, int32_t **attributes) {
    uint8_t *seen = calloc(TRF_NGRAM_BUCKETS / 8, 1);
    trf_status status = seen ? TRF_OK : TRF_NO_MEMORY;
    size_t capacity = 0;
    offsets[0] = 0;
    for (size_t row = 0; status == TRF_OK && row < count; row++) {
        /* At worst every byte is a word, with an edge on either side. */
        const size_t length = strlen(text), spelt = 3 * TRF_NGRAM_SPELT_BYTES * (size_t)ngrams->longest;
        const size_t room = (length + 1) * (size_t)(ngrams->words + 1) + spelt + 1;
        if ((status = TRF_RESERVE(*attributes, capacity, (size_t)offsets[row] + room)) != TRF_OK) break;
        int32_t *first = *attributes + offsets[row], *last = put_text(first, text, text + length, ngrams);
        offsets[row + 1] = offsets[row] + (int64_t)number(first, (size_t)(last - first), ngrams->numbers, seen);
        text += length + 1;
    }
    free(seen);
    return status;
}

void trf_ngrams_weigh(size_t count, const int64_t *offsets, const int32_t *attributes,
                      const float *idf, int32_t split, double *values) {
    for (size_t row = 0; row < count; row++) {
        const int64_t first = offsets[row], end = offsets[row + 1];
        double all = 0, words = 0;
        for (int64_t k = first; k < end; k++) {
            const double value = values[k] = idf[attributes[k]];
            all += value * value;
            words += value * value * (attributes[k] < split);
        }
        /* A kind that the row lacks has no finite scale, and no use for one. */
        const double scales[2] = {sqrt((1 - WORDS_SHARE) / (all - words)), sqrt(WORDS_SHARE / words)};
        for (int64_t k = first; k < end; k++) values[k] *= scales[attributes[k] < split];
    }
}
