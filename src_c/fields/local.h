/* Methods that visit one variable at a time, and so work on a graph of any width. */
#ifndef TRF_LOCAL_H
#define TRF_LOCAL_H

#include "core/rng.h"
#include "fields/graph.h"

/* Gibbs sweeps of `count` chains, which are complete rows with one stream each. A chain moves the
 * variables that its row of `evidence` leaves unobserved.
 *
 * Sweep t, from 1, is under p^betas[t]. Unless `log_weights` is NULL, annealed importance
 * sampling's (betas[t] − betas[t − 1]) × score is added to it first, and tables must be finite. */
trf_status trf_local_gibbs(const trf_graph *graph, const double *tables, const double *betas,
                           size_t sweeps, int32_t *chains, const int32_t *evidence, trf_rng *rngs,
                           size_t count, double *log_weights);

/* Each complete row's Σ_v ln p(x_v | the rest). Unless `gradient` is NULL, add to it the weighted
 * sum of their derivatives by the cells. */
trf_status trf_local_pseudo_likelihood(const trf_graph *graph, const double *tables,
                                       const int32_t *rows, size_t count, double *scores,
                                       const double *weights, double *gradient);

/* One sweep of mean field over the row's unobserved variables. `beliefs` holds every variable's
 * distribution, end to end. `bound` is the energy functional after the sweep. */
trf_status trf_local_mean_field(const trf_graph *graph, const double *tables, const int32_t *row,
                                double *beliefs, double *bound);

#endif
