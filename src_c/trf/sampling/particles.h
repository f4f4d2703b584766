/* Sequential Monte Carlo: particles that grow from left to right, and estimate every Z_l. */
#ifndef TRF_PARTICLES_H
#define TRF_PARTICLES_H

#include "core/rng.h"
#include "core/simd.h"
#include "trf/field.h"

typedef struct {
    int32_t count, longest;
    /* The target is the field's weight to this power. Above 1 it is a search for heavy sentences. */
    float power;
    float tempering;     /* Above 1, particles crowd sooner to where the field outweighs q. */
    /* [count][given] first words, for a search that must not wait for q to think of them. They
     * count as if q had drawn them, or else with their own weight alone. */
    const int32_t *first_words;
    int32_t given, as_if_drawn;
    /* Called at each length with the particles' words, to give the log of a further factor of each
     * one's weight as a sentence. A result other than 0 ends the run. */
    int (*reweigh)(void *context, const int32_t *words, size_t stride, int32_t length,
                   double *log_factors);
    void *context;
    /* [features], or NULL: weights by which particles grow and are resampled, in place of λ. */
    float *look_ahead;
    trf_rng rng;
    double *log_z;    /* Out: [longest + 1] */
    int32_t *picks;   /* Out: [longest + 1][longest], a draw from the sentences of each length. */
    int32_t *windows; /* Out, or NULL: [longest][count][reach + 1], every step that was taken. */
    float *log_norms; /* Out, with the windows: [longest][count][2], as from trf_local_norms. */
} trf_particles;

TRF_SIMD_DECLARE(trf_status, trf_particles_run, const trf_field *field, trf_particles *particles);

#endif
