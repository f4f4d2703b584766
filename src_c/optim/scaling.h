/* One step of iterative scaling. GIS is the case of one term for each feature, all of one total. */
#ifndef TRF_OPTIM_SCALING_H
#define TRF_OPTIM_SCALING_H

#include <stddef.h>
#include <stdint.h>

#include "core/status.h"

typedef struct {
    size_t size;
    size_t penalized; /* The weights from here on have no penalty. */
    double l2;
    const double *observed; /* [size] */
    const int64_t *offsets; /* [size + 1] Each feature's terms; NULL for GIS. */
    const double *totals;   /* [terms], or [1] for GIS. */
    const double *expected; /* [terms] */
    const double *weights;  /* [size] */
    double *next;           /* [size] */
} trf_scaling;

/* The objective's side at `weights`, taken while they are in the cache. */
typedef struct {
    double penalty, squared_gradient, squared_weights, active;
} trf_scaling_sums;

trf_status trf_optim_scale(const trf_scaling *scaling, int threads, trf_scaling_sums *sums);

#endif
