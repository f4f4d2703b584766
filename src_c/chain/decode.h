/* From attributes to best paths, a sequence at a time, so that its scores stay in the cache. */
#ifndef TRF_DECODE_H
#define TRF_DECODE_H

#include "chain/linear.h"

/* A trained model. Threads may share it. */
typedef struct {
    trf_linear layout;
    trf_table weights;
    const float *bias;        /* [stride] */
    const float *transitions; /* [labels, stride] */
    const float *columns;     /* [labels, stride] Their transpose. */
    const float *ends;        /* [2, stride] The scores for coming first, and last. */
    int local;                /* Whether each step is normalised alone: a MEMM. */
} trf_chain_model;

/* One thread's memory. */
typedef struct {
    const trf_chain_model *model;
    trf_chain chain;
    trf_plan plan;
    float *cells;
    size_t cell_capacity;
} trf_decoder;

/* Close a decoder even if opening it failed. */
trf_status trf_decoder_open(trf_decoder *decoder, trf_simd level, const trf_chain_model *model);
void trf_decoder_close(trf_decoder *decoder);

/* Write each token's label, as trf_chain_viterbi does. `starts` is [count + 1], from 0. */
trf_status trf_decoder_run(trf_decoder *decoder, const trf_tokens *tokens, const int64_t *starts,
                           size_t count, int32_t *paths);

#endif
