/* Where the symbols of a pattern have their cells. Model files depend on this hash.
 *
 * It starts from two sums of 32 bits, x and y, since vectors multiply no wider numbers quickly:
 * each is the sum over the slots of (symbol + 1) times a multiplier.
 */
#ifndef TRF_COMPACT_HASH_H
#define TRF_COMPACT_HASH_H

#include "core/vec.h"
#include "trf/scoring/compact.h"

typedef uint32_t uvec __attribute__((vector_size(4 * TRF_LANES)));

typedef struct {
    uvec cells[3], mask; /* The three cells and the mask XOR to the number of the level. */
} place;

TRF_INLINE uvec stir(uvec x) {
    x = (x ^ x >> 16) * 0x7FEB352Du;
    return x ^ x >> 15;
}

/* One cell in each of three segments that follow one another. A segment has `size` cells. */
TRF_INLINE place place_of(uvec x, uvec y, uvec segments, uvec size) {
    x += stir(y);
    y += stir(x);
    x += stir(y);
    const uvec first = ((x >> 16) * segments >> 16) * size;
    return (place){{first + (x & (size - 1)), first + size + (y & (size - 1)),
                    first + 2 * size + (y >> 16 & (size - 1))},
                   stir(x ^ y)};
}

TRF_INLINE place place_in(const trf_pattern *pattern, uvec x, uvec y) {
    const uvec zero = {0};
    return place_of(x, y, zero + (uint32_t)pattern->segments, zero + (1u << pattern->segment_bits));
}

#endif
