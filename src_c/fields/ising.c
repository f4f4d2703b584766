#include "fields/ising.h"

void trf_ising_colour(size_t spins, const int32_t *offsets, const int32_t *neighbours,
                      int32_t *scratch, int32_t *colours) {
    for (int32_t i = 0; (size_t)i < spins; i++) {
        /* A colour is taken if it bears this spin's mark, so marks need no clearing. */
        for (int32_t k = offsets[i]; k < offsets[i + 1]; k++)
            if (neighbours[k] < i) scratch[colours[neighbours[k]]] = i + 1;
        colours[i] = 0;
        while (scratch[colours[i]] == i + 1) colours[i]++;
    }
}
