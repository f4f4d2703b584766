/* Gibbs sampling and pseudo-likelihood both rest on one variable's conditional,
 *
 *     p(x_v = s | the rest) ∝ exp Σ_{f ∋ v} table_f[cell_f + (s − x_v) stride_{f,v}],
 *
 * where cell_f is the cell that the row selects. It is kept up to date, so no scope is read again.
 */
#include <stdlib.h>

#include "fields/local.h"
#include "fields/softmax.h"

typedef struct {
    const trf_graph *graph;
    const double *tables;
    int32_t *cells; /* [factors] */
    double *scores; /* [most_states] */
} cursor;

static trf_status start(cursor *c, const trf_graph *graph, const double *tables) {
    *c = (cursor){graph, tables, calloc(graph->factors + 1, sizeof *c->cells),
                  calloc(graph->most_states, sizeof *c->scores)};
    return c->cells && c->scores ? TRF_OK : TRF_NO_MEMORY;
}

static void finish(cursor *c) {
    free(c->cells);
    free(c->scores);
}

static void move_to(cursor *c, const int32_t *row) {
    for (size_t f = 0; f < c->graph->factors; f++) c->cells[f] = trf_graph_cell(c->graph, f, row);
}

static inline void score_states(cursor *c, size_t v, int32_t present, double beta) {
    const trf_graph *graph = c->graph;
    for (int32_t s = 0; s < graph->states[v]; s++) {
        double sum = 0;
        for (int64_t k = graph->link_offsets[v]; k < graph->link_offsets[v + 1]; k++)
            sum += c->tables[c->cells[graph->links[k].factor] +
                             (s - present) * graph->links[k].stride];
        c->scores[s] = beta * sum;
    }
}

static void sweep(cursor *c, double beta, int32_t *row, const int32_t *evidence, trf_rng *rng) {
    const trf_graph *graph = c->graph;
    for (size_t v = 0; v < graph->variables; v++) {
        if (evidence[v] != TRF_UNOBSERVED) continue;
        score_states(c, v, row[v], beta);
        int32_t change = (int32_t)trf_softmax_draw(c->scores, (size_t)graph->states[v], rng) - row[v];
        row[v] += change;
        for (int64_t k = graph->link_offsets[v]; k < graph->link_offsets[v + 1]; k++)
            c->cells[graph->links[k].factor] += change * graph->links[k].stride;
    }
}

static double score_row(const cursor *c) {
    double sum = 0;
    for (size_t f = 0; f < c->graph->factors; f++) sum += c->tables[c->cells[f]];
    return sum;
}

trf_status trf_local_gibbs(const trf_graph *graph, const double *tables, const double *betas,
                           size_t sweeps, int32_t *chains, const int32_t *evidence, trf_rng *rngs,
                           size_t count, double *log_weights) {
    cursor c;
    trf_status status = start(&c, graph, tables);
    for (size_t r = 0; r < count && !status; r++) {
        int32_t *row = chains + r * graph->variables;
        trf_rng rng = rngs[r];
        move_to(&c, row);
        for (size_t t = 1; t <= sweeps; t++) {
            if (log_weights) log_weights[r] += (betas[t] - betas[t - 1]) * score_row(&c);
            sweep(&c, betas[t], row, evidence + r * graph->variables, &rng);
        }
        rngs[r] = rng;
    }
    finish(&c);
    return status;
}

/* With the conditional in `scores`: the state seen gains, and each state loses its probability. */
static void add_gradient(const cursor *c, size_t v, int32_t present, double weight,
                         double *gradient) {
    const trf_graph *graph = c->graph;
    for (int32_t s = 0; s < graph->states[v]; s++) {
        double slope = weight * ((s == present) - c->scores[s]);
        for (int64_t k = graph->link_offsets[v]; k < graph->link_offsets[v + 1]; k++)
            gradient[c->cells[graph->links[k].factor] + (s - present) * graph->links[k].stride] +=
                slope;
    }
}

trf_status trf_local_pseudo_likelihood(const trf_graph *graph, const double *tables,
                                       const int32_t *rows, size_t count, double *scores,
                                       const double *weights, double *gradient) {
    cursor c;
    trf_status status = start(&c, graph, tables);
    for (size_t r = 0; r < count && !status; r++) {
        const int32_t *row = rows + r * graph->variables;
        move_to(&c, row);
        scores[r] = 0;
        for (size_t v = 0; v < graph->variables; v++) {
            score_states(&c, v, row[v], 1);
            double seen = c.scores[row[v]], all = trf_softmax(c.scores, (size_t)graph->states[v]);
            scores[r] += seen == -INFINITY ? seen : seen - all;
            if (gradient) add_gradient(&c, v, row[v], weights[r], gradient);
        }
    }
    finish(&c);
    return status;
}
