/* Hashes for tables. Saved models depend on these exact functions. */
#ifndef TRF_HASH_H
#define TRF_HASH_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define TRF_GOLDEN 0x9E3779B97F4A7C15u /* 2^64 over the golden ratio. */

/* A bijection in which every input bit reaches every output bit (SplitMix64's constants). */
static inline uint64_t trf_hash_mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9u;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBu;
    return x ^ (x >> 31);
}

/* The hash of a tuple that is one item longer. Order matters. */
static inline uint64_t trf_hash_extend(uint64_t hash, uint64_t item) {
    hash = (hash ^ item) * TRF_GOLDEN;
    return hash ^ (hash >> 32);
}

/* For tables that also compare the strings. Beyond 8 bytes, a change in one place can cancel one in
 * another, as between SKU-0004-000 and SKU-0008-004, so this hash must not stand in for a string. */
static inline uint64_t trf_hash_bytes(const char *bytes, size_t length) {
    uint64_t hash = TRF_GOLDEN * (length + 1), word;
    for (; length > 8; bytes += 8, length -= 8) {
        memcpy(&word, bytes, 8);
        hash = trf_hash_extend(hash, word);
    }
    /* Two overlapping reads cover the last 1 to 8 bytes without a loop. */
    if (length >= 4) {
        uint32_t head, tail;
        memcpy(&head, bytes, 4);
        memcpy(&tail, bytes + length - 4, 4);
        word = (uint64_t)head << 32 | tail;
    } else {
        const unsigned char *b = (const unsigned char *)bytes;
        word = length ? (uint64_t)b[0] << 16 | (uint64_t)b[length / 2] << 8 | b[length - 1] : 0;
    }
    return trf_hash_mix(hash ^ word);
}

/* trf_hash_bytes of the first 1 to 8 bytes of a little-endian number. */
static inline uint64_t trf_hash_short(uint64_t bytes, size_t length) {
    const uint64_t two_reads = bytes << 32 | (uint32_t)(bytes >> (8 * (length - 4) & 63));
    const uint64_t three_bytes = (bytes & 255) << 16 | (bytes >> 8 * (length / 2) & 255) << 8 |
                                 (bytes >> 8 * (length - 1) & 255);
    const uint64_t is_long = -(uint64_t)(length >= 4);
    return trf_hash_mix(TRF_GOLDEN * (length + 1) ^ ((two_reads & is_long) | (three_bytes & ~is_long)));
}

/* A place in a table of any size, from the hash's high bits. */
static inline size_t trf_hash_slot(uint64_t hash, size_t slots) {
    return (size_t)(((unsigned __int128)hash * slots) >> 64);
}

#endif
