/* A factor graph over discrete variables: ln p(x) = Σ_f table_f[x on f's scope] − ln Z.
 *
 * The graph holds the structure only. Kernels take the logarithms of all tables as one array of
 * "cells", each table in row-major order, with −∞ for what is impossible. A "row" gives every
 * variable a state or, where a kernel allows it, TRF_UNOBSERVED.
 */
#ifndef TRF_GRAPH_H
#define TRF_GRAPH_H

#include <stddef.h>
#include <stdint.h>

#include "core/status.h"

#define TRF_UNOBSERVED (-1)

typedef struct {
    int32_t factor;
    int32_t stride; /* How far the factor's cell moves when the variable's state grows by one. */
} trf_graph_link;

typedef struct {
    /* Set by the caller, who keeps the arrays alive. */
    size_t variables, factors;
    const int32_t *states;        /* [variables] */
    const int64_t *scope_offsets; /* [factors + 1] */
    const int32_t *scopes;        /* [scope_offsets[factors]] */

    /* Set by trf_graph_index. */
    int32_t *strides;       /* Beside `scopes`. */
    int64_t *table_offsets; /* [factors + 1] into the cells. */
    int64_t *state_offsets; /* [variables + 1] into an array of every variable's states. */
    int64_t *link_offsets;  /* [variables + 1] into `links`. */
    trf_graph_link *links;  /* Each variable's factors. */
    size_t most_states;
} trf_graph;

/* Check the caller's part, whose `scopes` has `scope_items` items, and fill in the rest.
 * Call trf_graph_free whatever the result. */
trf_status trf_graph_index(trf_graph *graph, size_t scope_items);

void trf_graph_free(trf_graph *graph);

/* The cell that a row selects in a factor's table, unobserved variables being in state 0. */
static inline int32_t trf_graph_cell(const trf_graph *graph, size_t factor, const int32_t *row) {
    int64_t cell = graph->table_offsets[factor];
    for (int64_t k = graph->scope_offsets[factor]; k < graph->scope_offsets[factor + 1]; k++) {
        int32_t state = row[graph->scopes[k]];
        cell += state > 0 ? state * graph->strides[k] : 0;
    }
    return (int32_t)cell;
}

/* Add each complete row's weight to the cells that it selects. */
void trf_graph_count(const trf_graph *graph, const int32_t *rows, const double *weights,
                     size_t count, double *counts);

/* Each complete row's ln p + ln Z. */
void trf_graph_score(const trf_graph *graph, const double *tables, const int32_t *rows,
                     size_t count, double *scores);

#endif
