/* A fast first look-up for a lexicon's words of up to 12 bytes, which are nearly all of a text.
 *
 * The lexicon reads three cache lines, one after another, and branches on the word's length. Here a
 * word is its own key, a look-up reads one line, and nothing branches. A word whose bucket was full
 * is left out, so one that is not found must still be sought in the lexicon.
 */
#ifndef TRF_SHORT_WORDS_H
#define TRF_SHORT_WORDS_H

#include "core/lexicon.h"

enum { TRF_SHORT_WORD = 12, TRF_SHORT_WORD_READ = 16, TRF_SHORT_WORDS_PER_BUCKET = 4 };

typedef uint32_t trf_short_row __attribute__((vector_size(4 * TRF_SHORT_WORDS_PER_BUCKET)));

typedef struct {
    trf_short_row parts[3]; /* Four bytes of each word. */
    trf_short_row numbers;  /* One more than each word's; 0 where empty. */
} trf_short_bucket;

typedef struct {
    trf_short_bucket *buckets; /* Release them with free(). */
    size_t size;
} trf_short_words;

/* A word's bytes, padded with zeros. The last lane is not used. */
typedef trf_short_row trf_short_key;

trf_status trf_short_words_build(trf_short_words *index, const trf_lexicon *lexicon);

/* The top bit of the first of these bytes that is a space or below, and perhaps of later bytes. */
static inline uint64_t trf_blanks(uint64_t bytes) {
    const uint64_t ones = 0x0101010101010101u;
    return (bytes - (' ' + 1) * ones) & ~bytes & 0x80 * ones;
}

/* The number of bytes before the first such one, or 15. It reads TRF_SHORT_WORD_READ bytes. */
static inline size_t trf_short_length(const char *text) {
    uint64_t head, tail;
    memcpy(&head, text, 8);
    memcpy(&tail, text + 8, 8);
    const uint64_t first = trf_blanks(head), last = (uint64_t)1 << 63;
    const unsigned more = (__builtin_ctzll(trf_blanks(tail) | last) + 1) & -(unsigned)!first;
    return (__builtin_ctzll(first | last) + more) / 8;
}

static inline trf_short_key trf_short_key_of(const char *text, size_t length) {
    static const uint64_t ones_then_zeros[4] = {UINT64_MAX, UINT64_MAX, 0, 0};
    trf_short_key key, kept;
    memcpy(&key, text, sizeof key);
    memcpy(&kept, (const char *)ones_then_zeros + sizeof key - length, sizeof kept);
    return key & kept;
}

static inline trf_short_bucket *trf_short_bucket_of(const trf_short_words *index, trf_short_key key) {
    uint64_t halves[2];
    memcpy(halves, &key, sizeof halves);
    return index->buckets + trf_hash_slot((halves[0] ^ halves[0] >> 29 ^ halves[1]) * TRF_GOLDEN, index->size);
}

/* The word's number, or -1. */
static inline int32_t trf_short_find(const trf_short_bucket *bucket, trf_short_key key) {
    trf_short_row found = bucket->numbers;
    for (int k = 0; k < 3; k++) found &= (trf_short_row)(bucket->parts[k] == key[k]);
    uint64_t halves[2];
    memcpy(halves, &found, sizeof halves);
    const uint64_t either = halves[0] | halves[1];
    return (int32_t)(either | either >> 32) - 1;
}

#endif
