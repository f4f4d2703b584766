/* Sorting tokens' entries by kind. The loops write each entry to every list that it might belong in,
 * and let only the right one move on, for a branch on its kind would often be mispredicted. */
#include "chain/linear.h"

enum {
    MIN_WIDTH = 16, /* Of an embedding. */
    FLAT = 8,         /* The most weights that a row may have, to be listed with the flat ones. */
};

typedef int32_t flat_row __attribute__((vector_size(FLAT * sizeof(int32_t))));

#define RESERVE(name, count) TRF_TRY(TRF_RESERVE(plan->name, plan->capacity.name, count))

static void fetch(const void *first, const void *end) {
    enum { LINE = 64, MAX_AHEAD = 64 * LINE }; /* The processor follows a longer stream by itself. */
    for (const char *at = first; at < (const char *)end && at < (const char *)first + MAX_AHEAD; at += LINE)
        __builtin_prefetch(at);
}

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

TRF_INLINE void sort_entries(trf_plan *plan, const int64_t *offsets, size_t length,
                             const int32_t *attributes, const float *values, uint32_t first_rare) {
    uint32_t *dense = plan->dense, *dense_ends = plan->dense_ends, token = (uint32_t)plan->length;
    struct trf_rare *rare = plan->rare;
    size_t dense_count = plan->dense_count, rare_count = plan->rare_count;
    int64_t entry = offsets[0];
    if (values && !plan->embedding.run) find_embedding(plan, offsets, length, attributes, first_rare);
    const int32_t *run = values ? plan->embedding.run : NULL;
    const int64_t width = (int64_t)plan->embedding.width;
    for (size_t t = 0; t < length; t++, token++) {
        const int64_t end = offsets[t + 1];
        if (run && t + 2 < length) { /* Rows with an embedding start far apart. */
            fetch(attributes + offsets[t + 2], attributes + offsets[t + 2] + MIN_WIDTH * 2);
            fetch(values + offsets[t + 2], values + offsets[t + 2] + MIN_WIDTH * 2);
        }
        int64_t start = end - plan->embedding.after - width;
        if (run && start >= entry && !memcmp(attributes + start, run, (size_t)width * sizeof *run))
            plan->embedding.tokens[plan->embedding.count++] =
                (struct trf_embedded){values + start, token};
        else
            start = -1;
        for (; entry < end; entry++) {
            if (values && entry == start && (entry += width) == end) break;
            const uint32_t attribute = (uint32_t)attributes[entry];
            const size_t is_dense = attribute < first_rare;
            dense[dense_count] = attribute;
            const uint64_t both = (uint64_t)token << 32 | attribute; /* One store, little-endian. */
            memcpy(rare + rare_count, &both, sizeof both);
            if (values) plan->dense_values[dense_count] = plan->rare_values[rare_count] = values[entry];
            dense_count += is_dense, rare_count += 1 - is_dense;
        }
        dense_ends[token] = (uint32_t)dense_count;
    }
    plan->length = token, plan->dense_count = dense_count, plan->rare_count = rare_count;
}

/* Move the rare attributes that have few weights to the flat list. */
TRF_INLINE void flatten(trf_plan *plan, const trf_linear *layout, const int has_values) {
    const int32_t *offsets = layout->offsets, *targets = layout->targets;
    const int32_t last_whole = (int32_t)trf_linear_size(layout) - FLAT, stride = (int32_t)layout->stride;
    const size_t count = plan->rare_count, first_edge = layout->first_edge;
    struct trf_rare *rare = plan->rare;
    int32_t *places = plan->flat_places, *cells = plan->flat_cells;
    size_t flat = 0, kept = 0;
    if (last_whole < 0) return;
    memset(rare + count, 0, TRF_ROWS_AHEAD * sizeof *rare);
    for (size_t k = 0; k < count; k++) {
        __builtin_prefetch(offsets + rare[k + TRF_ROWS_AHEAD - 1].attribute);
        __builtin_prefetch(targets + offsets[rare[k + TRF_ROWS_AHEAD / 2].attribute]);
        const struct trf_rare each = rare[k];
        const int32_t at = offsets[each.attribute], size = offsets[each.attribute + 1] - at;
        const size_t is_flat = (size <= FLAT) & (each.attribute < first_edge) & (at <= last_whole);
        const int32_t first = at < last_whole ? at : last_whole;
        flat_row own, place = first + (flat_row){0, 1, 2, 3, 4, 5, 6, 7};
        memcpy(&own, targets + first, sizeof own);
        own = (own & -(int32_t)is_flat) + (int32_t)each.token * stride;
        memcpy(cells + flat, &own, sizeof own);
        memcpy(places + flat, &place, sizeof place);
        if (has_values) {
            const float value = plan->rare_values[kept] = plan->rare_values[k];
            for (size_t i = 0; i < FLAT; i++) plan->flat_values[flat + i] = value;
        }
        rare[kept] = each;
        flat += (size_t)size & -is_flat, kept += 1 - is_flat;
    }
    plan->flat_count = flat, plan->rare_count = kept;
}

static trf_status make_room(trf_plan *plan, size_t length, size_t entries) {
    RESERVE(dense_ends, length);
    RESERVE(dense, entries + TRF_ROWS_AHEAD);
    RESERVE(rare, entries + TRF_ROWS_AHEAD);
    if (!plan->has_values) return TRF_OK;
    RESERVE(dense_values, entries + 1);
    RESERVE(rare_values, entries + 1);
    return TRF_RESERVE(plan->embedding.tokens, plan->capacity.embedded, length);
}

trf_status trf_plan_make(trf_plan *plan, const trf_linear *layout, const trf_tokens *tokens,
                         const int64_t (*bounds)[2], size_t count) {
    const int64_t *offsets = tokens->offsets;
    size_t length = 0, entries = 0;
    for (size_t i = 0; i < count; i++) {
        if (count > 1) fetch(offsets + bounds[i][0], offsets + bounds[i][1]);
        length += (size_t)(bounds[i][1] - bounds[i][0]);
        entries += (size_t)(offsets[bounds[i][1]] - offsets[bounds[i][0]]);
    }
    if (entries >= INT32_MAX || length * layout->stride >= INT32_MAX) return TRF_TOO_LARGE;
    plan->has_values = tokens->values != NULL;
    TRF_TRY(make_room(plan, length, entries));
    plan->length = plan->dense_count = plan->rare_count = plan->flat_count = 0;
    plan->embedding.run = NULL, plan->embedding.count = plan->embedding.is_squared = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t own = (size_t)(bounds[i][1] - bounds[i][0]);
        const uint32_t dense = (uint32_t)layout->dense;
        if (i + 1 < count) { /* The runs lie far apart. */
            const int64_t first = offsets[bounds[i + 1][0]], end = offsets[bounds[i + 1][1]];
            fetch(tokens->attributes + first, tokens->attributes + end);
            if (tokens->values) fetch(tokens->values + first, tokens->values + end);
        }
        if (tokens->values)
            sort_entries(plan, offsets + bounds[i][0], own, tokens->attributes, tokens->values, dense);
        else sort_entries(plan, offsets + bounds[i][0], own, tokens->attributes, NULL, dense);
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

/* Gives the bytes that the arrays take after `copy`, and copies them there unless it is NULL. */
static size_t pack(const trf_plan *plan, trf_plan *copy) {
    size_t used = sizeof *plan;
#define PACK(name, count)                                                                   \
    if (copy && (count))                                                                    \
        copy->name = memcpy((char *)copy + used, plan->name, (count) * sizeof *plan->name); \
    used += (count) * sizeof *plan->name
    PACK(embedding.tokens, plan->embedding.count); /* First, for it needs the widest alignment. */
    PACK(dense_ends, plan->length);
    PACK(dense, plan->dense_count + TRF_ROWS_AHEAD);
    PACK(flat_places, plan->flat_count + TRF_ROWS_AHEAD);
    PACK(flat_cells, plan->flat_count);
    PACK(rare, plan->rare_count + TRF_ROWS_AHEAD);
    if (!plan->has_values) return used;
    PACK(dense_values, plan->dense_count);
    PACK(flat_values, plan->flat_count);
    PACK(rare_values, plan->rare_count);
    return used;
}

size_t trf_plan_bytes(const trf_plan *plan) { return pack(plan, NULL); }

void trf_plan_copy(const trf_plan *plan, void *block) { pack(plan, memcpy(block, plan, sizeof *plan)); }

static void square(float *values, size_t count) {
    for (size_t k = 0; k < count; k++) values[k] *= values[k];
}

void trf_plan_square(trf_plan *plan) {
    if (!plan->has_values) return;
    plan->embedding.is_squared = 1;
    square(plan->dense_values, plan->dense_count);
    square(plan->rare_values, plan->rare_count);
    square(plan->flat_values, plan->flat_count);
}

void trf_plan_free(trf_plan *plan) {
    free(plan->dense_ends);
    free(plan->dense);
    free(plan->rare);
    free(plan->flat_places);
    free(plan->flat_cells);
    free(plan->dense_values);
    free(plan->rare_values);
    free(plan->flat_values);
    free(plan->embedding.tokens);
}
