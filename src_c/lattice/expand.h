/* Splitting a lattice's nodes by a language model's states, so that each link has one score. */
#ifndef TRF_LATTICE_EXPAND_H
#define TRF_LATTICE_EXPAND_H

#include "lattice/graph.h"

/* Score a word after a state, and give the next state. Word 0 is the sentence's end, and state 0
 * its beginning. It is asked once for each pair. */
typedef trf_status (*trf_model_step)(void *model, int32_t state, int32_t word, int32_t *next,
                                     double *score);

typedef struct {
    int32_t start, end, link; /* New nodes, and the link of which this is a copy. */
    double score;             /* The link's and the model's. */
} trf_arc;

/* The new start is node 0 and the new end node 1. The caller frees `arcs`, even after a failure. */
typedef struct {
    trf_arc *arcs;
    size_t count, capacity;
} trf_expansion;

/* With an infinite `beam`, every possible path is kept. Otherwise some that seem to lie further
 * than that below the best are not. Only the `max_states` best states of a node go on, so a link
 * has that many copies at most. More than `limit` arcs give TRF_TOO_LARGE. */
trf_status trf_graph_expand(const trf_graph *graph, const int32_t *words, const double *scores,
                            trf_model_step step, void *model, double beam, size_t max_states,
                            size_t limit, trf_expansion *result);

#endif
