/* Edit distance from a word sequence to a lattice. For a link u→v with the word w,
 *
 *   edits[v][i] = min(edits[u][i-1] + (w ≠ target[i]), edits[u][i] + 1, edits[v][i-1] + 1),
 *
 * and a link with no word passes edits[u][i] on.
 */
#include <math.h>

#include "core/memory.h"
#include "lattice/graph.h"

enum { UNREACHED = INT32_MAX / 2 };
static const double MIN_SCORE = -1e10; /* So that impossible paths still have an order. */

typedef struct {
    double score;
    int32_t edits;
    int32_t link : 31;     /* That led here, or -1 if a target word was left out. */
    uint32_t advanced : 1; /* Whether the step used a target word. */
} cell;

static inline void offer(cell *to, const cell *from, int edits, double score, int32_t link,
                         int advanced) {
    edits += from->edits, score += from->score;
    if (edits < to->edits || (edits == to->edits && score > to->score))
        *to = (cell){score, edits, link, advanced};
}

static void leave_out(cell *row, size_t length) {
    for (size_t i = 1; i <= length; i++) offer(row + i, row + i - 1, 1, 0, -1, 1);
}

static trf_status trace(const trf_graph *g, const cell *cells, size_t length, trf_paths *path) {
    if (cells[(size_t)g->end * (length + 1) + length].edits == UNREACHED) return TRF_INVALID;
    TRF_TRY(TRF_RESERVE(path->links, path->capacity, (size_t)g->nodes));
    int32_t *const stop = path->links + g->nodes, *place = stop;
    *--place = -1;
    size_t i = length;
    for (int32_t node = g->end; node != g->start;) {
        const cell *here = cells + (size_t)node * (length + 1) + i;
        i -= here->advanced;
        if (here->link >= 0) node = g->starts[*--place = here->link];
    }
    path->size = (size_t)(stop - place);
    memmove(path->links, place, path->size * sizeof *place);
    return TRF_OK;
}

trf_status trf_graph_closest_path(const trf_graph *g, const int32_t *words, const double *scores,
                                  const int32_t *target, size_t length, trf_paths *path) {
    const size_t width = length + 1;
    cell *cells = trf_memory_zeros((size_t)g->nodes * width, sizeof *cells);
    if (!cells) return TRF_NO_MEMORY;
    for (size_t at = 0; at < (size_t)g->nodes * width; at++) cells[at].edits = UNREACHED;
    cells[(size_t)g->start * width].edits = 0;
    for (int32_t at = 0; at < g->links; at++) {
        const int32_t link = g->order[at], word = words[link];
        cell *from = cells + (size_t)g->starts[link] * width;
        cell *to = cells + (size_t)g->ends[link] * width;
        if (from->edits == UNREACHED) continue;
        if (at == g->first[g->starts[link]]) leave_out(from, length);
        const double score = fmax(scores[link], MIN_SCORE);
        for (size_t i = 0; i <= length; i++) {
            offer(to + i, from + i, word != 0, score, link, 0);
            if (word && i) offer(to + i, from + i - 1, word != target[i - 1], score, link, 1);
        }
    }
    leave_out(cells + (size_t)g->end * width, length);
    const trf_status status = trace(g, cells, length, path);
    free(cells);
    return status;
}
