/* Eliminating a variable joins its neighbours to one another, so the order decides how large the
 * tables grow. The best order is NP-hard to find. Two are tried: the smallest table first, which
 * suits trees and sparse graphs, and a breadth-first front, which suits lattices. Each gives up at
 * its first table that is too large.
 */
#include "fields/plan.h"

#include <math.h>

#include "core/lexicon.h"
#include "core/memory.h"

typedef struct {
    int32_t *neighbours; /* Eliminated ones stay listed. */
    size_t count, capacity;
    uint64_t bits; /* log2 of the message that eliminating it would leave, in fixed point. */
} vertex;

typedef struct {
    const trf_graph *graph;
    const int32_t *row;
    vertex *vertices;
    trf_lexicon edges; /* A set of pairs of variables. */
    uint64_t *heap;    /* Keys of candidates, stale ones included. */
    size_t heap_count, heap_capacity;
} planner;

static uint64_t bits_of(const planner *p, int32_t v) {
    return (uint64_t)(16 * log2(p->graph->states[v]));
}

static uint64_t key_of(const planner *p, int32_t v) {
    uint64_t bits = p->vertices[v].bits;
    return (bits < UINT32_MAX ? bits : UINT32_MAX) << 32 | (uint32_t)v;
}

static trf_status push(planner *p, int32_t v) {
    TRF_TRY(TRF_RESERVE(p->heap, p->heap_capacity, p->heap_count + 1));
    uint64_t key = key_of(p, v);
    size_t at = p->heap_count++;
    for (; at && p->heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        p->heap[at] = p->heap[(at - 1) / 2];
    p->heap[at] = key;
    return TRF_OK;
}

static uint64_t pop(planner *p) {
    uint64_t least = p->heap[0], key = p->heap[--p->heap_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < p->heap_count; at = child) {
        child += child + 1 < p->heap_count && p->heap[child + 1] < p->heap[child];
        if (p->heap[child] >= key) break;
        p->heap[at] = p->heap[child];
    }
    p->heap[at] = key;
    return least;
}

static trf_status add_neighbour(planner *p, int32_t v, int32_t neighbour) {
    vertex *at = &p->vertices[v];
    TRF_TRY(TRF_RESERVE(at->neighbours, at->capacity, at->count + 1));
    at->neighbours[at->count++] = neighbour;
    at->bits += bits_of(p, neighbour);
    return TRF_OK;
}

/* Join every two unobserved variables of the list. */
static trf_status join(planner *p, const int32_t *variables, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (p->row[variables[i]] != TRF_UNOBSERVED) continue;
        for (size_t j = 0; j < i; j++) {
            int32_t a = variables[i], b = variables[j], number;
            if (p->row[b] != TRF_UNOBSERVED) continue;
            int32_t pair[2] = {a < b ? a : b, a < b ? b : a};
            size_t known = p->edges.count;
            TRF_TRY(trf_lexicon_add(&p->edges, (const char *)pair, sizeof pair, &number));
            if (p->edges.count == known) continue;
            TRF_TRY(add_neighbour(p, a, b));
            TRF_TRY(add_neighbour(p, b, a));
        }
    }
    return TRF_OK;
}

static trf_status eliminate(planner *p, trf_plan *plan, int32_t v, size_t max_cells) {
    size_t start = plan->offsets[plan->steps], axes = 0, cells = (size_t)p->graph->states[v];
    TRF_TRY(TRF_RESERVE(plan->cliques, plan->clique_capacity, start + TRF_PLAN_MAX_AXES));
    int32_t *clique = plan->cliques + start;
    for (size_t k = 0; k < p->vertices[v].count && cells <= max_cells; k++) {
        int32_t neighbour = p->vertices[v].neighbours[k];
        if (plan->step_of[neighbour] >= 0) continue;
        clique[axes++] = neighbour;
        cells *= (size_t)p->graph->states[neighbour];
        p->vertices[neighbour].bits -= bits_of(p, v);
    }
    if (cells > max_cells) return TRF_TOO_LARGE;
    clique[axes] = v;
    plan->step_of[v] = (int32_t)plan->steps++;
    plan->offsets[plan->steps] = start + axes + 1;
    plan->table_cells += cells;
    plan->message_cells += cells / (size_t)p->graph->states[v];
    if (cells > plan->largest_table) plan->largest_table = cells;
    return join(p, clique, axes);
}

/* The unobserved variable with the smallest message that is still to go, or −1. */
static int32_t next_smallest(planner *p, const trf_plan *plan) {
    while (p->heap_count) {
        uint64_t key = pop(p);
        int32_t v = (int32_t)(key & INT32_MAX);
        if (plan->step_of[v] < 0 && key == key_of(p, v)) return v;
    }
    return -1;
}

static trf_status smallest_first(planner *p, trf_plan *plan, size_t max_cells) {
    for (int32_t v; (v = next_smallest(p, plan)) >= 0;) {
        TRF_TRY(eliminate(p, plan, v, max_cells));
        for (size_t k = plan->offsets[plan->steps - 1]; k + 1 < plan->offsets[plan->steps]; k++)
            TRF_TRY(push(p, plan->cliques[k]));
    }
    return TRF_OK;
}

/* Each component is swept from a variable with few neighbours, such as a lattice's corner. */
static trf_status breadth_first(planner *p, trf_plan *plan, size_t max_cells) {
    int32_t *queue = calloc(p->graph->variables + 1, sizeof *queue);
    char *queued = calloc(p->graph->variables + 1, 1);
    trf_status status = queue && queued ? TRF_OK : TRF_NO_MEMORY;
    size_t head = 0, tail = 0;
    for (int32_t start; !status && (start = next_smallest(p, plan)) >= 0;) {
        queued[queue[tail++] = start] = 1;
        while (!status && head < tail) {
            const vertex *at = &p->vertices[queue[head]];
            for (size_t k = 0; k < at->count; k++)
                if (!queued[at->neighbours[k]]) queued[queue[tail++] = at->neighbours[k]] = 1;
            status = eliminate(p, plan, queue[head++], max_cells);
        }
    }
    free(queue);
    free(queued);
    return status;
}

static trf_status prepare(planner *p, trf_plan *plan) {
    const trf_graph *graph = p->graph;
    p->vertices = calloc(graph->variables + 1, sizeof *p->vertices);
    plan->step_of = calloc(graph->variables + 1, sizeof *plan->step_of);
    plan->offsets = calloc(graph->variables + 1, sizeof *plan->offsets);
    if (!p->vertices || !plan->step_of || !plan->offsets) return TRF_NO_MEMORY;
    for (size_t f = 0; f < graph->factors; f++) {
        const int64_t *bounds = graph->scope_offsets + f;
        TRF_TRY(join(p, graph->scopes + bounds[0], (size_t)(bounds[1] - bounds[0])));
    }
    for (size_t v = 0; v < graph->variables; v++) {
        plan->step_of[v] = -1;
        if (p->row[v] == TRF_UNOBSERVED) TRF_TRY(push(p, (int32_t)v));
    }
    return TRF_OK;
}

static trf_status try_order(trf_status (*order)(planner *, trf_plan *, size_t), trf_plan *plan,
                            const trf_graph *graph, const int32_t *row, size_t max_cells) {
    planner p = {.graph = graph, .row = row};
    trf_status status = prepare(&p, plan);
    if (!status) status = order(&p, plan, max_cells);
    for (size_t v = 0; p.vertices && v < graph->variables; v++) free(p.vertices[v].neighbours);
    free(p.vertices);
    free(p.heap);
    trf_lexicon_free(&p.edges);
    if (status) trf_plan_free(plan);
    return status;
}

trf_status trf_plan_make(trf_plan *plan, const trf_graph *graph, const int32_t *row,
                         size_t max_cells) {
    if (max_cells > TRF_PLAN_MAX_CELLS) return TRF_INVALID;
    trf_plan_free(plan);
    trf_status first = try_order(smallest_first, plan, graph, row, max_cells);
    if (first == TRF_TOO_LARGE) return try_order(breadth_first, plan, graph, row, max_cells);
    /* With tables this small, planning again would cost more than it could save. */
    if (first || plan->table_cells <= 64 * plan->steps) return first;

    trf_plan other = {0};
    if (!try_order(breadth_first, &other, graph, row, plan->largest_table) &&
        other.table_cells < plan->table_cells) {
        trf_plan_free(plan);
        *plan = other;
    } else {
        trf_plan_free(&other);
    }
    return TRF_OK;
}

void trf_plan_free(trf_plan *plan) {
    free(plan->step_of);
    free(plan->offsets);
    free(plan->cliques);
    *plan = (trf_plan){0};
}
