/* A restricted Boltzmann machine over units of 0 and 1: ln p(v, h) = b·v + c·h + vᵀWh − ln Z. */
#ifndef TRF_RBM_H
#define TRF_RBM_H

#include "core/rng.h"
#include "core/simd.h"
#include "core/status.h"

/* One layer as the other sees it. The two directions share W, with their strides exchanged. */
typedef struct {
    size_t inputs, outputs;
    size_t input_stride, output_stride;
    const float *weights;
    const float *bias; /* [outputs] */
} trf_rbm_layer;

/* p(h = 1 | v), [count, outputs], for each row of [count, inputs]. `up` has W row-major. */
TRF_SIMD_DECLARE(trf_status, trf_rbm_activate, const trf_rbm_layer *up, const float *rows,
                 size_t count, float *probabilities);

/* Σ_j ln(1 + exp(output j's input)) for each row: what summing the outputs out adds to ln p. */
TRF_SIMD_DECLARE(trf_status, trf_rbm_sum_out, const trf_rbm_layer *layer, const float *rows,
                 size_t count, double *sums);

/* A path from independent visible units with biases `base`, at β = 0, to the machine, at β = 1. */
typedef struct {
    const float *base;   /* [visible] */
    const double *betas; /* [sweeps + 1] */
    double *log_weights; /* [count], added to. */
} trf_rbm_path;

/* Block Gibbs sweeps of `count` chains, each with its own stream: draw the visible units, then the
 * hidden. `hidden` holds p(h = 1 | v) before and after, and `visible` gets the last draw.
 * Unless `path` is NULL, the chains anneal along it and gather their importance weights. */
TRF_SIMD_DECLARE(trf_status, trf_rbm_sweep, const trf_rbm_layer *up, const trf_rbm_layer *down,
                 const trf_rbm_path *path, size_t sweeps, float *visible, float *hidden,
                 trf_rng *rngs, size_t count);

/* W = keep × W + visibleᵀ hidden, for row-major W and `count` rows of each layer. */
TRF_SIMD_DECLARE(trf_status, trf_rbm_update, float *weights, size_t visible_units,
                 size_t hidden_units, float keep, const float *visible, const float *hidden,
                 size_t count);

#endif
