/* One path's words open the first bins, as the pivot of Hakkani-Tür and Riccardi. Other links
 * join the bin that they overlap most in time, or open a new one.
 *
 * Each node knows the last bin used before it and the first used after it, and a link must go
 * strictly between those of its two nodes. So no path has two words in one bin, and a word's
 * posterior in a bin is exactly the sum over the paths that put it there.
 *
 * Likely links must choose first, but telling every node of every choice takes quadratic time. So
 * links go in rounds, each for posteriors e times smaller than the last. A round finds `after` in
 * one backward sweep, and places its links in a forward one that carries `before` along.
 */
#include "lattice/place.h"

#include <math.h>

#include "core/memory.h"

enum { HEAD, TAIL };     /* Bins that stand before and after all others. */
enum { LOOK_AHEAD = 8 }; /* Bins are only roughly in order of time. */

typedef struct {
    uint64_t key; /* Rises along the list, so that two bins compare at once. */
    int32_t next;
    double start, end;
} bin;

typedef struct {
    const trf_graph *graph;
    const int32_t *words;
    const double *times, *posteriors;
    int32_t *bin_of, *before, *after; /* [links], [nodes], [nodes] */
    bin *bins;
    int32_t count;
    trf_lexicon held; /* Of (bin, word). */
} placer;

/* Spread the keys after a bin, over the first j that span more than j² (Dietz and Sleator). */
static void make_gap(placer *p, int32_t from) {
    bin *s = p->bins;
    uint64_t j = 1;
    int32_t last = s[from].next;
    for (; last != TAIL && s[last].key - s[from].key <= j * j; j++) last = s[last].next;
    if (s[last].key - s[from].key <= j * j) from = HEAD, j = (uint64_t)p->count;
    const uint64_t spacing = (s[last].key - s[from].key) / j;
    for (; s[from].next != last; from = s[from].next) s[s[from].next].key = s[from].key + spacing;
}

static int32_t open_after(placer *p, int32_t previous, int32_t link) {
    bin *s = p->bins;
    make_gap(p, previous);
    /* New bins tend to follow one another, so most of a wide gap is left for them. */
    const uint64_t half = (s[s[previous].next].key - s[previous].key) / 2, most = (uint64_t)1 << 32;
    s[p->count] = (bin){s[previous].key + (half < most ? half : most), s[previous].next,
                          p->times[p->graph->starts[link]], p->times[p->graph->ends[link]]};
    return s[previous].next = p->count++;
}

static trf_status put(placer *p, int32_t link, int32_t chosen) {
    int32_t number;
    int is_new;
    p->bin_of[link] = chosen;
    return trf_pair_number(&p->held, chosen, p->words[link], &number, &is_new);
}

/* Of the bins that the link overlaps, one that holds its word comes first. */
static int32_t choose(placer *p, int32_t link) {
    const int32_t from = p->graph->starts[link], to = p->graph->ends[link];
    const double start = p->times[from], end = p->times[to];
    int32_t previous = p->before[from], chosen = -1, chosen_holds = 0, later = 0;
    double most = 0;
    for (int32_t at = p->bins[previous].next; at != p->after[to] && at != TAIL;) {
        const bin *s = p->bins + at;
        const double overlap = fmin(end, s->end) - fmax(start, s->start);
        if (s->start >= end && ++later > LOOK_AHEAD) break;
        if (s->start + s->end < start + end) previous = at;
        if (overlap > 0 || (start == end && start == s->start)) {
            const int32_t pair[2] = {at, p->words[link]};
            const int holds = trf_lexicon_find(&p->held, (const char *)pair, sizeof pair) >= 0;
            if (holds > chosen_holds || (holds == chosen_holds && (chosen < 0 || overlap > most)))
                chosen = at, chosen_holds = holds, most = overlap;
        }
        at = s->next;
    }
    return chosen < 0 ? open_after(p, previous, link) : chosen;
}

static trf_status place_round(placer *p, double least) {
    const trf_graph *g = p->graph;
    for (int32_t node = 0; node < g->nodes; node++) p->before[node] = HEAD, p->after[node] = TAIL;
    for (int32_t at = g->links - 1; at >= 0; at--) {
        const int32_t link = g->order[at], own = p->bin_of[link];
        const int32_t used = own < 0 ? p->after[g->ends[link]] : own;
        int32_t *after = p->after + g->starts[link];
        if (p->bins[used].key < p->bins[*after].key) *after = used;
    }
    for (int32_t at = 0; at < g->links; at++) {
        const int32_t link = g->order[at];
        if (p->bin_of[link] < 0 && p->words[link] && p->posteriors[link] >= least)
            TRF_TRY(put(p, link, choose(p, link)));
        const int32_t used = p->bin_of[link] < 0 ? p->before[g->starts[link]] : p->bin_of[link];
        int32_t *before = p->before + g->ends[link];
        if (p->bins[used].key > p->bins[*before].key) *before = used;
    }
    return TRF_OK;
}

/* In place of times: the expected number of words before each node. `mass` is scratch. */
static void expected_positions(const placer *p, double *positions, double *mass) {
    const trf_graph *g = p->graph;
    for (int32_t at = 0; at < g->links; at++) {
        const int32_t link = g->order[at], to = g->ends[link];
        const double position = positions[g->starts[link]] + (p->words[link] != 0);
        const double weight = p->posteriors[link] + 1e-300;
        mass[to] += weight;
        positions[to] += (position - positions[to]) * (weight / mass[to]);
    }
}

static trf_status run(placer *p, double least, const int32_t *pivot, size_t pivot_length) {
    p->bins[HEAD] = (bin){.next = TAIL}, p->bins[TAIL] = (bin){.key = UINT64_MAX};
    p->count = 2;
    memset(p->bin_of, -1, (size_t)p->graph->links * sizeof *p->bin_of);
    int32_t last = HEAD;
    for (size_t i = 0; i < pivot_length; i++) {
        if ((uint32_t)pivot[i] >= (uint32_t)p->graph->links || p->bin_of[pivot[i]] >= 0)
            return TRF_INVALID;
        if (p->words[pivot[i]]) TRF_TRY(put(p, pivot[i], last = open_after(p, last, pivot[i])));
    }
    for (double bound = 1; bound > least;) TRF_TRY(place_round(p, bound = fmax(bound / M_E, least)));
    uint64_t place = 0;
    for (int32_t at = p->bins[HEAD].next; at != TAIL; at = p->bins[at].next)
        p->bins[at].key = place++;
    for (int32_t link = 0; link < p->graph->links; link++)
        if (p->bin_of[link] >= 0) p->bin_of[link] = (int32_t)p->bins[p->bin_of[link]].key;
    return TRF_OK;
}

trf_status trf_graph_place(const trf_graph *graph, const int32_t *words, const double *times,
                           const double *posteriors, double least, const int32_t *pivot,
                           size_t pivot_length, int32_t *bin_of, int32_t *bin_count) {
    const size_t nodes = (size_t)graph->nodes;
    placer p = {.graph = graph, .words = words, .posteriors = posteriors, .bin_of = bin_of};
    double *positions = trf_memory_zeros(2 * nodes, sizeof *positions);
    p.before = trf_memory_zeros(2 * nodes, sizeof *p.before);
    p.bins = trf_memory_zeros((size_t)graph->links + 2, sizeof *p.bins);
    trf_status status = TRF_NO_MEMORY;
    if (positions && p.before && p.bins) {
        if (!times) expected_positions(&p, positions, positions + nodes);
        p.after = p.before + nodes, p.times = times ? times : positions;
        status = run(&p, least, pivot, pivot_length);
    }
    *bin_count = p.count - 2;
    free(positions), free(p.before), free(p.bins), trf_lexicon_free(&p.held);
    return status;
}
