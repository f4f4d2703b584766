#include "chain/linear.h"

trf_status trf_linear_apply(trf_simd level, const trf_linear *layout, trf_plan *plan,
                            const trf_tokens *tokens, const trf_table *weights, const float *bias,
                            const float *shared, const trf_sequence *run) {
    enum { PIECE = 256 }; /* Tokens whose plan and scores stay in a near cache. */
    for (size_t first = 0; first < run->length; first += PIECE) {
        trf_sequence piece = {.length = run->length - first < PIECE ? run->length - first : PIECE,
                              .scores = run->scores + first * layout->stride};
        if (run->transitions)
            piece.transitions = run->transitions + first * layout->labels * layout->stride;
        const trf_fragment bounds = {(int64_t)first, (int64_t)(first + piece.length), 0};
        TRF_TRY(TRF_SIMD_PICK(level, trf_plan_make)(plan, layout, tokens, &bounds, 1));
        TRF_SIMD_PICK(level, trf_linear_score)(layout, plan, weights, 1, bias, shared, &piece);
    }
    return TRF_OK;
}

void trf_linear_fill_dense(const trf_linear *layout, trf_table *table) {
    for (size_t row = 0; row < layout->dense; row++)
        for (int32_t at = layout->offsets[row]; at < layout->offsets[row + 1]; at++)
            table->dense[row * layout->stride + (size_t)layout->targets[at]] = table->sparse[at];
}
