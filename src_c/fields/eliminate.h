/* Exact inference by variable elimination. Rows are evidence, and may hold TRF_UNOBSERVED.
 *
 * Both functions return TRF_TOO_LARGE, before making a table for the row, if one would pass
 * `max_cells` or if the messages kept for a second pass would pass `max_kept` cells in all.
 */
#ifndef TRF_ELIMINATE_H
#define TRF_ELIMINATE_H

#include "core/rng.h"
#include "fields/graph.h"

typedef struct {
    size_t max_cells, max_kept;
} trf_eliminate_limits;

/* Each row's ln Z, summed over its unobserved variables; −∞ if the row is impossible.
 * Unless `counts` is NULL, add weight × p(cell | row) to it for each possible row.
 * Neighbouring rows that observe the same variables share one plan. */
trf_status trf_eliminate_sum(const trf_graph *graph, const double *tables,
                             trf_eliminate_limits limits, const int32_t *rows, size_t count,
                             double *log_z, const double *weights, double *counts);

/* Complete one row `count` times by exact draws or, if `rng` is NULL, by its most probable states.
 * `possible` says whether there is any completion; if not, `completed` is left as it was. */
trf_status trf_eliminate_complete(const trf_graph *graph, const double *tables,
                                  trf_eliminate_limits limits, const int32_t *row, trf_rng *rng,
                                  size_t count, int32_t *completed, int *possible);

#endif
