/* The sizes and arrays of a low-rank potential. See low_rank_simd.c. */
#ifndef TRF_LOW_RANK_H
#define TRF_LOW_RANK_H

#include "trf/potentials/potential.h"

enum { MAX_RANK = 256 };
enum { RANK, UNITS }; /* The sizes: multiples of TRF_PAD, up to MAX_RANK. */
enum {
    INPUTS,    /* [words + classes][rank] */
    OUTPUTS,   /* [words + classes][rank] */
    GATES,     /* [reach][rank] */
    SLOPES,    /* [words + classes][rank] */
    HIDDEN,    /* [rank + 1][units], the last row a bias. */
    HEADS,     /* [classes + 1][units], the last row for every class. */
    WHITENING, /* [rank + 1][rank] */
    RADIUS,    /* [1] */
};

/* The kind's `add_scores`, in scoring/low_rank_simd.c. */
void TRF_SIMD(trf_low_rank_add_scores)(const trf_potential *potential, const trf_layout *layout,
                                       const int32_t *words, const int32_t *classes,
                                       const int32_t *depths, int count, float *scores);

#endif
