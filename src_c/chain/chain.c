/* A chain's working memory, and the choice between the scaled and the log-space kernel. */
#include "chain/chain.h"

/* The scaled kernel drops a state that is e^87 behind its position's best. Transitions into and
 * out of it can make up twice their range, so within this range its loss is below rounding.
 * A forbidden one has no range, so then the kernel checks that each state gets as much mass. */
static const float SCALED_RANGE = 35;

enum {
    MAX_SCALED_CELLS = 1 << 21, /* Positions times labels; each takes two vectors of memory. */
    MAX_SCALED_LENGTH = 4096,   /* Rounding in the scales adds up, by about 1e-9 a position. */
    COLLECT_EVERY = 512,        /* Positions that single precision can add up. */
};

static trf_links open_links(size_t labels) {
    return (trf_links){calloc(labels, sizeof(struct trf_link_row)), calloc(labels, sizeof(uint32_t)),
                       NULL, 0};
}

static void close_links(trf_links *list) {
    free(list->rows);
    free(list->next);
    free(list->links);
}

trf_status trf_chain_open(trf_chain *chain, trf_simd level, size_t labels, size_t stride) {
    *chain = (trf_chain){
        .level = level,
        .labels = labels,
        .stride = stride,
        .base = calloc(labels, sizeof(float)),
        .incoming = open_links(labels),
        .outgoing = open_links(labels),
        .tally = calloc(labels + TRF_LINK_RUN + 1, sizeof(uint32_t)),
        .lowest = calloc(stride, sizeof(float)),
        .highest = calloc(stride, sizeof(float)),
    };
    return chain->base && chain->incoming.rows && chain->incoming.next && chain->outgoing.rows &&
                   chain->outgoing.next && chain->tally && chain->lowest && chain->highest
               ? TRF_OK
               : TRF_NO_MEMORY;
}

void trf_chain_close(trf_chain *chain) {
    free(chain->pairs);
    free(chain->base);
    close_links(&chain->incoming);
    close_links(&chain->outgoing);
    free(chain->tally);
    free(chain->link_sums);
    free(chain->lowest);
    free(chain->highest);
    free(chain->work);
    *chain = (trf_chain){0};
}

trf_status trf_cells_reserve(float **cells, size_t *capacity, size_t count) {
    if (count <= *capacity) return TRF_OK;
    if (count < *capacity + *capacity / 2) count = *capacity + *capacity / 2;
    free(*cells);
    *cells = trf_memory_zeros(count, sizeof(float));
    *capacity = *cells ? count : 0;
    return *cells ? TRF_OK : TRF_NO_MEMORY;
}

trf_status trf_chain_prepare(trf_chain *chain, const float *transitions, const int32_t *cells,
                             size_t count) {
    float low = 0, high = 0;
    int has_forbidden = 0;
    if (!chain->pairs && !(chain->pairs = calloc(chain->labels * chain->stride, sizeof(double))))
        return TRF_NO_MEMORY;
    trf_chain_collect(chain);
    chain->transitions = transitions;
    for (size_t k = 0; k < count; k++) {
        const float weight = transitions[cells[k]];
        if (weight == -INFINITY) has_forbidden = 1;
        else low = weight < low ? weight : low, high = weight > high ? weight : high;
    }
    if (!(chain->scaled = high - low <= SCALED_RANGE)) return TRF_OK;
    chain->floor = has_forbidden ? expf(high - SCALED_RANGE) : 0;
    TRF_TRY(trf_chain_link(chain, cells, count));
    const size_t links = chain->outgoing.rows[chain->labels - 1].end;
    return trf_cells_reserve(&chain->link_sums, &chain->sum_capacity, (links + 1) * TRF_PAD);
}

void trf_chain_collect(trf_chain *chain) {
    if (chain->pending) TRF_SIMD_PICK(chain->level, trf_scaled_collect)(chain);
    chain->pending = 0;
}

trf_status trf_chain_posteriors(trf_chain *chain, trf_sequence *group, size_t count,
                                float *const *filtered) {
    size_t longest = 0, done = 0, stride = chain->stride;
    int scaled = chain->scaled;
    for (size_t i = 0; i < count; i++) {
        if (group[i].length > longest) longest = group[i].length;
        if (group[i].transitions) scaled = 0;
    }
    if (scaled && longest <= MAX_SCALED_LENGTH && longest * chain->labels <= MAX_SCALED_CELLS) {
        size_t vectors = longest * (2 * (chain->labels + 1) + 1) + TRF_PAD + stride;
        TRF_TRY(trf_cells_reserve(&chain->work, &chain->work_capacity, vectors * TRF_PAD));
        done = TRF_SIMD_PICK(chain->level, trf_scaled_posteriors)(chain, group, count, filtered);
        if ((chain->pending += longest) >= COLLECT_EVERY) trf_chain_collect(chain);
        if (done == count) return TRF_OK;
    }
    TRF_TRY(
        trf_cells_reserve(&chain->work, &chain->work_capacity, (longest + chain->labels + 1) * stride));
    for (size_t i = done; i < count; i++) {
        TRF_SIMD_PICK(chain->level, trf_log_forward)(chain, group + i);
        if (filtered) memcpy(filtered[i], chain->work, group[i].length * stride * sizeof(float));
        TRF_SIMD_PICK(chain->level, trf_log_backward)(chain, group + i);
    }
    return TRF_OK;
}

void trf_chain_normalize_steps(const trf_chain *chain, trf_sequence *sequence) {
    TRF_SIMD_PICK(chain->level, trf_log_normalize_steps)(chain, sequence);
}
