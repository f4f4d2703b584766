/* Forward, for each variable v in the plan's order, with S the rest of its clique:
 *
 *     T(S, v) = Σ the factors and messages that mention v and are not yet used
 *     m(S)    = ln Σ_v exp T(S, v)                 (or max_v, for the most probable assignment)
 *
 * exp(T − m) is p(v | S), and S is eliminated later. So a backward pass gives every clique's
 * marginal, p(S, v) = p(S) p(v | S), or draws the variables one by one. Tables and messages are
 * logarithms, so nothing overflows. No message is ever divided out, so zeros are harmless.
 */
#include "fields/eliminate.h"

#include <stdlib.h>

#include "fields/plan.h"
#include "fields/softmax.h"

typedef struct {
    double *message; /* m(S) going forward, then weight × p(S) going back. */
    int32_t first_child, next_sibling; /* The steps whose messages come here; −1 ends the list. */
} bucket;

typedef struct {
    const trf_graph *graph;
    const double *tables;
    trf_plan plan;
    int32_t *row;       /* [variables] The evidence. */
    int32_t *stride_of; /* [variables] Zero between uses. */
    int32_t *owner;     /* [factors] The step that uses a factor; −1 if it is wholly observed. */
    bucket *buckets;    /* [steps] */
    double *table;      /* [largest_table] */
    int32_t *index;     /* [largest_table] Where each of the table's cells lies in an input. */
} engine;

typedef struct {
    const int32_t *variables;
    size_t axes, cells;
    size_t states; /* Of the last variable, the one eliminated. */
} clique;

static clique clique_at(const engine *e, size_t step) {
    const size_t *bounds = e->plan.offsets + step;
    clique c = {e->plan.cliques + bounds[0], bounds[1] - bounds[0], 1, 1};
    for (size_t a = 0; a < c.axes; a++)
        c.cells *= c.states = (size_t)e->graph->states[c.variables[a]];
    return c;
}

/* The first step that eliminates one of the variables, or −1. */
static int32_t first_step(const engine *e, const int32_t *variables, size_t count) {
    uint32_t first = UINT32_MAX;
    for (size_t k = 0; k < count; k++)
        if ((uint32_t)e->plan.step_of[variables[k]] < first)
            first = (uint32_t)e->plan.step_of[variables[k]];
    return (int32_t)first;
}

/* Fill `index` for an input whose strides are in `stride_of`, and clear those. */
static void spread_index(engine *e, clique c) {
    size_t filled = 1;
    e->index[0] = 0;
    for (size_t a = c.axes; a-- > 0;) {
        int32_t v = c.variables[a], stride = e->stride_of[v];
        for (int32_t s = 1; s < e->graph->states[v]; s++)
            for (size_t i = 0; i < filled; i++)
                e->index[(size_t)s * filled + i] = e->index[i] + s * stride;
        filled *= (size_t)e->graph->states[v];
        e->stride_of[v] = 0;
    }
}

/* Returns the cell from which the index counts. */
static int32_t index_factor(engine *e, clique c, int32_t factor) {
    const trf_graph *graph = e->graph;
    for (int64_t k = graph->scope_offsets[factor]; k < graph->scope_offsets[factor + 1]; k++)
        if (e->row[graph->scopes[k]] == TRF_UNOBSERVED)
            e->stride_of[graph->scopes[k]] = graph->strides[k];
    spread_index(e, c);
    return trf_graph_cell(graph, (size_t)factor, e->row);
}

static void index_message(engine *e, clique c, int32_t child) {
    clique from = clique_at(e, (size_t)child);
    int32_t stride = 1;
    for (size_t a = from.axes - 1; a-- > 0; stride *= e->graph->states[from.variables[a]])
        e->stride_of[from.variables[a]] = stride;
    spread_index(e, c);
}

/* Build T(S, v) in `table`. */
static clique join_inputs(engine *e, size_t step) {
    clique c = clique_at(e, step);
    const int64_t *links = e->graph->link_offsets + c.variables[c.axes - 1];
    memset(e->table, 0, c.cells * sizeof *e->table);
    for (int64_t k = links[0]; k < links[1]; k++) {
        int32_t factor = e->graph->links[k].factor;
        if (e->owner[factor] != (int32_t)step) continue;
        const double *input = e->tables + index_factor(e, c, factor);
        for (size_t i = 0; i < c.cells; i++) e->table[i] += input[e->index[i]];
    }
    for (int32_t t = e->buckets[step].first_child; t >= 0; t = e->buckets[t].next_sibling) {
        index_message(e, c, t);
        for (size_t i = 0; i < c.cells; i++) e->table[i] += e->buckets[t].message[e->index[i]];
    }
    return c;
}

/* The reverse of join_inputs: sum the clique's marginal, in `table`, onto each input's cells. */
static void share_marginal(engine *e, size_t step, clique c, double *counts) {
    const int64_t *links = e->graph->link_offsets + c.variables[c.axes - 1];
    for (int64_t k = links[0]; k < links[1]; k++) {
        int32_t factor = e->graph->links[k].factor;
        if (e->owner[factor] != (int32_t)step) continue;
        double *input = counts + index_factor(e, c, factor);
        for (size_t i = 0; i < c.cells; i++) input[e->index[i]] += e->table[i];
    }
    for (int32_t t = e->buckets[step].first_child; t >= 0; t = e->buckets[t].next_sibling) {
        clique from = clique_at(e, (size_t)t);
        memset(e->buckets[t].message, 0, from.cells / from.states * sizeof(double));
        index_message(e, c, t);
        for (size_t i = 0; i < c.cells; i++) e->buckets[t].message[e->index[i]] += e->table[i];
    }
}

static void drop_message(bucket *b) {
    free(b->message);
    b->message = NULL;
}

static trf_status forward(engine *e, int maximise, int keep, double *total) {
    *total = 0;
    for (size_t f = 0; f < e->graph->factors; f++)
        if (e->owner[f] < 0) *total += e->tables[trf_graph_cell(e->graph, f, e->row)];
    for (size_t step = 0; step < e->plan.steps; step++) {
        clique c = join_inputs(e, step);
        bucket *b = &e->buckets[step];
        if (!b->message && !(b->message = malloc(c.cells / c.states * sizeof(double))))
            return TRF_NO_MEMORY;
        for (size_t i = 0; i < c.cells / c.states; i++) {
            double *scores = e->table + i * c.states;
            b->message[i] = maximise ? scores[trf_softmax_best(scores, c.states)]
                                     : trf_softmax(scores, c.states);
        }
        if (c.axes == 1) *total += b->message[0];
        for (int32_t t = b->first_child; t >= 0 && !keep; t = e->buckets[t].next_sibling)
            drop_message(&e->buckets[t]);
    }
    return TRF_OK;
}

static void backward(engine *e, double weight, double *counts) {
    for (size_t f = 0; f < e->graph->factors; f++)
        if (e->owner[f] < 0) counts[trf_graph_cell(e->graph, f, e->row)] += weight;
    for (size_t step = e->plan.steps; step-- > 0;) {
        clique c = join_inputs(e, step);
        const double *rest = c.axes == 1 ? &weight : e->buckets[step].message;
        for (size_t i = 0; i < c.cells / c.states; i++) {
            double highest, *scores = e->table + i * c.states;
            double sum = trf_softmax_shift(scores, c.states, &highest);
            for (size_t s = 0; s < c.states && sum > 0; s++) scores[s] *= rest[i] / sum;
        }
        share_marginal(e, step, c, counts);
    }
}

static trf_status choose_states(engine *e, trf_rng *rng, size_t count, int32_t *completed) {
    size_t variables = e->graph->variables;
    double *scores = malloc(e->graph->most_states * sizeof *scores);
    if (!scores) return TRF_NO_MEMORY;
    for (size_t r = 0; r < count; r++)
        memcpy(completed + r * variables, e->row, variables * sizeof *completed);
    for (size_t step = e->plan.steps; step-- > 0;) {
        clique c = join_inputs(e, step);
        for (int32_t *row = completed; row < completed + count * variables; row += variables) {
            size_t rest = 0;
            for (size_t a = 0; a + 1 < c.axes; a++)
                rest = rest * (size_t)e->graph->states[c.variables[a]] + (size_t)row[c.variables[a]];
            memcpy(scores, e->table + rest * c.states, c.states * sizeof *scores);
            row[c.variables[c.axes - 1]] = (int32_t)(rng ? trf_softmax_draw(scores, c.states, rng)
                                                         : trf_softmax_best(scores, c.states));
        }
    }
    free(scores);
    return TRF_OK;
}

static void drop_tables(engine *e) {
    for (size_t step = 0; step < e->plan.steps; step++) drop_message(&e->buckets[step]);
    free(e->table);
    free(e->index);
    e->table = NULL;
    e->index = NULL;
}

static trf_status replan(engine *e, trf_eliminate_limits limits, int keep) {
    const trf_graph *graph = e->graph;
    drop_tables(e);
    TRF_TRY(trf_plan_make(&e->plan, graph, e->row, limits.max_cells));
    if (keep && e->plan.message_cells > limits.max_kept) return TRF_TOO_LARGE;
    for (size_t f = 0; f < graph->factors; f++) {
        const int64_t *bounds = graph->scope_offsets + f;
        e->owner[f] = first_step(e, graph->scopes + bounds[0], (size_t)(bounds[1] - bounds[0]));
    }
    for (size_t step = e->plan.steps; step-- > 0;) {
        clique c = clique_at(e, step);
        int32_t parent = first_step(e, c.variables, c.axes - 1);
        e->buckets[step] = (bucket){NULL, -1, parent < 0 ? -1 : e->buckets[parent].first_child};
        if (parent >= 0) e->buckets[parent].first_child = (int32_t)step;
    }
    e->table = malloc((e->plan.largest_table + 1) * sizeof *e->table);
    e->index = malloc((e->plan.largest_table + 1) * sizeof *e->index);
    return e->table && e->index ? TRF_OK : TRF_NO_MEMORY;
}

/* Take a row as the evidence. A variable with one state counts as observed. */
static trf_status observe(engine *e, const int32_t *row, trf_eliminate_limits limits, int keep) {
    int planned = e->table != NULL;
    for (size_t v = 0; v < e->graph->variables; v++) {
        int32_t state = e->graph->states[v] == 1 ? 0 : row[v];
        planned &= (state == TRF_UNOBSERVED) == (e->row[v] == TRF_UNOBSERVED);
        e->row[v] = state;
    }
    return planned ? TRF_OK : replan(e, limits, keep);
}

static trf_status start(engine *e, const trf_graph *graph, const double *tables) {
    *e = (engine){.graph = graph, .tables = tables};
    e->row = calloc(graph->variables + 1, sizeof *e->row);
    e->stride_of = calloc(graph->variables + 1, sizeof *e->stride_of);
    e->buckets = calloc(graph->variables + 1, sizeof *e->buckets);
    e->owner = calloc(graph->factors + 1, sizeof *e->owner);
    return e->row && e->stride_of && e->buckets && e->owner ? TRF_OK : TRF_NO_MEMORY;
}

static void finish(engine *e) {
    drop_tables(e);
    trf_plan_free(&e->plan);
    free(e->row);
    free(e->stride_of);
    free(e->buckets);
    free(e->owner);
}

trf_status trf_eliminate_sum(const trf_graph *graph, const double *tables,
                             trf_eliminate_limits limits, const int32_t *rows, size_t count,
                             double *log_z, const double *weights, double *counts) {
    engine e;
    trf_status status = start(&e, graph, tables);
    for (size_t r = 0; r < count && !status; r++) {
        status = observe(&e, rows + r * graph->variables, limits, counts != NULL);
        if (!status) status = forward(&e, 0, counts != NULL, &log_z[r]);
        if (!status && counts && log_z[r] > -INFINITY) backward(&e, weights[r], counts);
    }
    finish(&e);
    return status;
}

trf_status trf_eliminate_complete(const trf_graph *graph, const double *tables,
                                  trf_eliminate_limits limits, const int32_t *row, trf_rng *rng,
                                  size_t count, int32_t *completed, int *possible) {
    engine e;
    double total = -INFINITY;
    trf_status status = start(&e, graph, tables);
    if (!status) status = observe(&e, row, limits, 1);
    if (!status) status = forward(&e, rng == NULL, 1, &total);
    *possible = total > -INFINITY;
    if (!status && *possible) status = choose_states(&e, rng, count, completed);
    finish(&e);
    return status;
}
