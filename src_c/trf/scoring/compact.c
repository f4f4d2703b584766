#include "trf/scoring/compact.h"

static int is_sound(const trf_compact *table, const trf_layout *layout, int32_t number) {
    const trf_pattern *p = table->patterns + number;
    if (p->gate < -1 || p->gate >= number || p->slots < 0 || p->slots > TRF_PATTERN_SLOTS) return 0;
    double values = 1;
    for (int slot = 0; slot < p->slots; slot++) {
        if (p->distance[slot] < 0 || p->distance[slot] > layout->reach) return 0;
        values *= p->is_word[slot] ? layout->words : layout->classes;
    }
    if (p->first_level < 0 || p->level_count < 1) return 0;
    if ((size_t)p->first_level + p->level_count > table->level_count) return 0;
    if (!p->bits) return values == p->level_count;
    if (p->bits < 0 || p->bits > TRF_MAX_CELL_BITS || p->first_line < 0) return 0;
    if (p->segment_bits < 0 || p->segment_bits > 16 || p->segments < 1 || p->segments >> 16) return 0;
    const size_t bits = trf_pattern_cells(p) * p->bits;
    return bits <= UINT32_MAX &&
           (size_t)p->first_line * TRF_LINE_BYTES + bits / 8 + 4 <= table->cell_bytes;
}

trf_status trf_compact_prepare(trf_compact *table, const trf_layout *layout) {
    if (table->pattern_count > TRF_MAX_PATTERNS) return TRF_INVALID;
    for (int32_t number = 0; number < (int32_t)table->pattern_count; number++) {
        if (!is_sound(table, layout, number)) return TRF_INVALID;
        const trf_pattern *p = table->patterns + number;
        uint32_t stride = 1;
        for (int slot = p->slots - 1; slot >= 0; slot--) {
            table->multipliers[number][slot] =
                p->bits ? trf_multipliers_of(p, slot) : (trf_multipliers){stride, 0};
            stride *= (uint32_t)(p->is_word[slot] ? layout->words : layout->classes);
        }
        table->segments[number] = (uint32_t)p->segments;
        table->segment_sizes[number] = p->bits ? 1u << p->segment_bits : 0;
    }
    return TRF_OK;
}
