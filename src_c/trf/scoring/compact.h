/* The sparse features as `compact` stores them: a byte or two each, and no keys.
 *
 * A pattern reads a few words or classes. Where those can take few values, it indexes an array of
 * weights. Otherwise they hash to three cells whose XOR, with more bits of the hash, is the number
 * of the weight's level (a binary fuse filter: Graf and Lemire, 2022). For symbols that are no
 * feature that XOR is random, so it names a level only by chance: levels / 2^bits. A pattern may
 * also have a gate, an earlier one that must have matched at the same position.
 *
 * Those chance matches are part of the model, and its normaliser counts them.
 */
#ifndef TRF_COMPACT_H
#define TRF_COMPACT_H

#include "core/simd.h"
#include "core/status.h"
#include "trf/features/layout.h"

enum {
    TRF_PATTERN_SLOTS = TRF_MAX_SLOTS + 1,
    TRF_MAX_PATTERNS = 3 * TRF_MAX_PLACEMENTS,
    TRF_MAX_CELL_BITS = 25, /* Four bytes then hold a cell, wherever it starts. */
    TRF_LINE_BYTES = 64,
    TRF_POSITIONS_PER_MASK = 64,
};

typedef struct {
    int32_t reach, gate; /* The gate is -1, or an earlier pattern. */
    int32_t slots, distance[TRF_PATTERN_SLOTS], is_word[TRF_PATTERN_SLOTS];
    int32_t first_level, level_count;
    int32_t bits; /* Of a cell; 0 if the symbols index the levels themselves. */
    int32_t seed, first_line, segments, segment_bits; /* Cells fill `segments` + 2 segments. */
} trf_pattern;

typedef struct {
    uint32_t x, y;
} trf_multipliers;

/* What the symbol in this slot of a hashed pattern is multiplied by: see compact_hash.h. */
static inline trf_multipliers trf_multipliers_of(const trf_pattern *pattern, int slot) {
    const uint64_t both = trf_hash_mix(TRF_GOLDEN * ((uint64_t)(uint32_t)pattern->seed * 16 + slot + 1));
    return (trf_multipliers){(uint32_t)both | 1, (uint32_t)(both >> 32) | 1};
}

typedef struct {
    const trf_pattern *patterns;
    const uint8_t *cells;
    const float *levels;
    size_t pattern_count, cell_bytes, level_count;
    /* By pattern, from trf_compact_prepare. In a listed one, x is a slot's stride in the levels. */
    trf_multipliers multipliers[TRF_MAX_PATTERNS][TRF_PATTERN_SLOTS];
    uint32_t segments[TRF_MAX_PATTERNS], segment_sizes[TRF_MAX_PATTERNS];
} trf_compact;

static inline size_t trf_pattern_cells(const trf_pattern *pattern) {
    return (size_t)(pattern->segments + 2) << pattern->segment_bits;
}

/* Work out the rest of a table from its arrays. TRF_INVALID unless scoring would stay within them,
 * whatever the cells hold. */
trf_status trf_compact_prepare(trf_compact *table, const trf_layout *layout);

/* Fill a pattern's zeroed cells so that row i of symbols[count][slots] gives codes[i]. TRF_INVALID
 * if this seed allows no solution, which is rare unless two rows are the same. */
TRF_SIMD_DECLARE(trf_status, trf_compact_build, const trf_pattern *pattern, const int32_t *symbols,
                 const uint8_t *codes, size_t count, uint8_t *cells);

/* Add the weights at some positions. Every array is padded to whole vectors, and `words` and
 * `classes` can be read the layout's reach back. `matches` is room for each pattern's masks. */
TRF_SIMD_DECLARE(void, trf_compact_add, const trf_compact *table, const int32_t *words,
                 const int32_t *classes, const int32_t *depths, int count, uint64_t *matches,
                 float *scores);

#endif
