/* The order of variable elimination, found before any table is made. */
#ifndef TRF_PLAN_H
#define TRF_PLAN_H

#include "fields/graph.h"

/* A table has at most 2^30 cells and an axis at least two states. */
#define TRF_PLAN_MAX_CELLS (1 << 30)
#define TRF_PLAN_MAX_AXES 30

/* Step t joins all that mentions one variable into a table over a clique, and sums the variable
 * out. That leaves a message over the rest of the clique. A zeroed struct is an empty plan. */
typedef struct {
    size_t steps;
    int32_t *step_of; /* [variables], or −1 for one that is observed. */
    size_t *offsets;  /* [steps + 1] into `cliques`. */
    int32_t *cliques; /* The variable that a step eliminates is the last of its clique. */
    size_t clique_capacity;
    size_t largest_table, table_cells, message_cells;
} trf_plan;

/* Plan for the row's unobserved variables, each of which has two states or more.
 * TRF_TOO_LARGE if every order tried needs a table of more than `max_cells`. */
trf_status trf_plan_make(trf_plan *plan, const trf_graph *graph, const int32_t *row,
                         size_t max_cells);

/* Leaves an empty plan. */
void trf_plan_free(trf_plan *plan);

#endif
