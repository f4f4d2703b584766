#include "trf/potentials/potential.h"

void TRF_SIMD(trf_potential_read)(const trf_potential *potential, const trf_layout *layout,
                                  const int32_t *windows, size_t count, int size, float *rooms) {
    trf_history history = {0};
    for (size_t i = 0; i < count; i++) {
        const int32_t *at = trf_window_end(layout, windows, i);
        trf_history_move(&history, potential, layout, at, trf_depth(layout, at))->read(&history);
        memcpy(rooms + i * size, history.room, size * sizeof *rooms);
    }
}
