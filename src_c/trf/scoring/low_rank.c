#include "trf/scoring/low_rank.h"

#include <math.h>

#include "core/memory.h"

/* `matrix` is [rank + 1][columns], with the biases last. */
static void round_columns(const float *matrix, int rank, int columns, trf_strip *strips) {
    for (int column = 0; column < columns; column++) {
        trf_strip *strip = strips + column / TRF_STRIP;
        const int own = column % TRF_STRIP;
        double square = 1e-30;
        for (int i = 0; i < rank; i++) square += pow(matrix[i * columns + column], 2);
        const double scale = sqrt(square) / TRF_FIXED_LENGTH;
        strip->scales[own] = (float)scale, strip->biases[own] = matrix[rank * columns + column];
        for (int i = 0; i < rank; i++) {
            const int16_t weight = (int16_t)lrint(matrix[i * columns + column] / scale);
            strip->pairs[i / 2][own][i % 2] = weight;
            if (weight && i / 2 >= strip->pair_count) strip->pair_count = i / 2 + 1;
        }
    }
}

trf_strip *trf_low_rank_round(trf_potential *potential) {
    const int rank = potential->sizes[RANK], units = potential->sizes[UNITS];
    trf_strip *strips = trf_memory_zeros((units + rank) / TRF_STRIP + 1, sizeof *strips);
    if (!strips) return NULL;
    round_columns(potential->arrays[HIDDEN], rank, units, strips);
    round_columns(potential->arrays[WHITENING], rank, rank, strips + units / TRF_STRIP);
    potential->arrays[STRIPS] = (float *)strips;
    return strips;
}
