#include "chain/linear.h"

trf_status trf_plan_make(trf_plan *plan, const trf_layout *layout, const trf_tokens *tokens,
                         size_t first, size_t length) {
    const int64_t *offsets = tokens->offsets + first, origin = offsets[0];
    const size_t entries = (size_t)(offsets[length] - origin);
    if (entries >= INT32_MAX) return TRF_TOO_LARGE;
    TRF_TRY(TRF_RESERVE(plan->dense_ends, plan->end_capacity, length));
    TRF_TRY(TRF_RESERVE(plan->dense, plan->dense_capacity, entries + 1));
    TRF_TRY(TRF_RESERVE(plan->rare, plan->rare_capacity, entries + 1));

    const int32_t *attributes = tokens->attributes + origin, first_rare = (int32_t)layout->dense;
    uint32_t *dense = plan->dense, entry = 0, dense_count = 0;
    struct trf_rare *rare = plan->rare;
    for (uint32_t t = 0; t < length; t++) {
        /* Each entry is written to both lists, and only one of them moves on. */
        for (uint32_t end = (uint32_t)(offsets[t + 1] - origin); entry < end; entry++) {
            dense[dense_count] = entry;
            rare[entry - dense_count] = (struct trf_rare){entry, t};
            dense_count += attributes[entry] < first_rare;
        }
        plan->dense_ends[t] = dense_count;
    }
    plan->length = length;
    plan->rare_count = entries - dense_count;
    plan->attributes = attributes;
    plan->values = tokens->values ? tokens->values + origin : NULL;
    return TRF_OK;
}

void trf_plan_free(trf_plan *plan) {
    free(plan->dense_ends);
    free(plan->dense);
    free(plan->rare);
}

trf_status trf_linear_apply(trf_simd level, const trf_layout *layout, const trf_tokens *tokens,
                            const trf_table *weights, const float *bias, const float *shared,
                            const trf_sequence *run) {
    enum { PIECE = 64 }; /* Tokens whose plan and scores stay in the nearest cache. */
    trf_plan plan = {0};
    trf_status status = TRF_OK;
    for (size_t first = 0; first < run->length && status == TRF_OK; first += PIECE) {
        trf_sequence piece = {.length = run->length - first < PIECE ? run->length - first : PIECE,
                              .scores = run->scores + first * layout->stride};
        if (run->transitions)
            piece.transitions = run->transitions + first * layout->labels * layout->stride;
        if ((status = trf_plan_make(&plan, layout, tokens, first, piece.length)) == TRF_OK)
            TRF_SIMD_PICK(level, trf_linear_score)(layout, &plan, weights, 1, bias, shared, &piece);
    }
    trf_plan_free(&plan);
    return status;
}

void trf_linear_fill_dense(const trf_layout *layout, trf_table *table) {
    for (size_t row = 0; row < layout->dense; row++)
        for (int32_t at = layout->offsets[row]; at < layout->offsets[row + 1]; at++)
            table->dense[row * layout->stride + (size_t)layout->targets[at]] = table->sparse[at];
}
