#include "maxent/ngrams.h"

#include <math.h>

#include "core/hash.h"
#include "core/memory.h"
#include "templates/utf8.h"

enum { HALF = TRF_NGRAM_BUCKETS / 2, EDGE = ' ', START = 1, END = 2 };
/* A word has many character n-grams, so each counts less. In a long text most phrases are unique and
 * would drown the words, so together they weigh no more than in a text of SHORT_TEXT words. */
static const float SPELLING_VALUE = 0.5f, SHORT_TEXT = 20;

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

/* Where the next bucket of each kind goes. A phrase is an n-gram or a pair of several words. */
typedef struct {
    int32_t *words, *phrases, *spellings;
} cursors;

/* Put a new word, the n-grams that end in it, and its pair with the word before the last. */
static inline void put_word(cursors *out, uint64_t word, history *past, int order) {
    uint64_t *ending = past->ending;
    if (order > 1 && past->before_last)
        *out->phrases++ = bucket(trf_hash_extend(trf_hash_mix(past->before_last), word));
    past->before_last = ending[0];
    past->known += past->known < order;
    for (int n = past->known - 1; n > 0; n--)
        *out->phrases++ = bucket(ending[n] = trf_hash_extend(ending[n - 1], word));
    *out->words++ = bucket(ending[0] = trf_hash_mix(word));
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
static cursors put_text(cursors out, const char *text, const char *end, const trf_ngrams *ngrams) {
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
        put_word(&out, word, &past, ngrams->words);
        codes[length] = EDGE;
        if (length > 1 && ngrams->longest) out.spellings = put_spelling(out.spellings, codes, length + 1, ngrams);
    }
    put_word(&out, END, &past, ngrams->words);
    return out;
}

/* Move the buckets from `first` to `end` down to `row` as attributes, less the unknown, and count those. */
static size_t number(int32_t *row, const int32_t *first, const int32_t *end, const int32_t *numbers) {
    const size_t size = (size_t)(end - first);
    size_t known = 0;
    /* A loop of its own, so that its cache misses overlap. */
    for (size_t k = 0; k < size; k++) row[k] = numbers ? numbers[first[k]] : first[k];
    for (size_t k = 0; k < size; k++) {
        const int32_t attribute = row[known] = row[k];
        known += attribute >= 0;
    }
    return known;
}

/* Keep the attributes that are not `seen` yet, mark them, and count them. */
static size_t keep_new(int32_t *row, size_t size, uint8_t *seen) {
    size_t kept = 0;
    for (size_t k = 0; k < size; k++) {
        const int32_t attribute = row[kept] = row[k];
        kept += !(seen[attribute >> 3] >> (attribute & 7) & 1);
        seen[attribute >> 3] |= (uint8_t)(1 << (attribute & 7));
    }
    return kept;
}

/* Keep each word once, with the value 1 + ln(its count). `slots` has room for 4 * size + 1. */
static size_t count_words(int32_t *row, size_t size, float *values, int32_t *slots) {
    size_t room = 1, kept = 0;
    while (room < 2 * size) room *= 2;
    memset(slots, -1, room * sizeof *slots);
    for (size_t k = 0; k < size; k++) {
        size_t slot = trf_hash_slot((uint64_t)row[k] * TRF_GOLDEN, room);
        while (slots[slot] >= 0 && row[slots[slot]] != row[k]) slot = (slot + 1) & (room - 1);
        if (slots[slot] < 0) row[kept] = row[k], values[kept] = 0, slots[slot] = (int32_t)kept++;
        values[slots[slot]]++;
    }
    for (size_t k = 0; k < kept; k++) values[k] = values[k] > 1 ? 1 + logf(values[k]) : 1;
    return kept;
}

trf_status trf_ngrams_hash(const trf_ngrams *ngrams, const char *text, size_t count,
                           int64_t *offsets, int32_t **attributes, float **values) {
    uint8_t *seen = calloc(TRF_NGRAM_BUCKETS / 8, 1);
    trf_status status = seen ? TRF_OK : TRF_NO_MEMORY;
    size_t capacity = 0, value_capacity = 0;
    offsets[0] = 0;
    for (size_t r = 0; status == TRF_OK && r < count; r++) {
        /* At worst every byte is a word, with an edge on either side. The slots of count_words come last. */
        const size_t length = strlen(text), words = length + 1, phrases = words * (size_t)ngrams->words;
        const size_t room = words + phrases + 3 * TRF_NGRAM_SPELT_BYTES * (size_t)ngrams->longest + 1;
        if ((status = TRF_RESERVE(*attributes, capacity, (size_t)offsets[r] + room + 4 * words + 1)) != TRF_OK) break;
        if ((status = TRF_RESERVE(*values, value_capacity, (size_t)offsets[r] + room)) != TRF_OK) break;
        int32_t *row = *attributes + offsets[r];
        float *value = *values + offsets[r];
        const cursors start = {row, row + words, row + words + phrases};
        const cursors end = put_text(start, text, text + length, ngrams);
        const float phrase_value = sqrtf(fminf(1, SHORT_TEXT / (float)(end.words - start.words)));

        size_t size = count_words(row, number(row, start.words, end.words, ngrams->numbers), value, row + room);
        keep_new(row, size, seen);
        size_t added = keep_new(row + size, number(row + size, start.phrases, end.phrases, ngrams->numbers), seen);
        while (added--) value[size++] = phrase_value;
        added = keep_new(row + size, number(row + size, start.spellings, end.spellings, ngrams->numbers), seen);
        while (added--) value[size++] = SPELLING_VALUE;

        for (size_t k = 0; k < size; k++) seen[row[k] >> 3] = 0;
        offsets[r + 1] = offsets[r] + (int64_t)size;
        text += length + 1;
    }
    free(seen);
    return status;
}

void trf_ngrams_weigh(size_t count, const int64_t *offsets, const int32_t *attributes,
                      const float *values, const float *idf, double *weighed) {
    for (size_t row = 0; row < count; row++) {
        double square = 0;
        for (int64_t k = offsets[row]; k < offsets[row + 1]; k++) {
            const double value = weighed[k] = values[k] * idf[attributes[k]];
            square += value * value;
        }
        const double scale = 1 / sqrt(square);
        for (int64_t k = offsets[row]; k < offsets[row + 1]; k++) weighed[k] *= scale;
    }
}
