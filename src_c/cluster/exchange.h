/* Exchange clustering (Kneser and Ney, 1993): move one word at a time to the class that most
 * raises the likelihood of a class bigram model. With f(x) = x ln x, that likelihood is
 *
 *     sum over a, b of f(N(a, b))  -  2 * sum over a of f(N(a))  +  a constant.
 *
 * Proposing only reads the counts, so threads share it. Moving checks each proposal again, in
 * double precision and against the counts as they are by then.
 */
#ifndef TRF_CLUSTER_EXCHANGE_H
#define TRF_CLUSTER_EXCHANGE_H

#include <stddef.h>
#include <stdint.h>

#include "core/simd.h"
#include "core/status.h"

enum { TRF_AFTER, TRF_BEFORE, TRF_SIDES };

/* Each word's neighbours on one side, itself left out. */
typedef struct {
    const int64_t *offsets; /* [words + 1] */
    const int32_t *words, *counts;
} trf_cluster_neighbours;

/* The sentence boundary is one more word, alone in one more class. */
typedef struct {
    size_t classes, stride; /* The stride is above `classes`, and padded for vectors. */
    trf_cluster_neighbours neighbours[TRF_SIDES];
    const int32_t *counts;  /* [words] */
    const int32_t *repeats; /* [words] How often each word follows itself. */
    int32_t *class_of;      /* [words + 1] */
    int32_t *totals;        /* [stride] N(a) */
    /* [stride, stride] pairs[side][b][a] counts class b on that side of class a. */
    int32_t *pairs[TRF_SIDES];
} trf_cluster;

/* One word's neighbours, summed by class. */
typedef struct {
    int32_t *counts[TRF_SIDES];  /* [stride] */
    int32_t *present[TRF_SIDES]; /* [sizes[side]] The classes whose count is not 0. */
    size_t sizes[TRF_SIDES];
} trf_cluster_profile;

/* Sets gains[a], for every class a, to about what the likelihood gains when `word`, taken out of
 * its class, joins a. It overlooks that the word's pairs within a all land on one count. */
TRF_SIMD_DECLARE(void, trf_cluster_gains, const trf_cluster *self, int32_t word,
                 const trf_cluster_profile *profile, float *gains);

/* For each of `words`, a class drawn in proportion to exp(gain / temperature), and the loss of
 * likelihood that this draw is prepared to accept. */
trf_status trf_cluster_propose(const trf_cluster *self, trf_simd level, const int32_t *words,
                               size_t count, double temperature, uint64_t seed, int32_t *targets,
                               float *allowances, int threads);

/* Make the proposed moves that are still within their allowance, and empty no class. */
trf_status trf_cluster_move(trf_cluster *self, const int32_t *words, size_t count,
                            const int32_t *targets, const float *allowances, size_t *moved);

#endif
