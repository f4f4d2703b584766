/* The n-grams of one order in about four bytes each, with exact keys and rounded weights.
 *
 * A key is the context's slot and the word, as in table.h. It is scrambled by a bijection on just
 * as many bits as keys need. The high bits then name a bucket of a few n-grams, so only the low
 * bits are stored (quotienting). Records lie end to end in the order of their scrambled keys:
 *
 *     low bits of the key | 8 bits for ln p | 8 bits for the back-off, except at the top order
 *
 * An n-gram's slot is its record's number. No contents can make a look-up read out of bounds.
 */
#ifndef TRF_NGRAM_PACKED_H
#define TRF_NGRAM_PACKED_H

#include "core/hash.h"

enum { TRF_PACKED_CODES = 256, TRF_PACKED_BLOCK = 16 };

typedef struct {
    /* Bucket b starts at record bases[b / TRF_PACKED_BLOCK] + offsets[b], and one more ends the last. */
    const uint32_t *bases;
    const uint8_t *offsets;
    const uint8_t *records; /* With 8 spare bytes. */
    const float *levels;    /* [2][TRF_PACKED_CODES] The back-off code 0 means "never a context". */
    uint64_t count, words;
    int key_bits, low_bits, record_bits;
} trf_packed;

static inline uint64_t trf_packed_mask(int bits) { return ((uint64_t)1 << bits) - 1; }

/* Each step can be undone, so the same steps with the inverse of `odd` give the key back. */
static inline uint64_t trf_packed_scramble(uint64_t key, int bits, uint64_t odd) {
    key = key * odd & trf_packed_mask(bits);
    return (key ^ key >> (bits + 1) / 2) * odd & trf_packed_mask(bits);
}

static inline uint64_t trf_packed_start(const trf_packed *table, uint64_t bucket) {
    return (uint64_t)table->bases[bucket / TRF_PACKED_BLOCK] + table->offsets[bucket];
}

static inline uint64_t trf_packed_record(const trf_packed *table, uint64_t slot) {
    uint64_t bit = slot * table->record_bits, bytes;
    memcpy(&bytes, table->records + bit / 8, 8);
    return bytes >> bit % 8 & trf_packed_mask(table->record_bits);
}

/* The n-gram's slot, or -1. `codes` gets that of ln p in its low byte, then the back-off's. */
static inline int32_t trf_packed_find(const trf_packed *table, int32_t context, int32_t word,
                                      uint32_t *codes) {
    const uint64_t mask = trf_packed_mask(table->low_bits);
    const uint64_t key =
        trf_packed_scramble((uint32_t)context * table->words + word, table->key_bits, TRF_GOLDEN);
    const uint64_t bucket = key >> table->low_bits, last = trf_packed_start(table, bucket + 1);
    for (uint64_t slot = trf_packed_start(table, bucket); slot < last && slot < table->count; slot++) {
        const uint64_t record = trf_packed_record(table, slot);
        if ((record & mask) != (key & mask)) continue;
        *codes = (uint32_t)(record >> table->low_bits);
        return (int32_t)slot;
    }
    return -1;
}

/* Scramble keys in place, or with `undo` give them back. */
void trf_packed_scramble_all(uint64_t *keys, size_t count, int bits, int undo);

/* Lay values of `bits` bits end to end in zeroed `records`, and read them again. */
void trf_packed_write(const uint64_t *values, size_t count, int bits, uint8_t *records);
void trf_packed_read(const trf_packed *table, uint64_t *values);

#endif
