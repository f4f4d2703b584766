/* Listing the links of exp(transitions), in time that grows with their number and not with labels². */
#include "chain/chain.h"

/* 1 + (e^w - 1) cancels as w falls, so a label with a lower transition gets base 0 instead. */
static const float LOWEST_OVER_BASE = -4;

static uint32_t whole_runs(uint32_t count) {
    return (count + TRF_LINK_RUN - 1) / TRF_LINK_RUN * TRF_LINK_RUN;
}

/* Lay the rows out, given each label's number of links in `next`. */
static trf_status lay_out(const trf_chain *chain, trf_links *list) {
    const uint32_t labels = (uint32_t)chain->labels;
    uint32_t *tally = memset(chain->tally, 0, (labels + TRF_LINK_RUN + 1) * sizeof *tally), end = 0;
    for (uint32_t i = 0; i < labels; i++)
        tally[whole_runs(list->next[i]) + 1]++, end += whole_runs(list->next[i]);
    for (uint32_t size = 0; size < labels + TRF_LINK_RUN; size++) tally[size + 1] += tally[size];
    for (uint32_t i = 0; i < labels; i++) list->rows[tally[whole_runs(list->next[i])]++].label = i;
    TRF_TRY(TRF_RESERVE(list->links, list->capacity, (size_t)end + 1));
    end = 0;
    for (struct trf_link_row *row = list->rows; row < list->rows + labels; row++) {
        const uint32_t count = list->next[row->label];
        list->next[row->label] = end;
        /* The label past the last is a state that the kernel keeps at zero. */
        for (uint32_t k = count; k < whole_runs(count); k++)
            list->links[end + k] = (trf_link){labels * TRF_LINK_SCALE, 0};
        row->end = end += whole_runs(count);
    }
    return TRF_OK;
}

static inline void add_link(trf_chain *chain, uint32_t from, uint32_t to, float factor) {
    chain->incoming.links[chain->incoming.next[to]++] = (trf_link){from * TRF_LINK_SCALE, factor};
    chain->outgoing.links[chain->outgoing.next[from]++] = (trf_link){to * TRF_LINK_SCALE, factor};
}

/* Rising cells give their rows without a division. */
static inline uint32_t target_of(int32_t cell, uint32_t stride, uint32_t *from) {
    while ((uint32_t)cell - *from * stride >= stride) ++*from;
    return (uint32_t)cell - *from * stride;
}

trf_status trf_chain_link(trf_chain *chain, const int32_t *cells, size_t count) {
    const uint32_t labels = (uint32_t)chain->labels, stride = (uint32_t)chain->stride;
    const float *transitions = chain->transitions;
    float *base = chain->base;
    uint32_t full = 0; /* The labels of base 0, which have a link from every label that is allowed. */
    for (uint32_t to = 0; to < labels; to++) base[to] = 1;
    for (uint32_t k = 0, from = 0; k < count; k++) {
        const uint32_t to = target_of(cells[k], stride, &from);
        if (transitions[cells[k]] < LOWEST_OVER_BASE && base[to] != 0) base[to] = 0, full++;
    }
    for (uint32_t i = 0; i < labels; i++)
        chain->incoming.next[i] = base[i] != 0 ? 0 : labels, chain->outgoing.next[i] = full;
    for (uint32_t k = 0, from = 0; k < count; k++) {
        const uint32_t to = target_of(cells[k], stride, &from);
        if (base[to] != 0) chain->incoming.next[to]++, chain->outgoing.next[from]++;
        else if (transitions[cells[k]] == -INFINITY)
            chain->incoming.next[to]--, chain->outgoing.next[from]--;
    }
    TRF_TRY(lay_out(chain, &chain->incoming));
    TRF_TRY(lay_out(chain, &chain->outgoing));
    for (uint32_t k = 0, from = 0; k < count; k++) {
        const uint32_t to = target_of(cells[k], stride, &from);
        if (base[to] != 0) add_link(chain, from, to, expf(transitions[cells[k]]) - 1);
    }
    for (uint32_t to = 0; to < labels; to++)
        for (uint32_t from = 0; from < labels && base[to] == 0; from++) {
            const float weight = transitions[(size_t)from * stride + to];
            if (weight != -INFINITY) add_link(chain, from, to, weight != 0 ? expf(weight) : 1);
        }
    return TRF_OK;
}
