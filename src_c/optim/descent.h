/* The vector work of gradient methods, fused into a few passes over memory.
 *
 * The objective is loss(w) + l1 |w|_1 + l2 |w|^2. The caller evaluates the loss; the passes add
 * the penalty. Points and gradients are doubles. Whatever only steers the search is held in floats,
 * which halves the traffic and cannot move the optimum. Sums are doubles, added in a fixed order.
 */
#ifndef TRF_OPTIM_DESCENT_H
#define TRF_OPTIM_DESCENT_H

#include <stddef.h>
#include <stdint.h>

#include "core/simd.h"
#include "core/status.h"

enum { TRF_MAX_PAIRS = 100, TRF_PASS_SUMS = 6 + 2 * TRF_MAX_PAIRS };

typedef struct {
    size_t size;
    size_t penalized; /* The weights from here on have no penalty. */
    double l1, l2;
    const double *weights, *gradient; /* [size] The accepted point w, and the loss's gradient. */
    double *trial;                    /* [size] The point being tried. */
    const double *trial_gradient;     /* [size] */
    float *ascent;                    /* [size] g, the objective's smallest subgradient at w. */
    float *direction;                 /* [size] d */
    const float *curvature;           /* [size] or NULL. D = 1 / (curvature + 2 l2), or 1. */
    float *steps, *changes;           /* [slot][size] Past moves s, and the gradient's changes y. */
    int pairs;
    const int32_t *slots;  /* [pairs] The slots in use, oldest first. */
    const double *factors; /* [pairs] c */
    double scale;          /* t */
} trf_descent;

/* Each pass, and the sums that it gives. */
typedef enum {
    /* trial = w + t d, stopped at zero under l1. Gives the penalty there, and g.(trial - w). */
    TRF_PASS_MOVE,
    /* Gives the objective's derivative along the path at the trial. */
    TRF_PASS_SLOPE,
    /* Takes g at the trial, and puts the move's s and y into the last slot.
     * Gives g.g, g.Dg, y.Dy, g.y, trial.trial, the count of weights that are not zero,
     * then s_i.g and s_i.y for each pair. */
    TRF_PASS_ACCEPT,
    /* d = -t D (g - sum c_i y_i). Gives y_i.d for each pair. */
    TRF_PASS_FIRST_LOOP,
    /* d += sum c_i s_i; under l1, held weights may only move downhill. Gives g.d. */
    TRF_PASS_SECOND_LOOP,
} trf_pass;

/* `sums` holds TRF_PASS_SUMS. */
trf_status trf_optim_pass(const trf_descent *descent, trf_pass pass, trf_simd level, int threads,
                          double *sums);

/* One thread's part, added to `sums`. */
TRF_SIMD_DECLARE(void, trf_optim_pass_range, const trf_descent *descent, trf_pass pass,
                 size_t begin, size_t end, double *sums);

#endif
