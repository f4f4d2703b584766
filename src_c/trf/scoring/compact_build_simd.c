/* Building solves one XOR equation for each feature. A cell that only one equation uses can settle
 * it last, so such equations are peeled off until none is left, and then solved in reverse.
 */
#include "core/memory.h"
#include "trf/scoring/compact_hash.h"

typedef struct {
    uint32_t cells[3], value;
} equation;

typedef struct {
    uint32_t uses, equations; /* The XOR of their numbers, which is the number if there is one. */
} cell_uses;

static void list_equations(const trf_pattern *pattern, const int32_t *symbols, const uint8_t *codes,
                           size_t count, equation *equations, cell_uses *uses) {
    for (size_t first = 0; first < count; first += TRF_LANES) {
        const size_t lanes = count - first < TRF_LANES ? count - first : TRF_LANES;
        uvec x = {0}, y = {0}, column = {0};
        for (int slot = 0; slot < pattern->slots; slot++) {
            for (size_t i = 0; i < lanes; i++) column[i] = symbols[(first + i) * pattern->slots + slot] + 1;
            const trf_multipliers by = trf_multipliers_of(pattern, slot);
            x += column * by.x, y += column * by.y;
        }
        const place at = place_in(pattern, x, y);
        for (size_t i = 0; i < lanes; i++) {
            equations[first + i].value = (at.mask[i] ^ codes[first + i]) & ((1u << pattern->bits) - 1);
            for (int k = 0; k < 3; k++) {
                cell_uses *cell = uses + (equations[first + i].cells[k] = at.cells[k][i]);
                cell->uses++;
                cell->equations ^= (uint32_t)(first + i);
            }
        }
    }
}

/* List the cells in the order of peeling, each of which keeps its equation's number. */
static size_t peel(const equation *equations, cell_uses *uses, size_t cell_count, uint32_t *order) {
    size_t waiting = 0, peeled = 0;
    for (size_t cell = 0; cell < cell_count; cell++)
        if (uses[cell].uses == 1) order[waiting++] = (uint32_t)cell;
    for (size_t next = 0; next < waiting; next++) {
        const uint32_t cell = order[next], number = uses[cell].equations;
        if (!uses[cell].uses) continue;
        order[peeled++] = cell;
        for (int k = 0; k < 3; k++) {
            const uint32_t other = equations[number].cells[k];
            if (other != cell) uses[other].equations ^= number;
            if (--uses[other].uses == 1) order[waiting++] = other;
        }
    }
    return peeled;
}

static void solve(const equation *each, uint32_t cell, size_t bits, uint8_t *cells) {
    uint32_t value = each->value, bytes;
    for (int k = 0; k < 3; k++) {
        memcpy(&bytes, cells + each->cells[k] * bits / 8, 4);
        value ^= bytes >> each->cells[k] * bits % 8;
    }
    memcpy(&bytes, cells + cell * bits / 8, 4);
    bytes |= (value & ((1u << bits) - 1)) << cell * bits % 8;
    memcpy(cells + cell * bits / 8, &bytes, 4);
}

trf_status TRF_SIMD(trf_compact_build)(const trf_pattern *pattern, const int32_t *symbols,
                                       const uint8_t *codes, size_t count, uint8_t *cells) {
    const size_t cell_count = trf_pattern_cells(pattern);
    equation *equations = trf_memory_zeros(count, sizeof *equations);
    cell_uses *uses = trf_memory_zeros(cell_count, sizeof *uses);
    uint32_t *order = trf_memory_zeros(cell_count, sizeof *order);
    trf_status status = equations && uses && order ? TRF_OK : TRF_NO_MEMORY;
    if (status == TRF_OK) {
        list_equations(pattern, symbols, codes, count, equations, uses);
        if (peel(equations, uses, cell_count, order) < count) status = TRF_INVALID;
    }
    for (size_t i = count; status == TRF_OK && i--;)
        solve(equations + uses[order[i]].equations, order[i], pattern->bits, cells);
    free(equations);
    free(uses);
    free(order);
    return status;
}
