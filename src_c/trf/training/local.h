/* Fitting the softmax q by conditional likelihood, and self-normalising it for a compact model. */
#ifndef TRF_LOCAL_H
#define TRF_LOCAL_H

#include "core/rng.h"
#include "core/simd.h"
#include "trf/field.h"

typedef struct {
    float rate;             /* AdaGrad's, for the features; 0 leaves them as they are. */
    const float *decays;    /* [contexts + groups], the L2 penalty on a row at each step. */
    float *squares;         /* [features], AdaGrad's sums. */
    trf_descent descents[TRF_MAX_POTENTIALS];
    uint64_t seed, done;    /* `done` counts the positions that were fitted before. */
    double loss;            /* Out: minus the log-likelihood. */
} trf_fitting;

/* One pass over stream[1 .. count]. The result does not depend on the number of threads. */
TRF_SIMD_DECLARE(trf_status, trf_local_fit, const trf_field *field, trf_fitting *fitting,
                 const int32_t *stream, size_t count, int threads);

/* For each window, ln z(h) and ln z(h, c) into log_norms[count][2], and ln q(w | h) into log_q. */
TRF_SIMD_DECLARE(trf_status, trf_local_norms, const trf_field *field, const int32_t *windows,
                 size_t count, float *log_norms, float *log_q);

typedef struct {
    float *variances;  /* [contexts + groups], how unsure each is; 0 for one that stays. */
    float noise;       /* The variance of what the biases cannot explain. */
    float least_variance;
    float potential_rate;
    double squares[2]; /* Out: each level's squared residuals, before learning from them. */
} trf_regression;

/* Move the weights of contexts and groups so that s(w | h) comes near ln q(w | h) at each
 * window, given its log_norms. q does not change. With no proposal, only the contexts' move. */
TRF_SIMD_DECLARE(void, trf_local_regress, const trf_field *field, trf_regression *regression,
                 const int32_t *windows, const float *log_norms, size_t count);

/* Give some contexts of `size` words in a row, and their groups, the biases that leave no
 * residual where no longer context is known. Threads may share out the contexts of one size. */
TRF_SIMD_DECLARE(trf_status, trf_local_solve, const trf_field *field, const int32_t *contexts,
                 const int32_t *histories, int size, size_t count);

#endif
