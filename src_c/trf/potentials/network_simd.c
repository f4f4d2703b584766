#include "core/vec.h"
#include "trf/potentials/sentence.h"

void TRF_SIMD(trf_network_sum)(const int32_t *words, const int64_t *offsets, size_t count,
                               const int32_t *rows, const float *inputs, int units, float *sums) {
    for (size_t i = 0; i < count; i++, sums += units)
        for (int64_t at = offsets[i]; at < offsets[i + 1]; at++)
            trf_add_scaled(sums, inputs + (size_t)rows[words[at]] * units, 1, units);
}
