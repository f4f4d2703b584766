/* Mean field fits independent beliefs q(x) = Π_v q_v(x_v) by raising the energy functional
 *
 *     F[q] = Σ_f E_q[table_f] + Σ_v H(q_v) = ln Z − KL(q ‖ p).
 *
 * With the others held, q_v(s) ∝ exp Σ_{f ∋ v} E_q[table_f | x_v = s] is the best belief, so F
 * never falls. An impossible cell that q gives no mass must add 0, not 0 × −∞.
 */
#include <stdlib.h>

#include "fields/local.h"
#include "fields/softmax.h"

/* E_q of the part of a table that starts at `cells` and spans items k to end of the scopes.
 * The variable `held` is left at the state that `cells` points to. */
static double expect(const trf_graph *graph, const double *beliefs, const double *cells, int64_t k,
                     int64_t end, int32_t held) {
    while (k < end && (graph->scopes[k] == held || graph->states[graph->scopes[k]] == 1)) k++;
    if (k == end) return *cells;
    const double *belief = beliefs + graph->state_offsets[graph->scopes[k]];
    double sum = 0;
    for (int32_t s = 0; s < graph->states[graph->scopes[k]]; s++)
        if (belief[s] > 0)
            sum += belief[s] * expect(graph, beliefs, cells + s * graph->strides[k], k + 1, end, held);
    return sum;
}

static double expect_factor(const trf_graph *graph, const double *tables, const double *beliefs,
                            int32_t factor, int32_t held, int32_t shift) {
    return expect(graph, beliefs, tables + graph->table_offsets[factor] + shift,
                  graph->scope_offsets[factor], graph->scope_offsets[factor + 1], held);
}

static double energy_functional(const trf_graph *graph, const double *tables,
                                const double *beliefs) {
    double sum = 0;
    for (size_t f = 0; f < graph->factors; f++)
        sum += expect_factor(graph, tables, beliefs, (int32_t)f, -1, 0);
    for (int64_t i = 0; i < graph->state_offsets[graph->variables]; i++)
        if (beliefs[i] > 0) sum -= beliefs[i] * log(beliefs[i]);
    return sum;
}

trf_status trf_local_mean_field(const trf_graph *graph, const double *tables, const int32_t *row,
                                double *beliefs, double *bound) {
    double *scores = calloc(graph->most_states, sizeof *scores);
    if (!scores) return TRF_NO_MEMORY;
    for (size_t v = 0; v < graph->variables; v++) {
        if (row[v] != TRF_UNOBSERVED) continue;
        size_t states = (size_t)graph->states[v];
        memset(scores, 0, states * sizeof *scores);
        for (int64_t k = graph->link_offsets[v]; k < graph->link_offsets[v + 1]; k++)
            for (size_t s = 0; s < states; s++)
                scores[s] += expect_factor(graph, tables, beliefs, graph->links[k].factor,
                                           (int32_t)v, (int32_t)s * graph->links[k].stride);
        if (trf_softmax(scores, states) > -INFINITY)
            memcpy(beliefs + graph->state_offsets[v], scores, states * sizeof *scores);
    }
    free(scores);
    *bound = energy_functional(graph, tables, beliefs);
    return TRF_OK;
}
