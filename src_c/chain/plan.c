/* Copying, changing and freeing a plan. plan_simd.c makes it. */
#include "chain/linear.h"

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
    PACK(rare_tokens, plan->rare_count);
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
    free(plan->rare_tokens);
    free(plan->flat_places);
    free(plan->flat_cells);
    free(plan->dense_values);
    free(plan->rare_values);
    free(plan->flat_values);
    free(plan->embedding.tokens);
}
