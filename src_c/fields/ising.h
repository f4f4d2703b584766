/* Gibbs sweeps over spins of ±1, with ln p(s) = Σ_{i<j} J_ij s_i s_j + Σ_i h_i s_i − ln Z. */
#ifndef TRF_ISING_H
#define TRF_ISING_H

#include "core/rng.h"
#include "core/simd.h"

typedef struct {
    size_t spins, colours;
    const int32_t *offsets;        /* [spins + 1] into the next two. */
    const int32_t *neighbours;     /* Each edge is listed from both ends. */
    const float *couplings;        /* J */
    const float *fields;           /* [spins] h */
    const int32_t *order;          /* The spins that may move, by colour. */
    const int32_t *colour_offsets; /* [colours + 1] into `order`. */
} trf_ising;

/* Colour the spins greedily, from 0, so that neighbours differ. `scratch` has `spins` zeros. */
void trf_ising_colour(size_t spins, const int32_t *offsets, const int32_t *neighbours,
                      int32_t *scratch, int32_t *colours);

/* Sweep `count` chains, [count, spins], each with its own stream. */
TRF_SIMD_DECLARE(void, trf_ising_sweep, const trf_ising *model, size_t sweeps, float *chains,
                 trf_rng *rngs, size_t count);

#endif
