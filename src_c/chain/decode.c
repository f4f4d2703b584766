#include "chain/decode.h"

trf_status trf_decoder_open(trf_decoder *decoder, trf_simd level, const trf_chain_model *model) {
    *decoder = (trf_decoder){.model = model};
    TRF_TRY(trf_chain_open(&decoder->chain, level, model->layout.labels, model->layout.stride));
    decoder->chain.transitions = model->transitions, decoder->chain.columns = model->columns;
    return TRF_OK;
}

void trf_decoder_close(trf_decoder *decoder) {
    trf_chain_close(&decoder->chain);
    trf_plan_free(&decoder->plan);
    free(decoder->cells);
    *decoder = (trf_decoder){0};
}

static trf_status best_path(trf_decoder *decoder, trf_sequence *sequence, int32_t *path) {
    const trf_chain_model *model = decoder->model;
    const size_t stride = model->layout.stride;
    trf_add_scaled(sequence->scores, model->ends, 1, (int)stride);
    if (model->local) trf_chain_normalize_steps(&decoder->chain, sequence);
    trf_add_scaled(sequence->scores + (sequence->length - 1) * stride, model->ends + stride, 1,
                   (int)stride);
    return trf_chain_viterbi(&decoder->chain, sequence, path);
}

trf_status trf_decoder_run(trf_decoder *decoder, const trf_tokens *tokens, const int64_t *starts,
                           size_t count, int32_t *paths) {
    enum { RUN_CELLS = 8192 }; /* Short sequences are scored together, so that their waits overlap. */
    const trf_chain_model *model = decoder->model;
    const trf_linear *layout = &model->layout;
    const size_t stride = layout->stride, most = RUN_CELLS / trf_linear_cells(layout, 1);
    for (size_t s = 0, end; s < count; s = end) {
        for (end = s + 1; end < count && (size_t)(starts[end + 1] - starts[s]) <= most;) end++;
        const size_t length = (size_t)(starts[end] - starts[s]);
        if (!length) continue;
        TRF_TRY(trf_cells_reserve(&decoder->cells, &decoder->cell_capacity,
                                  trf_linear_cells(layout, length)));
        float *own = trf_linear_has_edges(layout) ? decoder->cells + length * stride : NULL;
        const trf_tokens part = {tokens->offsets + starts[s], tokens->attributes, tokens->values};
        const trf_sequence run = {length, decoder->cells, own, 1, 0};
        TRF_TRY(trf_linear_apply(decoder->chain.level, layout, &decoder->plan, &part, &model->weights,
                                 model->bias, model->transitions, &run));
        for (size_t k = s; k < end; k++) {
            const size_t skipped = (size_t)(starts[k] - starts[s]) * stride;
            trf_sequence sequence = {(size_t)(starts[k + 1] - starts[k]), run.scores + skipped,
                                     own ? own + skipped * layout->labels : NULL, 1, 0};
            if (sequence.length) TRF_TRY(best_path(decoder, &sequence, paths + starts[k]));
        }
    }
    return TRF_OK;
}
