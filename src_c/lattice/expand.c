/* A new node is a pair of an old node and a state. Two passes find those worth making.
 *
 * The first keeps only each node's best state. That gives every link a score under the new model,
 * and forward-backward on those says how far the link's best path lies below the best of all. The
 * second takes a link from a state only if
 *
 *   (the link's loss) + (how far the state lies below the best at its node) ≤ beam.
 *
 * Both terms compare like with like, so the beam is as tight at the end of a long utterance as at
 * its beginning, and the model is never asked about what is pruned. Where many words score alike
 * the beam holds ever more states, so their number at a node is capped too.
 */
#include "lattice/expand.h"

#include <math.h>
#include <stdlib.h>

#include "core/memory.h"

typedef struct {
    int32_t state;
    double score;
} outcome;

typedef struct {
    int32_t state, next; /* The next token at the same old node, or -1. */
    double forward;
} token;

typedef struct {
    double forward;
    int32_t number; /* Of a token. */
} candidate;

typedef struct {
    const trf_graph *graph;
    const int32_t *words;
    const double *scores;
    trf_model_step step;
    void *model;
    trf_lexicon steps, places; /* Of (state, word), beside `outcomes`; of (node, state). */
    outcome *outcomes;
    token *tokens;
    candidate *live; /* The tokens of the node in hand. */
    size_t outcome_capacity, token_capacity, live_capacity, max_states;
    double *losses;   /* [links] */
    outcome *best;    /* [nodes], in the first pass. */
    double *backward; /* [nodes] */
    int32_t *heads;   /* [nodes], the first token of each. */
} expander;

static trf_status add_word(expander *e, int32_t word, outcome *path) {
    int32_t number;
    int is_new;
    TRF_TRY(trf_pair_number(&e->steps, path->state, word, &number, &is_new));
    TRF_TRY(TRF_RESERVE(e->outcomes, e->outcome_capacity, e->steps.count));
    outcome *known = e->outcomes + number;
    if (is_new) TRF_TRY(e->step(e->model, path->state, word, &known->state, &known->score));
    *path = (outcome){known->state, path->score + known->score};
    return TRF_OK;
}

/* A link into the last node ends the sentence too, so that node has one state. */
static trf_status follow(expander *e, int32_t state, int32_t link, outcome *result) {
    *result = (outcome){state, e->scores[link]};
    if (e->words[link]) TRF_TRY(add_word(e, e->words[link], result));
    if (e->graph->ends[link] != e->graph->end) return TRF_OK;
    TRF_TRY(add_word(e, 0, result));
    result->state = 0;
    return TRF_OK;
}

static trf_status find_losses(expander *e) {
    const trf_graph *g = e->graph;
    for (int32_t node = 0; node < g->nodes; node++)
        e->best[node] = (outcome){0, node == g->start ? 0 : -INFINITY};
    for (int32_t at = 0; at < g->links; at++) {
        const int32_t link = g->order[at];
        const outcome from = e->best[g->starts[link]];
        outcome taken = {0, -INFINITY};
        if (from.score + e->scores[link] > -INFINITY) TRF_TRY(follow(e, from.state, link, &taken));
        e->losses[link] = taken.score;
        taken.score += from.score;
        if (taken.score > e->best[g->ends[link]].score) e->best[g->ends[link]] = taken;
    }
    trf_graph_backward(g, e->losses, 1, e->backward);
    for (int32_t link = 0; link < g->links; link++) {
        const double rest = e->losses[link] + e->backward[g->ends[link]];
        e->losses[link] = e->backward[g->start] - (e->best[g->starts[link]].score + rest);
    }
    /* Rounding must not cut the best path, however narrow the beam. */
    for (int32_t node = g->start; node != g->end && g->count[node];) {
        const int32_t *links = g->order + g->first[node];
        int32_t least = links[0];
        for (int32_t k = 1; k < g->count[node]; k++)
            if (e->losses[links[k]] < e->losses[least]) least = links[k];
        e->losses[least] = 0, node = g->ends[least];
    }
    return TRF_OK;
}

static trf_status reach(expander *e, int32_t node, int32_t state, double forward, int32_t *number) {
    int is_new;
    TRF_TRY(trf_pair_number(&e->places, node, state, number, &is_new));
    TRF_TRY(TRF_RESERVE(e->tokens, e->token_capacity, e->places.count));
    if (is_new) e->tokens[*number] = (token){state, e->heads[node], forward};
    if (is_new) e->heads[node] = *number;
    e->tokens[*number].forward = fmax(e->tokens[*number].forward, forward);
    return TRF_OK;
}

static int best_first(const void *a, const void *b) {
    const candidate *x = a, *y = b;
    if (x->forward != y->forward) return x->forward > y->forward ? -1 : 1;
    return (x->number > y->number) - (x->number < y->number);
}

static trf_status expand_node(expander *e, int32_t node, double beam, size_t limit,
                              trf_expansion *result) {
    const trf_graph *g = e->graph;
    double highest = -INFINITY;
    size_t count = 0;
    for (int32_t from = e->heads[node]; from >= 0; from = e->tokens[from].next) {
        TRF_TRY(TRF_RESERVE(e->live, e->live_capacity, count + 1));
        e->live[count++] = (candidate){e->tokens[from].forward, from};
        highest = fmax(highest, e->tokens[from].forward);
    }
    if (count > e->max_states) qsort(e->live, count, sizeof *e->live, best_first);
    for (size_t at = 0; at < count && at < e->max_states; at++) {
        const int32_t from = e->live[at].number;
        const token here = e->tokens[from];
        for (int32_t k = 0; k < g->count[node]; k++) {
            const int32_t link = g->order[g->first[node] + k];
            const double loss = e->losses[link] + (highest - here.forward);
            if (!(loss <= beam && loss < INFINITY)) continue;
            outcome taken;
            int32_t to;
            TRF_TRY(follow(e, here.state, link, &taken));
            TRF_TRY(reach(e, g->ends[link], taken.state, here.forward + taken.score, &to));
            if (result->count == limit) return TRF_TOO_LARGE;
            TRF_TRY(TRF_RESERVE(result->arcs, result->capacity, result->count + 1));
            result->arcs[result->count++] = (trf_arc){from, to, link, taken.score};
        }
    }
    return TRF_OK;
}

static trf_status run(expander *e, double beam, size_t limit, trf_expansion *result) {
    const trf_graph *g = e->graph;
    int32_t number;
    TRF_TRY(find_losses(e));
    memset(e->heads, -1, (size_t)g->nodes * sizeof *e->heads);
    TRF_TRY(reach(e, g->start, 0, 0, &number));
    TRF_TRY(reach(e, g->end, 0, -INFINITY, &number));
    for (int32_t at = 0; at < g->links; at += g->count[g->starts[g->order[at]]])
        TRF_TRY(expand_node(e, g->starts[g->order[at]], beam, limit, result));
    return TRF_OK;
}

trf_status trf_graph_expand(const trf_graph *graph, const int32_t *words, const double *scores,
                            trf_model_step step, void *model, double beam, size_t max_states,
                            size_t limit, trf_expansion *result) {
    if (graph->start == graph->end || !max_states) return TRF_INVALID;
    expander e = {.graph = graph, .words = words, .scores = scores, .step = step, .model = model};
    e.max_states = max_states;
    e.losses = trf_memory_zeros((size_t)graph->links, sizeof *e.losses);
    e.best = trf_memory_zeros((size_t)graph->nodes, sizeof *e.best);
    e.backward = trf_memory_zeros((size_t)graph->nodes, sizeof *e.backward);
    e.heads = trf_memory_zeros((size_t)graph->nodes, sizeof *e.heads);
    const int has_room = e.losses && e.best && e.backward && e.heads;
    const trf_status status = has_room ? run(&e, beam, limit, result) : TRF_NO_MEMORY;
    free(e.losses), free(e.best), free(e.backward), free(e.heads), free(e.outcomes), free(e.tokens);
    free(e.live), trf_lexicon_free(&e.steps), trf_lexicon_free(&e.places);
    return status;
}
