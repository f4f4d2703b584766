#include "fields/graph.h"

#include <stdlib.h>

static trf_status index_states(trf_graph *graph) {
    for (size_t v = 0; v < graph->variables; v++) {
        if (graph->states[v] < 1) return TRF_INVALID;
        size_t states = (size_t)graph->states[v];
        graph->state_offsets[v + 1] = graph->state_offsets[v] + (int64_t)states;
        if (states > graph->most_states) graph->most_states = states;
    }
    return TRF_OK;
}

static trf_status index_tables(trf_graph *graph, int64_t scope_items) {
    const int64_t *offsets = graph->scope_offsets;
    if (offsets[0] != 0 || offsets[graph->factors] != scope_items) return TRF_INVALID;
    for (size_t f = 0; f < graph->factors; f++) {
        if (offsets[f + 1] < offsets[f] || offsets[f + 1] > scope_items) return TRF_INVALID;
        int64_t size = 1;
        for (int64_t k = offsets[f + 1] - 1; k >= offsets[f]; k--) {
            if ((size_t)graph->scopes[k] >= graph->variables) return TRF_INVALID;
            graph->strides[k] = (int32_t)size;
            size *= graph->states[graph->scopes[k]];
            if (size > INT32_MAX) return TRF_TOO_LARGE;
        }
        graph->table_offsets[f + 1] = graph->table_offsets[f] + size;
    }
    return graph->table_offsets[graph->factors] > INT32_MAX ? TRF_TOO_LARGE : TRF_OK;
}

/* A counting sort of the scopes by variable. Filling each list from its end leaves the offsets at
 * the starts. */
static trf_status index_links(trf_graph *graph, size_t scope_items) {
    int64_t *offsets = graph->link_offsets;
    for (size_t k = 0; k < scope_items; k++) offsets[graph->scopes[k]]++;
    for (size_t v = 0; v < graph->variables; v++) offsets[v + 1] += offsets[v];
    for (size_t f = graph->factors; f-- > 0;)
        for (int64_t k = graph->scope_offsets[f]; k < graph->scope_offsets[f + 1]; k++)
            graph->links[--offsets[graph->scopes[k]]] =
                (trf_graph_link){(int32_t)f, graph->strides[k]};

    for (size_t v = 0; v < graph->variables; v++)
        for (int64_t k = offsets[v] + 1; k < offsets[v + 1]; k++)
            if (graph->links[k].factor == graph->links[k - 1].factor) return TRF_INVALID;
    return TRF_OK;
}

trf_status trf_graph_index(trf_graph *graph, size_t scope_items) {
    if (graph->variables > INT32_MAX) return TRF_TOO_LARGE;
    graph->strides = calloc(scope_items + 1, sizeof *graph->strides);
    graph->links = calloc(scope_items + 1, sizeof *graph->links);
    graph->table_offsets = calloc(graph->factors + 1, sizeof(int64_t));
    graph->state_offsets = calloc(graph->variables + 1, sizeof(int64_t));
    graph->link_offsets = calloc(graph->variables + 1, sizeof(int64_t));
    if (!graph->strides || !graph->links || !graph->table_offsets || !graph->state_offsets ||
        !graph->link_offsets)
        return TRF_NO_MEMORY;
    graph->most_states = 1;
    TRF_TRY(index_states(graph));
    TRF_TRY(index_tables(graph, (int64_t)scope_items));
    return index_links(graph, scope_items);
}

void trf_graph_free(trf_graph *graph) {
    free(graph->strides);
    free(graph->links);
    free(graph->table_offsets);
    free(graph->state_offsets);
    free(graph->link_offsets);
}

void trf_graph_count(const trf_graph *graph, const int32_t *rows, const double *weights,
                     size_t count, double *counts) {
    for (size_t r = 0; r < count; r++)
        for (size_t f = 0; f < graph->factors; f++)
            counts[trf_graph_cell(graph, f, rows + r * graph->variables)] += weights[r];
}

void trf_graph_score(const trf_graph *graph, const double *tables, const int32_t *rows,
                     size_t count, double *scores) {
    for (size_t r = 0; r < count; r++) {
        scores[r] = 0;
        for (size_t f = 0; f < graph->factors; f++)
            scores[r] += tables[trf_graph_cell(graph, f, rows + r * graph->variables)];
    }
}
