/* Sorting tokens' entries by kind. The loops write each entry to every list that it might belong in,
 * and let only the right one move on, for a branch on its kind would often be mispredicted. */
#include "chain/compress.h"
#include "chain/linear.h"

enum {
    MIN_WIDTH = 16, /* Of an embedding. */
    FLAT = 8,         /* The most weights that a row may have, to be listed with the flat ones. */
};

typedef uint32_t unsigned_lanes __attribute__((vector_size(sizeof(trf_vec))));
typedef int32_t flat_row __attribute__((vector_size(FLAT * sizeof(int32_t))));

#define RESERVE(name, count) TRF_TRY(TRF_RESERVE(plan->name, plan->capacity.name, count))

/* Give the plan the first long run of attributes that a token has. */
static void find_embedding(trf_plan *plan, const int64_t *offsets, size_t length,
                           const int32_t *attributes, size_t dense) {
    for (size_t t = 0; t < length; t++)
        for (int64_t end = offsets[t + 1], start; end - offsets[t] >= MIN_WIDTH; end = start) {
            for (start = end - 1; start > offsets[t] && attributes[start - 1] + 1 == attributes[start];)
                start--;
            if (end - start < MIN_WIDTH || (size_t)attributes[end - 1] >= dense) continue;
            plan->embedding.run = attributes + start;
            plan->embedding.after = offsets[t + 1] - end;
            plan->embedding.first = (size_t)attributes[start];
            plan->embedding.width = (size_t)(end - start);
            return;
        }
}

TRF_INLINE void put(void *to, trf_vec lanes) { memcpy(to, &lanes, sizeof lanes); }

/* Add some of a token's entries to the dense and the rare lists, whose lengths are `counts`. */
TRF_INLINE void deal(const trf_plan *plan, const trf_linear *layout, const int32_t *attributes,
                     const float *values, int64_t entry, int64_t end, int32_t token, size_t counts[2]) {
    for (; entry < end; entry += TRF_LANES) {
        const int size = end - entry < TRF_LANES ? (int)(end - entry) : TRF_LANES;
        const trf_vec own = trf_load_first((const float *)(attributes + entry), size);
        __builtin_prefetch(attributes + entry + 4 * TRF_ROWS_AHEAD);
        const unsigned present = (1u << size) - 1,
                       dense = trf_bits_of((trf_ivec)own < (int32_t)layout->dense) & present;
        put(plan->dense + counts[0],
            (trf_vec)((unsigned_lanes)compress(own, dense) * (uint32_t)layout->stride));
        put(plan->rare + counts[1], compress(own, present ^ dense));
        put(plan->rare_tokens + counts[1], (trf_vec)(token + (trf_ivec){0}));
        if (values) {
            const trf_vec amounts = trf_load_first(values + entry, size);
            put(plan->dense_values + counts[0], compress(amounts, dense));
            put(plan->rare_values + counts[1], compress(amounts, present ^ dense));
        }
        const size_t dense_count = (size_t)__builtin_popcount(dense);
        counts[0] += dense_count, counts[1] += (size_t)size - dense_count;
    }
}

TRF_INLINE void sort_entries(trf_plan *plan, const trf_linear *layout, const int64_t *offsets,
                             size_t length, const int32_t *attributes, const float *values) {
    const trf_plan lists = *plan; /* Stores cannot change a copy, so it stays in registers. */
    const trf_linear kinds = *layout;
    size_t counts[2] = {plan->dense_count, plan->rare_count};
    int32_t token = (int32_t)plan->length;
    int64_t entry = offsets[0];
    if (values && !plan->embedding.run) find_embedding(plan, offsets, length, attributes, layout->dense);
    const int32_t *run = values ? plan->embedding.run : NULL;
    const int64_t width = (int64_t)plan->embedding.width;
    for (size_t t = 0; t < length; t++, token++) {
        const int64_t end = offsets[t + 1];
        if (run && t + 2 < length) { /* Rows with an embedding start far apart. */
            trf_fetch(attributes + offsets[t + 2], attributes + offsets[t + 2] + MIN_WIDTH * 2);
            trf_fetch(values + offsets[t + 2], values + offsets[t + 2] + MIN_WIDTH * 2);
        }
        const int64_t start = end - plan->embedding.after - width;
        if (run && start >= entry && !memcmp(attributes + start, run, (size_t)width * sizeof *run)) {
            plan->embedding.tokens[plan->embedding.count++] =
                (struct trf_embedded){values + start, (size_t)token};
            deal(&lists, &kinds, attributes, values, entry, start, token, counts);
            entry = start + width;
        }
        deal(&lists, &kinds, attributes, values, entry, end, token, counts);
        lists.dense_ends[token] = (uint32_t)counts[0], entry = end;
    }
    plan->length = (size_t)token, plan->dense_count = counts[0], plan->rare_count = counts[1];
}

/* Move the rare attributes that have few weights to the flat list. */
TRF_INLINE void flatten(trf_plan *plan, const trf_linear *layout, const int has_values) {
    const int32_t *offsets = layout->offsets, *targets = layout->targets;
    const int32_t last_whole = (int32_t)trf_linear_size(layout) - FLAT, stride = (int32_t)layout->stride;
    const size_t count = plan->rare_count, first_edge = layout->first_edge;
    uint32_t *rare = plan->rare, *tokens = plan->rare_tokens;
    int32_t *places = plan->flat_places, *cells = plan->flat_cells;
    size_t flat = 0, kept = 0;
    if (last_whole < 0) return;
    memset(rare + count, 0, TRF_ROWS_AHEAD * sizeof *rare);
    for (size_t k = 0; k < TRF_ROWS_AHEAD && k < count; k++) __builtin_prefetch(offsets + rare[k]);
    for (size_t k = 0; k < TRF_ROWS_AHEAD / 2 && k < count; k++)
        __builtin_prefetch(targets + offsets[rare[k]]);
    for (size_t k = 0; k < count; k++) {
        __builtin_prefetch(offsets + rare[k + TRF_ROWS_AHEAD - 1]);
        const int32_t *later = targets + offsets[rare[k + TRF_ROWS_AHEAD / 2]];
        __builtin_prefetch(later), __builtin_prefetch(later + FLAT - 1);
        const uint32_t attribute = rare[k], token = tokens[k];
        const int32_t at = offsets[attribute], size = offsets[attribute + 1] - at;
        const size_t is_flat = (size <= FLAT) & (attribute < first_edge) & (at <= last_whole);
        const int32_t first = at < last_whole ? at : last_whole;
        flat_row own, place = first + (flat_row){0, 1, 2, 3, 4, 5, 6, 7};
        memcpy(&own, targets + first, sizeof own);
        own = (own & -(int32_t)is_flat) + (int32_t)token * stride;
        memcpy(cells + flat, &own, sizeof own);
        memcpy(places + flat, &place, sizeof place);
        if (has_values) {
            const float value = plan->rare_values[kept] = plan->rare_values[k];
            for (size_t i = 0; i < FLAT; i++) plan->flat_values[flat + i] = value;
        }
        rare[kept] = attribute, tokens[kept] = token;
        flat += (size_t)size & -is_flat, kept += 1 - is_flat;
    }
    plan->flat_count = flat, plan->rare_count = kept;
}

static trf_status make_room(trf_plan *plan, size_t length, size_t entries) {
    RESERVE(dense_ends, length);
    RESERVE(dense, entries + TRF_ROWS_AHEAD);
    RESERVE(rare, entries + TRF_ROWS_AHEAD);
    RESERVE(rare_tokens, entries + TRF_LANES);
    if (!plan->has_values) return TRF_OK;
    RESERVE(dense_values, entries + TRF_LANES);
    RESERVE(rare_values, entries + TRF_LANES);
    return TRF_RESERVE(plan->embedding.tokens, plan->capacity.embedded, length);
}

trf_status TRF_SIMD(trf_plan_make)(trf_plan *plan, const trf_linear *layout, const trf_tokens *tokens,
                                   const trf_fragment *runs, size_t count) {
    const int64_t *offsets = tokens->offsets;
    size_t length = 0, entries = 0;
    for (size_t i = 0; i < count; i++) {
        const int64_t first = offsets[runs[i].first], end = offsets[runs[i].end];
        if (count > 1) { /* The runs lie far apart. */
            trf_fetch(offsets + runs[i].first, offsets + runs[i].end);
            trf_fetch(tokens->attributes + first, tokens->attributes + end);
            if (tokens->values) trf_fetch(tokens->values + first, tokens->values + end);
        }
        length += (size_t)(runs[i].end - runs[i].first), entries += (size_t)(end - first);
    }
    if (entries >= INT32_MAX || length * layout->stride >= INT32_MAX ||
        layout->dense * layout->stride >= UINT32_MAX)
        return TRF_TOO_LARGE;
    plan->has_values = tokens->values != NULL;
    TRF_TRY(make_room(plan, length, entries));
    plan->length = plan->dense_count = plan->rare_count = plan->flat_count = 0;
    plan->embedding.run = NULL, plan->embedding.count = plan->embedding.is_squared = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t own = (size_t)(runs[i].end - runs[i].first);
        const int64_t *firsts = offsets + runs[i].first;
        if (tokens->values) sort_entries(plan, layout, firsts, own, tokens->attributes, tokens->values);
        else sort_entries(plan, layout, firsts, own, tokens->attributes, NULL);
    }
    memset(plan->dense + plan->dense_count, 0, TRF_ROWS_AHEAD * sizeof *plan->dense);
    RESERVE(flat_places, FLAT * plan->rare_count + TRF_ROWS_AHEAD);
    RESERVE(flat_cells, FLAT * plan->rare_count);
    if (plan->has_values) RESERVE(flat_values, FLAT * plan->rare_count);
    if (plan->has_values) flatten(plan, layout, 1);
    else flatten(plan, layout, 0);
    memset(plan->flat_places + plan->flat_count, 0, TRF_ROWS_AHEAD * sizeof *plan->flat_places);
    memset(plan->rare + plan->rare_count, 0, TRF_ROWS_AHEAD * sizeof *plan->rare);
    return TRF_OK;
}
